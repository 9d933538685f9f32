//! Whom a trust policy's statement names.

use crate::model::{
    FieldPath,
    arn::{Arn, is_account_id},
};

/// The actions that let a principal in: an identity or service, an OIDC provider, a SAML provider.
pub const ASSUME: [&str; 3] = [
    "sts:AssumeRole",
    "sts:AssumeRoleWithWebIdentity",
    "sts:AssumeRoleWithSAML",
];
pub const TAG_SESSION: &str = "sts:TagSession";
pub const POD_IDENTITY_SERVICE: &str = "pods.eks.amazonaws.com";
/// The session tags that Pod Identity sets.
/// They are transitive, so a session that began in a pod brings them to each role that it assumes.
pub const POD_IDENTITY_TAGS: [&str; 6] = [
    "eks-cluster-arn",
    "eks-cluster-name",
    "kubernetes-namespace",
    "kubernetes-service-account",
    "kubernetes-pod-name",
    "kubernetes-pod-uid",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrincipalKind {
    /// `Principal: "*"`.
    Bare,
    Aws,
    Federated,
    Service,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Principal {
    pub kind: PrincipalKind,
    pub name: String,
    pub path: FieldPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider<'a> {
    /// Its host and path.
    Oidc(&'a str),
    Saml(&'a str),
}

impl Principal {
    pub fn is_anyone(&self) -> bool {
        self.name == "*" && matches!(self.kind, PrincipalKind::Bare | PrincipalKind::Aws)
    }

    pub fn is_pod_identity(&self) -> bool {
        let start = self.name.get(..POD_IDENTITY_SERVICE.len());
        self.kind == PrincipalKind::Service
            && start.is_some_and(|start| start.eq_ignore_ascii_case(POD_IDENTITY_SERVICE))
    }

    /// The provider that a `Federated` principal names. One that is no ARN is a host of AWS's own
    /// choosing, such as `accounts.google.com`.
    pub fn provider(&self) -> Option<Provider<'_>> {
        let resource = Arn::parse(&self.name).map_or(self.name.as_str(), |arn| arn.resource);
        (self.kind == PrincipalKind::Federated).then(|| {
            match resource.strip_prefix("saml-provider/") {
                Some(name) => Provider::Saml(name),
                None => Provider::Oidc(resource.strip_prefix("oidc-provider/").unwrap_or(resource)),
            }
        })
    }
}

/// The account that an ID or a `:root` ARN names. Both stand for every identity in it.
pub fn whole_account(name: &str) -> Option<&str> {
    let id = match Arn::parse(name) {
        Some(Arn {
            service: "iam",
            region: "",
            account,
            resource: "root",
            ..
        }) => account,
        _ => name,
    };
    is_account_id(id).then_some(id)
}
