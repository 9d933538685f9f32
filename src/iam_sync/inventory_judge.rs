//! Judges the Iamroles of an inventory, as if they were applied in order to a cluster that holds the rest.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    judge::{Exemptions, NamespaceRoles, RoleInNamespace, Rules, Trigger, judge},
    legacy,
    settings::Settings,
};
use crate::{
    aws,
    inventory::Inventory,
    model::{CONFIG_NAME, ClusterIdentity, FieldPath, Finding, GroupKind, NamespaceInfo, Rule, at},
    role::{
        guardrail,
        guardrail::{Exemption, Guardrail},
        iamrole,
        iamrole::{conversion, parsed::ParsedIamrole, resource::GROUP},
        objects::{Index, RoleObject},
    },
};

pub struct InventoryJudge<'a> {
    pub(super) rules: Rules,
    pub(super) namespaces: &'a BTreeMap<String, NamespaceInfo>,
    /// By namespace.
    pub(super) roles: HashMap<String, NamespaceRoles>,
    pub(super) role_objects: Index,
}

impl<'a> InventoryJudge<'a> {
    pub fn new(inventory: &'a Inventory, identity: ClusterIdentity) -> Self {
        let config_map = inventory
            .of_kind(legacy::KIND)
            .filter(|it| legacy::is_config_map(it));
        // An AwsConfig that cannot be read is itself refused.
        let config = inventory
            .named(aws::CONFIG_KIND, CONFIG_NAME)
            .map(aws::read_spec);
        let settings = Settings {
            identity,
            config: Arc::new(config.and_then(Result::ok).unwrap_or_default()),
            legacy: config_map
                .last()
                .map(|it| Arc::new(legacy::Config::from_value(it))),
        };
        let guardrails = inventory.of_kind(guardrail::KIND).map(Guardrail::read);
        let mut guardrails: Vec<_> = guardrails.map(Arc::new).collect();
        guardrails.sort_by(|a, b| a.name.cmp(&b.name));

        let mut roles = HashMap::<_, Vec<_>>::new();
        for role in inventory.of_kind(iamrole::KIND).filter_map(parse_iamrole) {
            let in_namespace = roles.entry(role.key.namespace.clone()).or_default();
            in_namespace.push(Arc::new(role));
        }
        let exemptions = inventory.of_kind(guardrail::EXEMPTION_KIND);
        let mut exemptions: Vec<_> = exemptions.map(Exemption::read).map(Arc::new).collect();
        exemptions.sort_by(|a, b| a.name.cmp(&b.name));
        let namespaces = inventory.namespaces();
        let is_privileged = |name| namespaces.get(name).is_some_and(|it| it.privileged);
        let all = roles.values().flatten();
        let foreign_roles =
            settings.foreign_roles(all.map(|it| (&**it, is_privileged(&it.key.namespace))));
        let in_order = |(namespace, roles)| (namespace, NamespaceRoles::applied_in_order(roles));
        Self {
            rules: Rules {
                settings,
                guardrails,
                exemptions: Exemptions::at(Timestamp::now(), exemptions),
                foreign_roles: foreign_roles.into(),
                ..Rules::default()
            }
            .with_namespaces(|| namespaces.values().cloned().map(Arc::new).collect()),
            namespaces,
            role_objects: Index::new(
                (inventory.objects().iter())
                    .filter_map(|it| RoleObject::from_file(it.whole()?))
                    .map(Arc::new),
                false,
            ),
            roles: roles.into_iter().map(in_order).collect(),
        }
    }

    /// The verdict on an Iamrole; `None` for any other kind.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        let role = parse_iamrole(object)?;
        let name = &role.key.namespace;
        let mut findings = self.ask(&role, |it| judge(it, Trigger::Create, &self.rules).findings);
        if !self.namespaces.contains_key(name) {
            let mut guardrails = self.rules.guardrails.iter();
            findings.extend(guardrails.find_map(|it| it.unknown_namespace(name)).or_else(|| {
                let unlabelled = NamespaceInfo::named(name);
                let applying = self.rules.in_namespace(&unlabelled);
                let template = (applying.guardrails.iter()).find_map(|it| it.rules.namespace_templates.first())?;
                let why = format!(
                    "the Namespace {name:?} is not among the inputs, so {template} is taken to have \
                     no value; add the Namespace to be sure"
                );
                Some(Finding::warning(Rule::NamespaceUnknown, FieldPath::of("metadata.namespace"), why))
            }));
        }
        Some(findings)
    }

    /// Asks about the role in its namespace, which has no labels if it is not among the objects.
    pub(super) fn ask<T>(
        &self,
        role: &ParsedIamrole,
        question: impl FnOnce(RoleInNamespace) -> T,
    ) -> T {
        let name = &role.key.namespace;
        let (unlabelled, none) = (NamespaceInfo::named(name), NamespaceRoles::default());
        question(RoleInNamespace {
            role,
            namespace: self.namespaces.get(name).unwrap_or(&unlabelled),
            stored: self.roles.get(name).unwrap_or(&none),
        })
    }

    /// The warnings on an `IamExemption` that depend on the other objects.
    pub fn judge_exemption(&self, object: &Value) -> Vec<Finding> {
        let guardrails = &self.rules.guardrails;
        // A file of exemptions may well be checked by itself.
        let exists =
            |name: &str| guardrails.is_empty() || guardrails.iter().any(|it| it.name == name);
        Exemption::read(object).warnings(exists, Timestamp::now())
    }

    /// The warnings on an `IamGuardrail` that depend on the namespaces. One exists if it is given,
    /// or has an Iamrole.
    pub fn judge_guardrail(&self, object: &Value) -> Vec<Finding> {
        let guardrail = Guardrail::read(object);
        let names = self.namespaces.keys().chain(self.roles.keys());
        guardrail.overlaps(names.map(String::as_str), |name| {
            match self.namespaces.get(name) {
                Some(given) => guardrail.selects(&given.labels),
                None => guardrail.selects(&NamespaceInfo::named(name).labels),
            }
        })
    }
}

pub(super) fn parse_iamrole(object: &Value) -> Option<ParsedIamrole> {
    if GroupKind::of(object) != iamrole::KIND {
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
            why.to_string(),
        ));
    }
    if role.key.namespace.is_empty() {
        role.key.namespace = "default".into();
    }
    if let Some(prefix) = at(object, "metadata.generateName").as_str()
        && role.key.name.is_empty()
    {
        // The API server adds five characters, so two such objects are two roles.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(object);
        role.key.name = format!("{prefix}{:05x}", hash & 0xfffff);
    }
    Some(role)
}
