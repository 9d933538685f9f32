//! Internals for this repository's benchmarks and fuzz targets. They may change in any release.

pub mod objects;

pub use crate::audit::fuzz::exercise as exercise_audit;
pub use crate::exceptions::fuzz::exercise as exercise_exceptions;
pub use crate::iam::conversion::fuzz::exercise as exercise_conversion;
pub use crate::iam::fuzz::exercise as exercise_iamrole;
pub use crate::server::limit::allow_everything;

pub mod policy {
    pub use crate::{
        finding::FieldPath,
        policy::{Answer, Budget, Kind, Policy, Question},
    };
}
