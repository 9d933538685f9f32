//! `{{ ... }}` in name patterns and default trust policies, with Go's `{{-` and `-}}`.

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum TemplateError {
    #[error("a {{{{ is never closed; add its }}}}")]
    Unclosed,
    #[error("{{{{{action}}}}} is not supported; use {supported}")]
    Unsupported { action: String, supported: String },
    #[error("the value of {{{{{0}}}}} is not known")]
    UnknownValue(String),
    #[error("{{{{cluster}}}} needs --cluster-name")]
    NoClusterName,
    #[error("the Iamrole needs the label or annotation {0:?}")]
    MissingKey(String),
}

/// Replaces each action with what `value_of` says it means.
pub fn render(
    template: &str,
    value_of: impl Fn(&str) -> Result<String, TemplateError>,
) -> Result<String, TemplateError> {
    let (mut output, mut rest) = (String::new(), template);
    while let Some((mut before, opened)) = rest.split_once("{{") {
        let (mut action, mut after) = opened.split_once("}}").ok_or(TemplateError::Unclosed)?;
        if let Some(inner) = action.strip_prefix("- ") {
            (before, action) = (before.trim_end(), inner);
        }
        if let Some(inner) = action.strip_suffix(" -") {
            (action, after) = (inner, after.trim_start());
        }
        output += before;
        output += &value_of(action.trim())?;
        rest = after;
    }
    Ok(output + rest)
}

pub fn unsupported(action: &str, supported: &str) -> TemplateError {
    TemplateError::Unsupported {
        action: action.to_owned(),
        supported: supported.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_show_the_braces_as_they_are_written() {
        let errors = [
            TemplateError::Unclosed,
            unsupported("x", "y"),
            TemplateError::UnknownValue("x".into()),
            TemplateError::NoClusterName,
        ];
        assert_eq!(
            errors.map(|error| error.to_string()),
            [
                "a {{ is never closed; add its }}",
                "{{x}} is not supported; use y",
                "the value of {{x}} is not known",
                "{{cluster}} needs --cluster-name"
            ]
        );
    }

    #[test]
    fn values_are_not_rendered_again_and_dashes_trim() {
        let rendered = render("a {{- x -}} b{{y}}", |action| {
            Ok(format!("{{{{{action}!}}}}"))
        });
        assert_eq!(rendered.unwrap(), "a{{x!}}b{{y!}}");
    }
}
