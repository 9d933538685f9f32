//! Judges Iamroles in files, as if they were applied in order to a cluster that holds the rest.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    judge::{NamespaceRoles, RoleInNamespace, Rules, Trigger, judge},
    legacy,
    settings::Settings,
};
use crate::{
    aws,
    model::{
        ClusterIdentity, FieldPath, Finding, Key, NamespaceInfo, Rule, {self},
    },
    policy::Policy,
    role::{
        guardrail::Guardrail,
        iamrole::{conversion, parsed::ParsedIamrole, resource::GROUP},
    },
};

pub struct Offline {
    pub(super) rules: Rules,
    pub(super) namespaces: HashMap<String, NamespaceInfo>,
    /// By namespace.
    pub(super) roles: HashMap<String, NamespaceRoles>,
}

/// What an Iamrole comes to in AWS.
pub struct Described {
    pub key: Key,
    pub role_name: Option<String>,
    /// Known once the role has been synced.
    pub arn: Option<String>,
    pub state: Option<String>,
    /// `None` if it cannot be read.
    pub policy: Option<Policy>,
    pub service_accounts: Vec<String>,
}

impl Offline {
    pub fn new(objects: &[&Value], _now: Timestamp, identity: ClusterIdentity) -> Self {
        let settings = Settings {
            identity,
            ..Settings::default()
        };
        let mut offline = Self {
            rules: Rules {
                settings,
                guardrails: Vec::new(),
            },
            namespaces: HashMap::new(),
            roles: HashMap::new(),
        };
        let mut roles = HashMap::<_, Vec<_>>::new();
        for object in objects {
            match declared(object) {
                Some(role) => {
                    let in_namespace = roles.entry(role.key.namespace.clone()).or_default();
                    in_namespace.push(Arc::new(role));
                }
                None => offline.take_in(object),
            }
        }
        let in_order = |(namespace, roles)| (namespace, NamespaceRoles::applied_in_order(roles));
        offline.roles = roles.into_iter().map(in_order).collect();
        offline
            .rules
            .guardrails
            .sort_by(|a, b| a.name.as_str().cmp(b.name.as_str()));
        offline
    }

    /// An object that is given twice counts once, as it last stands.
    fn take_in(&mut self, object: &Value) {
        let text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let (name, rules) = (text("/metadata/name"), &mut self.rules);
        match type_of(object) {
            ("v1", "Namespace") => {
                let metadata = object
                    .get("metadata")
                    .map(|m| model::parse(m, &FieldPath::default()));
                if let Some(Ok(metadata)) = metadata {
                    self.namespaces
                        .insert(name.to_owned(), NamespaceInfo::of(&metadata));
                }
            }
            ("v1", "ConfigMap")
                if name == legacy::CONFIG_MAP
                    && ["", legacy::NAMESPACE].contains(&text("/metadata/namespace")) =>
            {
                rules.settings.legacy = Some(Arc::new(legacy::Config::from_value(object)));
            }
            ("portreeve.dev", "AwsConfig") if name == "default" => {
                // One that cannot be read is itself refused.
                rules.settings.config = Arc::new(aws::read_spec(object).unwrap_or_default());
            }
            ("portreeve.dev", "IamGuardrail") => {
                rules
                    .guardrails
                    .retain(|earlier| earlier.name.as_str() != name);
                let compiled = Guardrail::read(object);
                rules.guardrails.push(Arc::new(compiled));
            }
            _ => {}
        }
    }

    /// The verdict on an Iamrole, or what the other inputs add to that on a guardrail.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        if type_of(object) == ("portreeve.dev", "IamGuardrail") {
            return Some(self.overlaps(&Guardrail::read(object)));
        }
        let role = declared(object)?;
        let name = &role.key.namespace;
        let (unlabelled, given) = (NamespaceInfo::named(name), self.namespaces.get(name));
        let namespace = given.unwrap_or(&unlabelled);
        let none = NamespaceRoles::default();
        let case = RoleInNamespace {
            role: &role,
            namespace,
            stored: self.roles.get(name).unwrap_or(&none),
        };
        let mut findings = judge(case, Trigger::Create, &self.rules).findings;
        if given.is_none() {
            let mut guardrails = self.rules.guardrails.iter();
            findings.extend(guardrails.find_map(|it| it.unknown_namespace(name)));
        }
        Some(findings)
    }

    /// A namespace exists if it is given, or has an Iamrole.
    fn overlaps(&self, guardrail: &Guardrail) -> Vec<Finding> {
        let names = self.namespaces.keys().chain(self.roles.keys());
        guardrail.overlaps(names.map(String::as_str), |name| {
            match self.namespaces.get(name) {
                Some(given) => guardrail.selects(&given.labels),
                None => guardrail.selects(&NamespaceInfo::named(name).labels),
            }
        })
    }

    /// `None` for anything but an Iamrole.
    pub fn describe(&self, object: &Value) -> Option<Described> {
        let role = declared(object)?;
        let privileged = self
            .namespaces
            .get(&role.key.namespace)
            .is_some_and(|n| n.privileged);
        Some(Described {
            role_name: self.rules.settings.name_of(&role, privileged).ok(),
            policy: role.policy(),
            service_accounts: role
                .service_accounts()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            arn: role.recorded.arn,
            key: role.key,
            state: role.recorded.state,
        })
    }
}

/// The group, or `v1` for the core one, and the kind.
fn type_of(object: &Value) -> (&str, &str) {
    let text = |field| {
        object
            .get(field)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    (
        text("apiVersion").split('/').next().unwrap_or_default(),
        text("kind"),
    )
}

fn declared(object: &Value) -> Option<ParsedIamrole> {
    if type_of(object) != (GROUP, "Iamrole") {
        return None;
    }
    let mut converted = conversion::convert(object.clone(), &format!("{GROUP}/v1alpha1"));
    let mut role = match &mut converted {
        Ok(object) => ParsedIamrole::take_from(object),
        Err(_) => ParsedIamrole::take_from(&mut object.clone()),
    };
    if let Err(why) = converted {
        role.spec = Err(Finding::refusal(
            Rule::Malformed,
            FieldPath::of("apiVersion"),
            why,
        ));
    }
    if role.key.namespace.is_empty() {
        role.key.namespace = "default".into();
    }
    let prefix = object.pointer("/metadata/generateName");
    if let Some(prefix) = prefix.and_then(Value::as_str)
        && role.key.name.is_empty()
    {
        // The API server adds five characters, so two such objects are two roles.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(object);
        role.key.name = format!("{prefix}{:05x}", hash & 0xfffff);
    }
    Some(role)
}
