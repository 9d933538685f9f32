//! The objects that a command works on, by group and kind, whether from files or from a cluster.

pub mod cluster;
pub mod files;
mod stored;

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::Value;

pub use self::stored::{Packed, Stored};
use crate::model::{AwsInventory, GroupKind, Key, NamespaceInfo, text_at};

const NAMESPACE: GroupKind = GroupKind::new("", "Namespace");

/// It holds one object of each name for the kinds that others are judged under. A cluster has no
/// more, and `files::load` refuses files that disagree.
#[derive(Default)]
pub struct Inventory<'a> {
    objects: Vec<Stored<'a>>,
    /// The positions in `objects`, by group and then by kind.
    positions: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    namespaces: BTreeMap<String, NamespaceInfo>,
    /// What was read of AWS, if anything.
    pub aws: AwsInventory,
    /// The OIDC issuer that the API server names, if it was asked.
    pub oidc_issuer: Option<String>,
    /// The ServiceAccounts of pods that were not kept and that held a token for Pod Identity.
    pub pod_identity_accounts: Vec<Key>,
    /// A sentence for each thing that could not be read.
    pub unseen: Vec<String>,
}

impl<'a> Inventory<'a> {
    pub fn add(&mut self, object: Cow<'a, Value>) {
        let name = GroupKind::of(&object);
        if name == NAMESPACE && text_at(&object, "apiVersion") == "v1" {
            let namespace = text_at(&object, "metadata.name").to_owned();
            self.namespaces
                .insert(namespace, NamespaceInfo::from_value(&object));
        }
        self.store(Stored::Whole(object));
    }

    pub fn add_packed(&mut self, object: Packed) {
        self.store(Stored::Packed(object));
    }

    fn store(&mut self, object: Stored<'a>) {
        let name = object.kind();
        let kinds = self.positions.entry(name.group.to_owned()).or_default();
        let positions = kinds.entry(name.kind.to_owned()).or_default();
        positions.push(self.objects.len());
        self.objects.push(object);
    }

    /// Every object, in the order in which they were read.
    pub fn objects(&self) -> &[Stored<'a>] {
        &self.objects
    }

    /// In the order in which they were read.
    pub fn stored(&self, name: GroupKind) -> impl Iterator<Item = &Stored<'_>> + use<'_> {
        let kinds = self.positions.get(name.group);
        let positions = kinds.and_then(|kinds| kinds.get(name.kind));
        let objects: &[Stored] = &self.objects;
        (positions.into_iter().flatten()).filter_map(|position| objects.get(*position))
    }

    /// The same, for a kind that is not packed. Only `explain` and `who-can` pack any: workloads,
    /// ServiceAccounts and Iamroles.
    pub fn of_kind(&self, name: GroupKind) -> impl Iterator<Item = &Value> + use<'_> {
        self.stored(name).filter_map(Stored::whole)
    }

    /// The last object of this kind and name, in whichever namespace.
    pub fn named(&self, kind: GroupKind, name: &str) -> Option<&Value> {
        let objects = self.of_kind(kind);
        objects
            .filter(|it| text_at(it, "metadata.name") == name)
            .last()
    }

    pub fn namespaces(&self) -> &BTreeMap<String, NamespaceInfo> {
        &self.namespaces
    }
}

impl<'a> FromIterator<&'a Value> for Inventory<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Value>>(objects: I) -> Self {
        let mut inventory = Self::default();
        for object in objects {
            inventory.add(Cow::Borrowed(object));
        }
        inventory
    }
}
