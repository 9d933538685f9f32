//! The tags by which a role in IAM is known to be Portreeve's.

// iam-manager's, kept on every role so that it can take them back.
pub const MANAGED_BY: &str = "managedBy";
pub const IAM_MANAGER: &str = "iam-manager";
pub const LEGACY_NAMESPACE: &str = "Namespace";
pub const LEGACY_CLUSTER: &str = "Cluster";

const OWN_PREFIX: &str = "portreeve.dev/";
pub const OWNER_CLUSTER: &str = "portreeve.dev/cluster";
pub const OWNER_NAMESPACE: &str = "portreeve.dev/namespace";
pub const OWNER_NAME: &str = "portreeve.dev/name";
pub const TAGS_SET: &str = "portreeve.dev/tags";
pub const POLICIES_ATTACHED: &str = "portreeve.dev/policies";

/// IAM's 50, less the eight above.
pub const MOST_CHOSEN: usize = 42;

pub fn is_reserved(key: &str) -> bool {
    let key = key.to_lowercase();
    key.starts_with(OWN_PREFIX)
        || [MANAGED_BY, LEGACY_NAMESPACE, LEGACY_CLUSTER]
            .iter()
            .any(|own| own.to_lowercase() == key)
}
