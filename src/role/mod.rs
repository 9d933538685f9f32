pub mod guardrail;
pub mod iamrole;
