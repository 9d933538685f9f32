//! Internals for this repository's benchmarks and fuzz targets. They may change in any release.

pub mod objects;

pub use crate::{
    audit::fuzz::exercise as exercise_audit,
    cli::check::baseline::exercise as exercise_baseline,
    exceptions::fuzz::exercise as exercise_exceptions,
    iam_sync::fuzz::exercise as exercise_iamrole,
    iam_sync::sources_fuzz::{
        exercise_object as exercise_role_object, exercise_plan as exercise_terraform,
    },
    inventory::files::fuzz::exercise as exercise_aws_output,
    policy::fuzz::exercise as exercise_policy,
    role::iamrole::conversion::fuzz::exercise as exercise_conversion,
    server::{bench_baseline::allow_everything, fuzz::exercise as exercise_review},
};

pub mod policy {
    pub use crate::{
        model::{Budget, FieldPath},
        policy::{Answer, Kind, Policy, Question},
    };
}
