//! Checks on what ConfigMaps hold. A finding names the key and the line, never the value.

use super::{Check, Object, Pattern, Predicate, Subject, Violations, ascii_pattern};
use crate::model::{
    FieldPath,
    Severity::{High, Medium},
    at,
};

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KSV-0109",
        High,
        "seems to hold a password or a token",
        "move it to a Secret",
        Predicate::Object(&["ConfigMap"], |map, violations| {
            search(map, names_a_secret, assigns_a_secret, violations)
        }),
    ),
    Check::trivy(
        "KSV-01010",
        Medium,
        "may hold personal or other sensitive data",
        "move it to a Secret, or accept the finding if it is harmless",
        Predicate::Object(&["ConfigMap"], |map, violations| {
            search(map, names_personal_data, holds_personal_data, violations)
        }),
    ),
];

macro_rules! email {
    () => {
        r"[\w.-]@(\[(\d{1,3}\.){3}|([a-zA-Z0-9-]+\.)+)([a-zA-Z]{2}|\d)"
    };
}

macro_rules! iban {
    () => {
        r"[^.]\b[A-Z]{2}\d{2}( ?\d{4}){4} ?\d{0,2}\b"
    };
}

/// One violation for each key that fails by its name or by some line of its value.
fn search<'a>(
    map: &Object<'a>,
    key_fails: fn(&str) -> bool,
    line_fails: fn(usize, &str) -> bool,
    violations: &mut Violations<'a>,
) {
    for (key, value) in at(map.value, "data").as_object().into_iter().flatten() {
        let mut lines = value.as_str().unwrap_or_default().split('\n').enumerate();
        let subject = if key_fails(key) {
            Some(Subject::Key(key))
        } else {
            let failing = lines.find(|(index, line)| line_fails(*index, line));
            failing.map(|(index, _)| Subject::Line(index + 1, key))
        };
        violations.extend(subject.map(|subject| (subject, FieldPath::of("data").key(key.clone()))));
    }
}

fn names_a_secret(key: &str) -> bool {
    static NAME: Pattern =
        Pattern::new(|| ascii_pattern("(?i)aws_access_key_id|pass|pswrd|pwd|pword|secret|token"));
    NAME.is_match(key.as_bytes())
}

fn assigns_a_secret(_: usize, line: &str) -> bool {
    static ASSIGNMENT: Pattern = Pattern::new(|| {
        ascii_pattern(
            r"(?i)(aws_access_key_id|pass(word|phrase|wrd|wd)?|pswrd|pwd|pword|secret(key)?|token)\s*[=:]",
        )
    });
    let is_literal = |value: &str| {
        let unquoted = value.strip_prefix('"').unwrap_or(value);
        !value.is_empty() && !["${", "$(", "{{"].iter().any(|it| unquoted.starts_with(it))
    };
    let has_literal = |separator| line.split(separator).nth(1).is_some_and(is_literal);
    (has_literal(':') || has_literal('=')) && ASSIGNMENT.is_match(line.as_bytes())
}

fn names_personal_data(key: &str) -> bool {
    static NAME: Pattern = Pattern::new(|| {
        ascii_pattern(concat!(
            "(?i:email|iban|key|md5|phone|sha1|username)|",
            iban!()
        ))
    });
    NAME.is_match(key.as_bytes())
}

fn holds_personal_data(index: usize, line: &str) -> bool {
    static SETTING: Pattern = Pattern::new(|| {
        ascii_pattern(concat!(
            r"(?i:(email|iban|key|phone|username)\s*[=:]|md5|sha1)|",
            email!(),
            "|",
            iban!()
        ))
    });
    static IDENTIFIER: Pattern = Pattern::new(|| {
        ascii_pattern(concat!(
            r"[A-Z]{2}[ -]?\d{2}[ -]?([A-Z0-9]{3,5}[ -]?){2,7}[A-Z0-9]|^[A-Z0-9<]{3,20}$|",
            email!()
        ))
    });
    // Trivy tries only the nth colon-separated piece of the nth line as an identifier.
    let piece = line.split(':').nth(index);
    (line.contains([':', '=']) && SETTING.is_match(line.as_bytes()))
        || piece.is_some_and(|piece| IDENTIFIER.is_match(piece.as_bytes()))
}
