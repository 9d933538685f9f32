//! Cuts a file into documents where kubectl does, which is before any YAML is parsed. Each is
//! then read alone, so a bad one costs only itself.

use serde::de::IgnoredAny;

const SEPARATOR: &str = "---";

#[derive(Clone, Copy)]
pub struct DocumentText<'a> {
    pub text: &'a str,
    /// Counted from 1.
    pub first_line: usize,
    pub is_json: bool,
}

/// JSON values that follow one another, as `jq` prints them, or else YAML documents.
pub fn documents(file: &str) -> impl Iterator<Item = DocumentText<'_>> {
    let json = |text| serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut count = 0;
    let is_json = file.trim_start().starts_with('{')
        && json(file)
            .inspect(|_| count += 1)
            .all(|value| value.is_ok());
    let (mut rest, mut first_line) = (file, 1);
    std::iter::from_fn(move || {
        let (length, next) = if is_json && count == 1 {
            // A large file is nearly always one value, which need not be measured again.
            (!rest.is_empty()).then(|| (rest.trim_end().len(), rest.len()))?
        } else if is_json {
            let mut values = json(rest);
            values.next()?.ok()?;
            (values.byte_offset(), values.byte_offset())
        } else {
            first_yaml_document(rest)?
        };
        let document = DocumentText {
            text: rest.get(..length)?,
            first_line,
            is_json,
        };
        let (passed, after) = rest.split_at_checked(next)?;
        if !after.is_empty() {
            first_line += line_breaks(passed);
        }
        rest = after;
        Some(document)
    })
}

pub fn line_breaks(text: &str) -> usize {
    text.bytes().filter(|byte| *byte == b'\n').count()
}

/// Where the first document ends and where the next starts.
fn first_yaml_document(text: &str) -> Option<(usize, usize)> {
    let mut lines = text.split_inclusive('\n');
    let mut length = lines.next()?.len();
    for line in lines {
        if line.starts_with(SEPARATOR) {
            let skipped = if starts_with_bad_separator(line) {
                0
            } else {
                line.len()
            };
            return Some((length, length + skipped));
        }
        length += line.len();
    }
    Some((length, length))
}

/// kubectl takes nothing but a comment after `---`.
pub fn starts_with_bad_separator(text: &str) -> bool {
    let line = text.lines().next().unwrap_or_default();
    let after = line.strip_prefix(SEPARATOR).unwrap_or_default().trim();
    !after.is_empty() && !after.starts_with('#')
}
