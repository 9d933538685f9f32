//! Limits on what teams write, checked before the work that it would cost.
//!
//! Parsed JSON can be a hundred times the size of its text, so values are counted as well as bytes.

use serde_json::Value;

use crate::model::{FieldPath, Finding, Rule};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Of compact JSON, with an escape counted as one byte.
    pub bytes: usize,
    /// Scalars, lists and objects. A key is part of its value.
    pub values: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is limited, such as "an Iamrole's spec".
    pub what: &'static str,
    pub bytes: usize,
    pub values: usize,
    /// The way out.
    pub advice: &'static str,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        let mut size = Self::default();
        size.add(value);
        size
    }

    fn add(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::Null | Value::Bool(true) => self.bytes += 4,
            Value::Bool(false) => self.bytes += 5,
            Value::Number(number) => self.bytes += number.to_string().len(),
            Value::String(text) => self.bytes += text.len() + 2,
            Value::Array(items) => {
                self.bytes += 1 + items.len().max(1);
                items.iter().for_each(|item| self.add(item));
            }
            Value::Object(fields) => {
                self.bytes += 1 + fields.len().max(1);
                for (key, field) in fields {
                    self.bytes += key.len() + 3;
                    self.add(field);
                }
            }
        }
    }

    /// What `of` would give for the parsed text, without parsing it.
    pub fn of_json(json: &str) -> Self {
        let mut size = Self {
            bytes: 0,
            values: 1,
        };
        let (mut bytes, mut just_opened) = (json.bytes(), false);
        while let Some(byte) = bytes.find(|byte| !byte.is_ascii_whitespace()) {
            size.bytes += 1;
            let starts_first_member = just_opened && !matches!(byte, b']' | b'}');
            size.values += usize::from(starts_first_member || byte == b',');
            just_opened = matches!(byte, b'[' | b'{');
            if byte == b'"' {
                size.bytes += rest_of_string(&mut bytes);
            }
        }
        size
    }
}

/// Reads up to and including the closing quote. The API server writes `<` as `\u003c`, which must
/// count as it does in a file.
fn rest_of_string(bytes: &mut std::str::Bytes) -> usize {
    let mut length = 0;
    while let Some(byte) = bytes.next() {
        length += 1;
        match byte {
            b'"' => break,
            b'\\' if bytes.next() == Some(b'u') => _ = bytes.nth(3),
            _ => {}
        }
    }
    length
}

impl Limit {
    pub fn check(&self, size: Size, at: &FieldPath) -> Result<(), Finding> {
        let (has, most) = if size.bytes > self.bytes {
            (format!("{} bytes", size.bytes), self.bytes)
        } else if size.values > self.values {
            (format!("{} values", size.values), self.values)
        } else {
            return Ok(());
        };
        let Self { what, advice, .. } = self;
        let message = format!("has {has}, and Portreeve's limit for {what} is {most}; {advice}");
        Err(Finding::refusal(Rule::TooLarge, at.clone(), message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_its_parsed_value_have_one_size() {
        for (json, values) in [
            ("0", 1),
            ("[ ]", 1),
            (r#"{"a": {}, "b": [[], [1.5, null], "x,[{"]}"#, 8),
            (r#"["\u003c\"\\", "é", true, false, {"k\n": -1}]"#, 7),
        ] {
            let size = Size::of_json(json);
            assert_eq!(
                size,
                Size::of(&serde_json::from_str(json).unwrap()),
                "{json}"
            );
            assert_eq!(size.values, values, "{json}");
        }
    }

    #[test]
    fn a_refusal_names_the_limit_and_the_way_out() {
        let limit = Limit {
            what: "a list",
            bytes: 10,
            values: 3,
            advice: "shorten it",
        };
        let check = |json| limit.check(Size::of_json(json), &FieldPath::of("spec"));
        assert_eq!(check("[1,222222]"), Ok(()));
        assert_eq!(
            check("[1,2,3]").unwrap_err().to_string(),
            "spec: has 4 values, and Portreeve's limit for a list is 3; shorten it"
        );
        assert!(
            check("[1,2222222]")
                .unwrap_err()
                .message
                .contains("11 bytes")
        );
    }
}
