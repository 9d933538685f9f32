//! The values that every other module shares. Nothing here has a client or reads a clock.

pub mod arn;
mod aws_inventory;
mod budget;
mod condition;
mod expiry;
mod field;
mod field_path;
mod finding;
mod identity;
mod kind;
pub mod limits;
mod message;
mod name;
mod namespace;
pub mod owner_tags;
mod raw;
mod review;
mod rule;
pub mod stack;
#[cfg(test)]
pub mod testing;
pub mod unparsed;
mod workload;

pub use self::{
    aws_inventory::{Association, AwsAccount, AwsInventory, AwsRole, EksCluster, policy_text},
    budget::Budget,
    condition::{ConditionState, set_condition},
    expiry::{EXPIRY_FORMS, parse_expiry},
    field::{
        annotation, at, at_mut, items, items_at, keys, malformed, parse, parse_spec, text_at,
        texts_at,
    },
    field_path::{FieldPath, Step},
    finding::{Effect, Enforcement, Finding, RuleSource, Severity},
    identity::ClusterIdentity,
    kind::{CONFIG_NAME, GroupKind, OWN_GROUP, RBAC, group_and_kind},
    message::{first_few, nearest, printable, quoted, shortened},
    name::{
        LONGEST_ROLE_NAME, is_label_value, is_namespace_name, is_object_name, is_qualified_name,
    },
    namespace::{NAME_LABEL, NamespaceInfo},
    raw::{Key, LAST_APPLIED, Raw, any_object},
    review::Review,
    rule::Rule,
    workload::{pod_template, pod_template_path},
};
