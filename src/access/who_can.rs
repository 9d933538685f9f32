//! The roles that may do something in AWS, and the workloads that hold them.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use super::{
    Role, Subject,
    role::{self, Roles},
};
use crate::{
    inventory::Inventory,
    model::{ClusterIdentity, FieldPath, Finding},
    policy::{self, Policy},
};

#[derive(Serialize)]
pub struct Holders {
    pub roles: Vec<Holder>,
    pub unseen: Vec<String>,
}

#[derive(Serialize)]
pub struct Holder {
    pub name: String,
    pub arn: Option<String>,
    pub iamrole: String,
    pub caveat: Option<String>,
    pub statements: Vec<Statement>,
    pub workloads: Vec<Subject>,
}

/// An Allow that no Deny wholly takes back.
#[derive(Serialize)]
pub struct Statement {
    pub path: String,
    pub conditional: bool,
    /// A request that it allows; `None` if one could be neither found nor ruled out.
    pub example: Option<policy::Request>,
}

/// The action and the resource may be patterns.
pub fn ask(
    inventory: &Inventory,
    namespace: Option<&str>,
    identity: ClusterIdentity,
    action: &str,
    resource: Option<&str>,
) -> Holders {
    let roles = Roles::new(inventory, identity);
    let mut users: HashMap<String, Vec<Subject>> = HashMap::new();
    let mut unknown = Vec::new();
    for (object, privileges) in &super::workload::find(inventory, namespace) {
        let subject = Subject::new(object, privileges);
        for role in roles.held_by(&subject.namespace, privileges) {
            match &role.iamrole {
                Some(iamrole) => users
                    .entry(iamrole.clone())
                    .or_default()
                    .push(subject.clone()),
                None => unknown.push(role),
            }
        }
    }

    let holders = roles.declared.par_iter().filter_map(|role| {
        let iamrole = role.iamrole.clone()?;
        let mut workloads = users.get(&iamrole).cloned().unwrap_or_default();
        workloads.sort();
        let in_scope = |own: &str| iamrole.split('/').next() == Some(own);
        let wanted = !workloads.is_empty() || namespace.is_none_or(in_scope);
        let statements = statements(role, action, resource);
        (wanted && !statements.is_empty()).then(|| Holder {
            name: role.name.clone(),
            arn: role.arn.clone(),
            caveat: role.caveat.clone(),
            iamrole,
            statements,
            workloads,
        })
    });
    let mut holders: Vec<_> = holders.collect();
    holders.sort_by(|a, b| a.iamrole.cmp(&b.iamrole));

    // What such a role declares does not allow it, but what AWS still holds might.
    let stale = roles.declared.iter().filter(|role| role.policy.is_some());
    let stale = stale.filter_map(|role| {
        let (iamrole, caveat) = role.iamrole.as_ref().zip(role.caveat.as_ref())?;
        Some(format!("Iamrole {iamrole} is {caveat}."))
    });
    let unread = role::unseen(roles.declared.iter().chain(&unknown));
    Holders {
        roles: holders,
        unseen: super::unseen(inventory, stale.chain(unread)),
    }
}

fn statements(role: &Role, action: &str, resource: Option<&str>) -> Vec<Statement> {
    let grants = (role.policy.iter()).flat_map(|policy| policy::grants(policy, action, resource));
    let statements = grants.map(|grant| Statement {
        path: grant.path.to_string(),
        conditional: grant.conditional,
        example: grant.example,
    });
    statements.collect()
}

/// What IAM would say of a statement that allowed this action on this resource.
pub fn problems(action: &str, resource: Option<&str>) -> Vec<Finding> {
    let statement =
        json!({"Effect": "Allow", "Action": action, "Resource": resource.unwrap_or("*")});
    let (document, at) = (json!({"Statement": statement}), FieldPath::default());
    match Policy::parse(&document, policy::Kind::Identity, &at) {
        Ok(policy) => policy::lint(&document, &policy, &at),
        Err(findings) => findings,
    }
}
