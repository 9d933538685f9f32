//! Policy documents as JSON: how they are sent to IAM, and when two are the same.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::model::arn::Arn;

pub const VERSION: &str = "2012-10-17";

/// A document as compact text, which is a small part of the size of its parsed form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Document(Arc<str>);

impl Document {
    pub fn new(value: &Value) -> Self {
        Self(value.to_string().into())
    }

    /// Returns null, which is not a valid policy, if the document is nested too deeply to parse.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// A document's statements, whether it has a list or a lone one.
pub fn statements(document: &Value) -> &[Value] {
    document.get("Statement").map_or(&[], one_or_many)
}

pub fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Anything but a plain Deny is taken to grant.
pub fn is_grant(statement: &Value) -> bool {
    statement
        .get("Effect")
        .is_none_or(|effect| effect != "Deny")
}

pub fn grants(document: &Value) -> bool {
    statements(document).iter().any(is_grant)
}

pub fn lacks_version(document: &Value) -> bool {
    document.is_object()
        && document
            .get("Version")
            .is_none_or(|v| v.is_null() || v == "")
}

pub fn policy_for_iam(mut document: Value) -> Value {
    if lacks_version(&document) {
        set_version(&mut document);
    }
    tidy(document)
}

/// A trust policy's own `Version` is ignored, as iam-manager does. `None` if it says nothing.
pub fn trust_for_iam(mut document: Value) -> Option<Value> {
    let known =
        |fields: &Map<String, Value>| fields.keys().all(|k| k == "Version" || k == "Statement");
    if statements(&document).is_empty() && document.as_object().is_some_and(known) {
        return None;
    }
    set_version(&mut document);
    Some(tidy(document))
}

fn set_version(document: &mut Value) {
    if let Value::Object(fields) = document {
        fields.insert("Version".into(), VERSION.into());
    }
}

/// Respells what IAM would refuse, and changes no meaning.
pub fn tidy(mut document: Value) -> Value {
    if let Value::Object(fields) = &mut document {
        fields.retain(|_, value| !value.is_null());
    }
    let statements = document
        .get_mut("Statement")
        .into_iter()
        .flat_map(one_or_many_mut);
    for statement in statements.filter_map(Value::as_object_mut) {
        statement.retain(|name, value| match name.as_str() {
            "Sid" => !value.is_null() && value != "",
            "Condition" => !value.is_null() && value.as_object().is_none_or(|all| !all.is_empty()),
            _ => !value.is_null(),
        });
        if let Some(Value::Object(principals)) = statement.get_mut("Principal") {
            principals.retain(|_, value| !value.is_null());
        }
        if let Some(anyone) = statement
            .get_mut("Principal")
            .filter(|principal| *principal == "*")
        {
            *anyone = json!({"AWS": "*"});
        }
        let operators = statement
            .get_mut("Condition")
            .into_iter()
            .flat_map(values_mut);
        for value in operators.flat_map(values_mut).flat_map(one_or_many_mut) {
            if value.is_number() || value.is_boolean() {
                *value = value.to_string().into();
            }
        }
    }
    document
}

fn one_or_many_mut(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(items) => items,
        one => std::slice::from_mut(one),
    }
}

fn values_mut(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(Map::values_mut)
}

/// Whether two documents differ only in ways that IAM itself respells.
pub fn same(one: &Value, other: &Value) -> bool {
    normal_form(&tidy(one.clone())) == normal_form(&tidy(other.clone()))
}

/// Lists become sets, a lone value a set of one, and an account's root its number.
pub fn normal_form(value: &Value) -> Value {
    fn member(value: &Value, names_accounts: bool) -> Value {
        match value {
            Value::Object(fields) => {
                let field = |(name, value): (&String, _)| (name.clone(), set(value, name == "AWS"));
                fields.iter().map(field).collect()
            }
            Value::String(text) if names_accounts => match Arn::parse(text) {
                Some(Arn {
                    service: "iam",
                    region: "",
                    account,
                    resource: "root",
                    ..
                }) => account.into(),
                _ => value.clone(),
            },
            _ => value.clone(),
        }
    }
    fn set(value: &Value, names_accounts: bool) -> Value {
        let members = one_or_many(value)
            .iter()
            .map(|item| member(item, names_accounts));
        let mut members: Vec<_> = members.collect();
        members.sort_by_cached_key(Value::to_string);
        members.dedup();
        members.into()
    }
    member(value, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iams_own_respellings_are_the_same_document() {
        let sent = json!({"Version": VERSION, "Statement": [
            {"Effect": "Allow", "Action": ["sts:AssumeRole"], "Sid": "",
             "Principal": {"AWS": ["111122223333", "arn:aws:iam::1:role/b"]},
             "Condition": {"Bool": {"aws:SecureTransport": [true]}}}]});
        let read = json!({"Statement":
            {"Principal": {"AWS": ["arn:aws:iam::1:role/b", "arn:aws:iam::111122223333:root"]},
             "Condition": {"Bool": {"aws:SecureTransport": "true"}},
             "Action": "sts:AssumeRole", "Effect": "Allow"}, "Version": VERSION});
        assert!(same(&sent, &read));
    }

    #[test]
    fn any_change_of_meaning_is_another_document() {
        let with = |field: &str, value: Value| {
            let mut statement = json!({"Effect": "Allow", "Action": "s3:Get*", "Resource": "a"});
            statement[field] = value;
            json!({"Statement": [statement]})
        };
        let plain = with("Resource", json!("a"));
        for changed in [
            with("Resource", json!(["a", "b"])),
            with("Resource", json!("A")),
            with("Effect", json!("Deny")),
            with("Condition", json!({"Null": {"k": "true"}})),
        ] {
            assert!(!same(&plain, &changed), "{changed}");
        }
    }

    #[test]
    fn a_trust_policy_with_a_misspelt_field_is_not_read_as_empty() {
        assert_eq!(
            trust_for_iam(json!({"Version": VERSION, "Statement": []})),
            None
        );
        assert!(trust_for_iam(json!({"Statements": [{}]})).is_some());
    }
}
