//! How large an object may be and still be audited.

use super::{failure::Failure, kinds::is_namespaced};
use crate::model::{
    FieldPath, Rule, Severity,
    limits::{Limit, Size},
};

/// Only RBAC objects can have names of over 253 bytes, and caches are keyed by name.
pub const LONGEST_NAME: usize = 1024;

const NAMESPACED: Limit = Limit {
    what: "an audited object",
    // The most that the API server takes in a request.
    bytes: 3 << 20,
    values: 20_000,
    advice: "no check was run on it, so split it into several",
};
/// Only the platform team can write these, and a CRD's schema can be very large.
const CLUSTER_SCOPED: Limit = Limit {
    values: 200_000,
    ..NAMESPACED
};

/// The only failure of an object that is too large to check, so that it never counts as clean.
/// `size` leaves out the status and `managedFields`.
pub fn too_large(kind: &str, size: Size) -> Option<Failure> {
    let limit = if is_namespaced(kind) {
        NAMESPACED
    } else {
        CLUSTER_SCOPED
    };
    let refusal = limit.check(size, &FieldPath::default()).err()?;
    let message = format!("the object {}", refusal.message);
    Some(Failure {
        title: "is too large to audit".into(),
        ..Failure::new(Rule::TooLarge, Severity::High, message)
    })
}

/// Whether an object is far above the usual size, and so is audited alone.
pub fn is_large(size: Size) -> bool {
    size.bytes > 64 << 10 || size.values > 1_000
}
