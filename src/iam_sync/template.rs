//! `{{ ... }}` in name patterns and default trust policies, with Go's `{{-` and `-}}`.

/// Replaces each action with what `value_of` says it means.
pub fn render(
    template: &str,
    value_of: impl Fn(&str) -> Result<String, String>,
) -> Result<String, String> {
    let (mut output, mut rest) = (String::new(), template);
    while let Some((mut before, opened)) = rest.split_once("{{") {
        let (mut action, mut after) = opened
            .split_once("}}")
            .ok_or("a {{ is never closed; add its }}")?;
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

pub fn unknown(action: &str, known: &str) -> String {
    format!("{{{{{action}}}}} is not supported; use {known}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_not_rendered_again_and_dashes_trim() {
        let rendered = render("a {{- x -}} b{{y}}", |action| {
            Ok(format!("{{{{{action}!}}}}"))
        });
        assert_eq!(rendered.unwrap(), "a{{x!}}b{{y!}}");
    }
}
