//! What a role is called in IAM.

use sha2::{Digest, Sha256};

use super::{
    own_roles::OwnNames,
    template::{TemplateError, render, unsupported},
};
use crate::{
    model::{LONGEST_ROLE_NAME, quoted},
    role::iamrole::parsed::{ADDITIONAL_ROLE, ParsedIamrole},
};

const HASH_DIGITS: usize = 8;
/// What is left of a shortened name before its dash and hash.
pub const KEPT: usize = LONGEST_ROLE_NAME - HASH_DIGITS - 1;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum NameError {
    #[error("the role name pattern cannot be used: {0}")]
    Pattern(TemplateError),
    #[error("IAM does not allow the role name {}; it takes 1 to 64 letters, digits and _+=,.@-", quoted(.0))]
    NotAllowed(String),
}

#[derive(Clone, Copy, Debug)]
pub enum Pattern<'a> {
    /// `AwsConfig`'s.
    Native {
        text: &'a str,
        cluster: Option<&'a str>,
    },
    /// A Go template from iam-manager's ConfigMap.
    Legacy(&'a str),
}

/// The part of an Iamrole that a pattern asks for.
enum Part<'a> {
    Namespace,
    Name,
    Label(&'a str),
    Annotation(&'a str),
}

impl Pattern<'_> {
    /// The recorded name, else the one that a privileged namespace asks for, else the pattern's.
    pub fn name_of(self, role: &ParsedIamrole, privileged: bool) -> Result<String, NameError> {
        if let Some(recorded) = role
            .recorded
            .name
            .as_ref()
            .filter(|name| check(name).is_ok())
        {
            return Ok(recorded.clone());
        }
        self.unrecorded_name(role, privileged)
    }

    /// The name that the role would get if it were new.
    pub fn unrecorded_name(
        self,
        role: &ParsedIamrole,
        privileged: bool,
    ) -> Result<String, NameError> {
        let asked = role
            .spec
            .as_ref()
            .ok()
            .and_then(|spec| spec.role_name.as_ref());
        let name = match asked.filter(|_| privileged) {
            Some(asked) => asked.clone(),
            None => self.new_name(role)?,
        };
        check(&name).map(|()| name)
    }

    fn new_name(self, role: &ParsedIamrole) -> Result<String, NameError> {
        let mut name = self.render(|part| {
            let (found, key) = match part {
                Part::Namespace => return Ok(role.key.namespace.clone()),
                Part::Name => return Ok(role.key.name.clone()),
                Part::Label(key) => (role.labels.get(key), key),
                Part::Annotation(key) => (role.annotations.get(key), key),
            };
            found
                .cloned()
                .ok_or_else(|| TemplateError::MissingKey(key.to_owned()))
        })?;
        if let Some(suffix) = role.annotation(ADDITIONAL_ROLE) {
            name = format!("{name}-{suffix}");
        }
        // iam-manager could not manage a shortened name, so its patterns are left to fail.
        if matches!(self, Self::Native { .. }) && name.len() > LONGEST_ROLE_NAME {
            let kept: String = name.chars().take(KEPT).collect();
            name = format!("{kept}-{}", short_hash(&name, HASH_DIGITS));
        }
        Ok(name)
    }

    /// A glob that every name from this pattern matches. It fails if the pattern is unusable.
    pub fn glob(self) -> Result<String, NameError> {
        Ok(self.fixed_start()? + "*")
    }

    /// All that comes before a team's part of a name.
    pub fn fixed_start(self) -> Result<String, NameError> {
        let starred = self.render(|_| Ok("*".into()))?;
        check(
            &starred
                .replace('*', "x")
                .chars()
                .take(LONGEST_ROLE_NAME)
                .collect::<String>(),
        )?;
        Ok(starred
            .chars()
            .take_while(|c| *c != '*')
            .take(KEPT)
            .collect())
    }

    /// What every name starts with: the pattern's first text, and its `fixed_start`.
    pub fn shared_prefixes(self) -> [String; 2] {
        let (Self::Native { text, .. } | Self::Legacy(text)) = self;
        let first = text
            .chars()
            .take_while(|c| is_name_character(*c))
            .take(KEPT);
        [first.collect(), self.fixed_start().unwrap_or_default()]
    }

    pub fn own_names(self) -> Option<OwnNames> {
        const NAMESPACE: &str = "\0";
        let mark = |part: Part| {
            Ok(if matches!(part, Part::Namespace) {
                NAMESPACE
            } else {
                "*"
            }
            .into())
        };
        let marked = self.glob().and_then(|_| self.render(mark)).ok()?;
        let (before, after) = marked.split_once(NAMESPACE)?;
        OwnNames::new(before, &after.replace(NAMESPACE, "*"))
    }

    fn render(
        self,
        value_of: impl Fn(Part) -> Result<String, TemplateError>,
    ) -> Result<String, NameError> {
        let rendered = match self {
            Self::Native { text, cluster } => render(text, |action| match action {
                "cluster" => cluster
                    .map(str::to_owned)
                    .ok_or(TemplateError::NoClusterName),
                "namespace" => value_of(Part::Namespace),
                "name" => value_of(Part::Name),
                _ => Err(unsupported(
                    action,
                    "{{cluster}}, {{namespace}} or {{name}}",
                )),
            }),
            Self::Legacy(text) => render(text, |action| {
                let known = "the Name, Namespace, Labels or Annotations of .ObjectMeta";
                value_of(go_part(action).ok_or_else(|| unsupported(action, known))?)
            }),
        };
        rendered.map_err(NameError::Pattern)
    }
}

fn go_part(action: &str) -> Option<Part<'_>> {
    let plain = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let (field, key) = match action.split_whitespace().collect::<Vec<_>>()[..] {
        ["index", field, key] => (field, Some(key.strip_prefix('"')?.strip_suffix('"')?)),
        [field] => (field, None),
        _ => return None,
    };
    let field = field
        .strip_prefix(".ObjectMeta")
        .unwrap_or(field)
        .strip_prefix('.')?;
    let (field, key) = match (field.split_once('.'), key) {
        (Some((field, key)), None) if plain(key) => (field, Some(key)),
        _ => (field, key),
    };
    match (field, key) {
        ("Name", None) => Some(Part::Name),
        ("Namespace", None) => Some(Part::Namespace),
        ("Labels", Some(key)) => Some(Part::Label(key)),
        ("Annotations", Some(key)) => Some(Part::Annotation(key)),
        _ => None,
    }
}

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '+' | '=' | ',' | '.' | '@' | '-')
}

pub fn check(name: &str) -> Result<(), NameError> {
    if (1..=LONGEST_ROLE_NAME).contains(&name.len()) && name.chars().all(is_name_character) {
        Ok(())
    } else {
        Err(NameError::NotAllowed(name.to_owned()))
    }
}

/// The first hexadecimal digits of the text's SHA-256. Names and tags in IAM depend on it.
pub fn short_hash(text: &str, digits: usize) -> String {
    let nibbles = Sha256::digest(text)
        .into_iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles
        .take(digits)
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam_sync::fixtures::{annotated, role};

    const NATIVE: Pattern = Pattern::Native {
        text: "k8s-{{cluster}}.{{namespace}}.{{name}}",
        cluster: Some("demo"),
    };

    #[test]
    fn go_templates_name_roles_as_iam_manager_does() {
        let mut api = annotated(role("shop", "api"), ADDITIONAL_ROLE, "ro");
        api.labels.insert("team".into(), "blue".into());
        for (pattern, expected) in [
            ("k8s-{{ .ObjectMeta.Name }}", "k8s-api-ro"),
            ("{{.Namespace}} {{- .Name -}} .x", "shopapi.x-ro"),
            ("{{ .ObjectMeta.Labels.team }}", "blue-ro"),
            (r#"{{ index .ObjectMeta.Labels "team" }}"#, "blue-ro"),
        ] {
            assert_eq!(
                Pattern::Legacy(pattern).name_of(&api, false).unwrap(),
                expected
            );
        }
        let why = Pattern::Legacy("{{ .Name | upper }}")
            .name_of(&api, false)
            .unwrap_err()
            .to_string();
        assert!(why.contains("{{.Name | upper}} is not supported"), "{why}");
    }

    #[test]
    fn a_recorded_name_outlives_any_pattern() {
        let mut api = role("shop", "api");
        api.recorded.name = Some("old".into());
        assert_eq!(
            Pattern::Legacy("{{ broken").name_of(&api, true).unwrap(),
            "old"
        );
    }

    #[test]
    fn the_default_pattern_keeps_namespace_and_name_apart() {
        let name = |namespace, name| NATIVE.name_of(&role(namespace, name), false).unwrap();
        assert_eq!(name("a-b", "c"), "k8s-demo.a-b.c");
        assert_eq!(name("a", "b-c"), "k8s-demo.a.b-c");
    }

    #[test]
    fn long_names_are_shortened_apart_and_stay_under_the_glob() {
        let name = |end| NATIVE.name_of(&role("shop", &format!("{}{end}", "x".repeat(70))), false);
        let (one, two) = (name(1).unwrap(), name(2).unwrap());
        assert!(one.len() == 64 && one != two && one.starts_with("k8s-demo."));
        assert_eq!(NATIVE.glob().unwrap(), "k8s-demo.*");
        assert_eq!(short_hash("abc", 8), "ba7816bf");
    }
}
