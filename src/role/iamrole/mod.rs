//! The Iamrole resource. `parsed` is what is kept of an object, and `read` makes a `Role` of that.

pub mod actions;
pub mod conversion;
pub mod parsed;
mod read;
pub mod resource;
pub mod spec;

use crate::model::GroupKind;

pub const KIND: GroupKind = GroupKind::new(resource::GROUP, "Iamrole");
