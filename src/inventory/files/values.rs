//! Builds a document's value with the YAML library, set to read as kubectl does. The library
//! hands repeated keys and merge keys to the visitor here, which refuses those that conflict.

use std::{borrow::Cow, cell::Cell, collections::BTreeSet, fmt, ops::Range};

use anyhow::bail;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};
use serde_saphyr::{
    DuplicateKeyPolicy, MergeKeyPolicy, MessageFormatter, Spanned, UserMessageFormatter,
    budget::BudgetBreach,
};

use super::{
    Problem,
    scan::{MERGE_KEY, Scan},
    split::DocumentText,
};
use crate::model::quoted;

pub const MAX_DEPTH: usize = 64;

pub fn build(document: DocumentText, scan: &Scan, has_repeats: bool) -> Result<Value, Problem> {
    // The JSON library is several times faster, but only the YAML library says what is wrong.
    if document.is_json
        && scan.depth < MAX_DEPTH
        && let Ok(value) = from_json(document.text)
    {
        return Ok(value);
    }
    let options = serde_saphyr::options! {
        // The scan has bounded the values. What anchors hold meanwhile is the library's to bound.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_recorded_anchor_events: 100_000,
            max_recorded_anchor_bytes: 16 << 20,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        // 0644 is 420.
        legacy_octal_numbers: true,
        // The key `on` is "true".
        no_schema: true,
        emit_comments: false,
        with_snippet: false,
    };
    let text = with_quotes(document.text, &scan.texts);
    let conflict_line = Cell::new(None);
    let visitor = ValueVisitor {
        has_merge_keys: scan.has_merge_keys,
        locates_keys: scan.has_merge_keys || has_repeats,
        takes_repeats: true,
        conflict_line: &conflict_line,
    };
    serde_saphyr::with_deserializer_from_str_with_options(&text, options, |yaml| {
        visitor.deserialize(yaml)
    })
    .map_err(|error| {
        let line = conflict_line
            .get()
            .or(error.location().map(|location| location.line()));
        let cause = match error.budget_breach() {
            Some(BudgetBreach::Depth { .. }) => {
                format!("nested past the limit of {MAX_DEPTH} levels")
            }
            Some(_) => "its anchors hold more than the limit; write the values out".into(),
            None => UserMessageFormatter.format_message(&error).into_owned(),
        };
        Problem::syntax(document, line.unwrap_or(1) as usize, cause)
    })
}

/// The value that `build` would give for this JSON.
pub fn from_json(text: &str) -> serde_json::Result<Value> {
    json(text, true)
}

/// It also fails on a key that is repeated with the same value.
pub fn from_json_without_repeats(text: &str) -> serde_json::Result<Value> {
    json(text, false)
}

fn json(text: &str, takes_repeats: bool) -> serde_json::Result<Value> {
    let visitor = ValueVisitor {
        has_merge_keys: false,
        locates_keys: false,
        takes_repeats,
        conflict_line: &Cell::new(None),
    };
    visitor.deserialize(&mut serde_json::Deserializer::from_str(text))
}

/// The library has no option that keeps a number too large to hold as the text that it was.
fn with_quotes<'a>(text: &'a str, scalars: &[Range<usize>]) -> Cow<'a, str> {
    if scalars.is_empty() {
        return text.into();
    }
    let (mut quoted, mut copied) = (String::with_capacity(text.len() + 2 * scalars.len()), 0);
    for edge in scalars.iter().flat_map(|scalar| [scalar.start, scalar.end]) {
        quoted.extend([text.get(copied..edge).unwrap_or_default(), "\""]);
        copied = edge;
    }
    quoted.push_str(text.get(copied..).unwrap_or_default());
    quoted.into()
}

#[derive(Clone, Copy)]
struct ValueVisitor<'a> {
    has_merge_keys: bool,
    /// Asking for each key's line is slow, so it is done only where keys may conflict.
    locates_keys: bool,
    /// Whether a key may be repeated with the same value.
    takes_repeats: bool,
    /// The library would blame the start of the mapping.
    conflict_line: &'a Cell<Option<u64>>,
}

impl ValueVisitor<'_> {
    fn next_key<'de, A: MapAccess<'de>>(
        self,
        yaml: &mut A,
    ) -> Result<Option<(Key, Option<u64>)>, A::Error> {
        if !self.locates_keys {
            return Ok(yaml.next_key()?.map(|key| (key, None)));
        }
        let key = yaml.next_key::<Spanned<Key>>()?;
        Ok(key.map(|key| (key.value, Some(key.referenced.line()))))
    }
}

impl<'de> DeserializeSeed<'de> for ValueVisitor<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        yaml.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.visit_u128(value.into())
    }

    /// Kubernetes has 64-bit signed integers, and takes a larger one as a float.
    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        Ok(i64::try_from(value).map_or((value as f64).into(), Value::from))
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    /// kubectl sends `1.0` as `1`.
    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value
            .to_string()
            .parse::<i64>()
            .map_or(value.into(), Value::from))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = yaml.next_element_seed(self)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let (mut mapping, mut keys) = (Mapping::default(), 0);
        while let Some((Key(key), line)) = self.next_key(&mut yaml)? {
            let value = yaml.next_value_seed(self)?;
            keys += 1;
            let added = if self.has_merge_keys && key == MERGE_KEY {
                mapping.merge(value)
            } else {
                mapping.insert(key, value)
            };
            if let Err(conflict) = added {
                self.conflict_line.set(line);
                return Err(de::Error::custom(conflict));
            }
        }
        if !self.takes_repeats && keys > mapping.fields.len() {
            return Err(de::Error::custom("a key is repeated"));
        }
        Ok(mapping.fields.into())
    }
}

/// kubectl sends a key that is a whole number or a boolean as text.
struct Key(String);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        match Value::deserialize(yaml)? {
            Value::String(text) => Ok(Self(text)),
            key @ (Value::Bool(_) | Value::Number(_)) => Ok(Self(key.to_string())),
            _ => Err(de::Error::custom(
                "a key is null or missing; quote it if it is text",
            )),
        }
    }
}

/// kubectl holds the keys 80 and "80" apart until it sends them, and then either may win.
fn is_only_text(key: &str) -> bool {
    key.parse::<i64>().is_err() && key.parse::<bool>().is_err()
}

#[derive(Default)]
struct Mapping {
    fields: Map<String, Value>,
    /// The keys that came from a merge, which a later key may replace.
    merged: BTreeSet<String>,
}

impl Mapping {
    fn insert(&mut self, key: String, value: Value) -> anyhow::Result<()> {
        let may_replace = self.merged.remove(&key) && is_only_text(&key);
        match self.fields.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(value)),
            Entry::Occupied(mut entry) if may_replace => drop(entry.insert(value)),
            Entry::Occupied(entry) if *entry.get() == value => {}
            Entry::Occupied(entry) => {
                bail!(
                    "duplicate key {} with another value; readers disagree on which counts, so keep one",
                    quoted(entry.key())
                );
            }
        }
        Ok(())
    }

    fn merge(&mut self, sources: Value) -> anyhow::Result<()> {
        let sources = match sources {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        // Of several sources, the first that has a key gives its value.
        let mut incoming = Self::default();
        for source in sources.into_iter().rev() {
            let Value::Object(fields) = source else {
                bail!("<< takes a mapping or a list of mappings");
            };
            for (key, value) in fields {
                incoming.merged.insert(key.clone());
                incoming.insert(key, value)?;
            }
        }
        for (key, value) in incoming.fields {
            match self.fields.get(&key) {
                None => {
                    self.merged.insert(key.clone());
                    self.fields.insert(key, value);
                }
                Some(earlier) if *earlier == value => {}
                Some(_) => {
                    bail!(
                        "this << is ambiguous: kubectl lets it overwrite the earlier key {}, and \
                         other readers do not; put one << first in the mapping",
                        quoted(&key)
                    );
                }
            }
        }
        Ok(())
    }
}
