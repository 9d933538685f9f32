//! Whom a trust policy's statement names.

use crate::finding::FieldPath;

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

impl Principal {
    pub fn is_anyone(&self) -> bool {
        self.name == "*" && matches!(self.kind, PrincipalKind::Bare | PrincipalKind::Aws)
    }
}

/// The account that an ID or a `:root` ARN names. Both stand for every identity in it.
pub fn whole_account(name: &str) -> Option<&str> {
    let id = match arn_fields(name) {
        Some([_, "iam", "", account, "root"]) => account,
        _ => name,
    };
    is_account_id(id).then_some(id)
}

pub fn is_account_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// An ARN's partition, service, region, account and resource.
pub fn arn_fields(arn: &str) -> Option<[&str; 5]> {
    let mut fields = arn.strip_prefix("arn:")?.splitn(5, ':');
    let mut next = || fields.next();
    Some([next()?, next()?, next()?, next()?, next()?])
}
