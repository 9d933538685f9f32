//! The path of a field in an object.

use std::{borrow::Cow, fmt};

use super::shortened;

/// Where in an object a finding points, such as `spec.PolicyDocument.Statement[0].Action[1]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Key(Cow<'static, str>),
    Index(usize),
}

impl Step {
    /// Every finding below a key holds a copy of it, so one that is longer than any label's is cut.
    fn key(key: Cow<'static, str>) -> Self {
        const LONGEST: usize = 320;
        if key.len() <= LONGEST {
            return Self::Key(key);
        }
        Self::Key(shortened(&key, LONGEST).into_owned().into())
    }
}

impl FieldPath {
    /// A path of fixed keys, written with dots.
    pub fn of(dotted: &'static str) -> Self {
        Self(dotted.split('.').map(|key| Step::Key(key.into())).collect())
    }

    pub fn annotation(name: impl Into<Cow<'static, str>>) -> Self {
        Self::of("metadata.annotations").key(name)
    }

    pub fn key(&self, key: impl Into<Cow<'static, str>>) -> Self {
        self.then(Step::key(key.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |key: &str| !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric());
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if !plain(key) => write!(f, "[{key:?}]")?,
                Step::Key(key) if position == 0 => f.write_str(key)?,
                Step::Key(key) => {
                    f.write_str(".")?;
                    f.write_str(key)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_quotes_keys_that_are_not_plain() {
        let path = FieldPath::of("spec.rules").index(2).key("aws:SourceIp");
        assert_eq!(path.to_string(), r#"spec.rules[2]["aws:SourceIp"]"#);
    }
}
