//! An admission request, read loosely so that a broken object still gets a real answer.

use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::Value;

use super::at;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<Object = Value> {
    pub uid: String,
    pub operation: Operation,
    pub kind: GroupVersionKind,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: Requester,
    #[serde(default)]
    pub object: Object,
    pub old_object: Option<Object>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Requester {
    #[serde(default)]
    pub username: String,
}

impl<Object> Review<Object> {
    /// The same request, with its objects in another form.
    pub fn map<Other>(
        self,
        new: impl FnOnce(Object) -> Other,
        old: impl FnOnce(Object) -> Other,
    ) -> Review<Other> {
        Review {
            uid: self.uid,
            operation: self.operation,
            kind: self.kind,
            namespace: self.namespace,
            user_info: self.user_info,
            object: new(self.object),
            old_object: self.old_object.map(old),
            dry_run: self.dry_run,
        }
    }
}

impl Review {
    /// Deleting, and edits such as removing a finalizer, change nothing that is judged. The
    /// webhook configurations skip these too; this holds where someone has edited that out.
    pub fn changes_nothing_judged(&self, judged_label: Option<&str>) -> bool {
        match (self.operation, &self.old_object) {
            (Operation::Delete | Operation::Connect, _) => true,
            (Operation::Update, Some(old)) => {
                let is_same = |path| at(old, path) == at(&self.object, path);
                let [old_labels, labels] = [old, &self.object].map(|it| at(it, "metadata.labels"));
                is_same("spec")
                    && is_same("metadata.annotations")
                    && judged_label.is_none_or(|key| old_labels.get(key) == labels.get(key))
            }
            _ => false,
        }
    }
}
