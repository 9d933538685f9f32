//! Which cluster this is, and where it runs in AWS.

/// What flags, STS and the API server say of the cluster. Each part may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterIdentity {
    pub cluster: Option<String>,
    pub account: Option<String>,
    pub region: Option<String>,
    pub oidc_issuer: Option<String>,
}
