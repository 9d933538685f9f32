//! The Iamrole resource, and how it is read.

pub mod actions;
pub mod conversion;
pub mod document;
pub mod numbers;
pub mod parsed;
pub mod resource;

use crate::model::GroupKind;

pub const KIND: GroupKind = GroupKind::new(resource::GROUP, "Iamrole");
