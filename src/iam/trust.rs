//! A role's trust policy: the platform's default, then IRSA, then the Iamrole's own statements.

use serde_json::{Value, json};

use super::{
    document::{self, VERSION, normal_form, statements},
    guardrail::Place,
    template::{render, unknown},
};

pub const MISSING: &str = "the role has no trust policy, so it cannot be made; add one, or name a \
    ServiceAccount in the annotation iam.amazonaws.com/irsa-service-account";

pub const NO_ISSUER: &str = "IRSA needs the cluster's OIDC issuer, which the API server did not \
    give; the platform team can set roles.oidcIssuer in AwsConfig";

/// The trust policy of a role whose Iamrole has none, with its variables still in it.
#[derive(Clone, Copy)]
pub enum DefaultTrust<'a> {
    Native(&'a Value),
    Legacy(&'a str),
}

impl DefaultTrust<'_> {
    pub fn render(self, place: &Place) -> Result<Option<Value>, String> {
        let (text, names) = match self {
            Self::Native(document) => (
                document.to_string(),
                ["account", "cluster", "namespace", "region"],
            ),
            Self::Legacy(text) => (
                text.to_owned(),
                [".AccountID", ".ClusterName", ".NamespaceName", ".Region"],
            ),
        };
        // iam-manager renders a cluster with no name as no text.
        let cluster = place
            .cluster
            .or(matches!(self, Self::Legacy(_)).then_some(""));
        let values = [place.account, cluster, Some(place.namespace), place.region];
        let rendered = render(&text, |action| {
            let (_, value) = (names.iter().zip(values).find(|(name, _)| **name == action))
                .ok_or_else(|| unknown(action, &names.join(", ")))?;
            let value =
                value.ok_or_else(|| format!("the value of {{{{{action}}}}} is not known"))?;
            Ok(value.replace('\\', "\\\\").replace('"', "\\\""))
        });
        let parsed =
            rendered.and_then(|json| serde_json::from_str(&json).map_err(|e| e.to_string()));
        let mut document: Value =
            parsed.map_err(|why| format!("the default trust policy cannot be used: {why}"))?;
        if let (Self::Legacy(_), Some(Value::Array(statements))) =
            (self, document.get_mut("Statement"))
        {
            statements.iter_mut().for_each(as_iam_manager_reads_it);
        }
        Ok(document::trust_for_iam(document))
    }
}

/// iam-manager drops what its own type has no field for. Keeping that would change who can assume
/// every adopted role.
fn as_iam_manager_reads_it(statement: &mut Value) {
    if let Some(Value::Object(operators)) = statement.get_mut("Condition") {
        operators.retain(|name, _| name == "StringEquals" || name == "StringLike");
    }
    if let Value::Object(fields) = statement {
        fields.remove("Sid");
    }
}

pub fn irsa_statement(
    provider_arn: &str,
    host: &str,
    namespace: &str,
    service_account: &str,
) -> Value {
    let subject = format!("system:serviceaccount:{namespace}:{service_account}");
    json!({
        "Effect": "Allow",
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": provider_arn},
        "Condition": {"StringEquals": {format!("{host}:sub"): subject}},
    })
}

/// One document, in which a repeated statement replaces the earlier one. `None` if it is empty.
pub fn join(default: Option<&Value>, irsa: &[Value], own: Option<&Value>) -> Option<Value> {
    let (default, own) = (
        default.map_or(&[][..], statements),
        own.map_or(&[][..], statements),
    );
    let mut joined: Vec<(Value, &Value)> = Vec::new();
    for statement in default.iter().chain(irsa).chain(own) {
        let identity = identity(statement);
        match joined.iter_mut().find(|(earlier, _)| *earlier == identity) {
            Some((_, earlier)) => *earlier = statement,
            None => joined.push((identity, statement)),
        }
    }
    let statements: Vec<_> = joined.into_iter().map(|(_, statement)| statement).collect();
    (!statements.is_empty()).then(|| json!({"Version": VERSION, "Statement": statements}))
}

/// What makes a statement a repeat. iam-manager keeps only the last grant to one principal of a
/// whole namespace's subjects, so keeping both would widen a live role. A Deny is never dropped.
fn identity(statement: &Value) -> Value {
    let patterns = statement
        .pointer("/Condition/StringLike")
        .and_then(Value::as_object);
    let names_a_namespace = patterns.into_iter().flatten().any(|(key, pattern)| {
        key.ends_with(":sub")
            && pattern
                .as_str()
                .is_some_and(|pattern| pattern.ends_with(":*"))
    });
    let mut identity = normal_form(statement);
    if names_a_namespace
        && document::is_grant(statement)
        && let Value::Object(fields) = &mut identity
    {
        fields.insert("Condition".into(), "a whole namespace".into());
    }
    identity
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_namespace(effect: &str, namespace: &str) -> Value {
        json!({"Effect": effect, "Action": "sts:AssumeRoleWithWebIdentity", "Principal": {"Federated": "p"},
            "Condition": {"StringLike": {"h:sub": format!("system:serviceaccount:{namespace}:*")}}})
    }

    #[test]
    fn a_repeated_grant_replaces_the_earlier_one_but_denials_all_stay() {
        let irsa = irsa_statement("p", "h", "shop", "api");
        let [a, b, c, d] = [("Allow", "a"), ("Allow", "b"), ("Deny", "c"), ("Deny", "d")]
            .map(|(effect, namespace)| for_namespace(effect, namespace));
        let own = json!({"Statement": [a, irsa, b, c, d]});
        let joined = join(None, std::slice::from_ref(&irsa), Some(&own)).unwrap();
        assert_eq!(statements(&joined), [irsa, b, c, d]);
    }

    #[test]
    fn iam_managers_default_is_rendered_as_it_would_render_it() {
        let place = Place {
            namespace: "shop",
            cluster: Some("demo"),
            account: Some("1"),
            region: None,
            oidc_issuer: None,
        };
        let text = r#"{"Statement": [{"Sid": "x", "Principal": {"AWS": "{{.AccountID}}/{{ .ClusterName }}"},
            "Condition": {"Bool": {"k": "true"}}}]}"#;
        let rendered = DefaultTrust::Legacy(text).render(&place).unwrap().unwrap();
        assert_eq!(
            statements(&rendered),
            [json!({"Principal": {"AWS": "1/demo"}})]
        );
    }
}
