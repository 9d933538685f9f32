//! JSON split into its fields but not yet parsed, so that it can be measured, and parts left out,
//! at almost no cost in memory.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use super::limits::Size;

/// No schema has nearly as many fields at the top of an object, its metadata or its spec.
const MOST_FIELDS: usize = 1000;

/// The fields of a JSON object.
#[derive(Default, Serialize)]
pub struct Fields<'a>(pub BTreeMap<String, &'a RawValue>);

/// A Kubernetes object without its `managedFields`, which no decision reads.
#[derive(Default)]
pub struct UnparsedObject<'a> {
    pub metadata: Fields<'a>,
    /// All but `metadata`.
    pub body: Fields<'a>,
}

impl<'a> Fields<'a> {
    pub fn from_json(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    pub fn json(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|value| value.get())
    }

    fn size(&self) -> Size {
        let mut size = Size::default();
        for (name, value) in &self.0 {
            let field = Size::of_json(value.get());
            size.bytes += name.len() + field.bytes;
            size.values += field.values;
        }
        size
    }

    fn parse(&self) -> serde_json::Result<Map<String, Value>> {
        let parse = |(name, value): (&String, &&RawValue)| {
            Ok((name.clone(), serde_json::from_str(value.get())?))
        };
        self.0.iter().map(parse).collect()
    }
}

impl<'a> UnparsedObject<'a> {
    pub fn from_json(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    pub fn size(&self) -> Size {
        let (metadata, body) = (self.metadata.size(), self.body.size());
        Size {
            bytes: metadata.bytes + body.bytes,
            values: metadata.values + body.values,
        }
    }

    pub fn parse(&self) -> serde_json::Result<Map<String, Value>> {
        let mut object = self.body.parse()?;
        object.insert("metadata".into(), self.metadata.parse()?.into());
        Ok(object)
    }
}

/// What `UnparsedObject::size` gives for the same object, without these fields of its body.
pub fn size_of_parsed(object: &Value, without: &[&str]) -> Size {
    fn fields(value: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
        value.and_then(Value::as_object).into_iter().flatten()
    }
    let metadata = fields(object.get("metadata")).filter(|(name, _)| *name != "managedFields");
    let body = fields(Some(object))
        .filter(|(name, _)| *name != "metadata" && !without.contains(&name.as_str()));
    let mut size = Size::default();
    for (name, value) in metadata.chain(body) {
        let field = Size::of(value);
        size.bytes += name.len() + field.bytes;
        size.values += field.values;
    }
    size
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = FieldsVisitor {
            splits_metadata: false,
        };
        Ok(deserializer.deserialize_map(visitor)?.body)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for UnparsedObject<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor {
            splits_metadata: true,
        })
    }
}

struct FieldsVisitor {
    splits_metadata: bool,
}

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = UnparsedObject<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut object = UnparsedObject::default();
        while let Some(name) = map.next_key::<String>()? {
            if self.splits_metadata && name == "metadata" {
                object.metadata = map.next_value::<Option<Fields>>()?.unwrap_or_default();
                object.metadata.0.remove("managedFields");
            } else if object.body.0.len() == MOST_FIELDS {
                return Err(Error::custom(format!("more than {MOST_FIELDS} fields")));
            } else {
                object.body.0.insert(name, map.next_value()?);
            }
        }
        Ok(object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn managed_fields_are_neither_counted_nor_parsed() {
        let object = json!({"metadata": {"name": "a", "managedFields": [1, 2]}, "spec": {"b": []}});
        let text = format!("{object:#}");
        let unparsed = UnparsedObject::from_json(&text).unwrap();
        assert_eq!(unparsed.size().values, 3);
        assert_eq!(unparsed.size(), size_of_parsed(&object, &[]));
        assert_eq!(
            Value::from(unparsed.parse().unwrap()),
            json!({"metadata": {"name": "a"}, "spec": {"b": []}})
        );
    }

    #[test]
    fn an_object_of_countless_fields_is_not_split() {
        let object: Value = (0..=MOST_FIELDS).map(|n| (n.to_string(), 0)).collect();
        let error = Fields::from_json(&object.to_string()).err().unwrap();
        assert!(error.to_string().starts_with("more than 1000 fields"));
        let in_metadata = json!({"metadata": object});
        assert!(UnparsedObject::from_json(&object.to_string()).is_err());
        assert!(UnparsedObject::from_json(&in_metadata.to_string()).is_err());
    }
}
