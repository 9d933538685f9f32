//! Summaries of one kind's objects, indexed by namespace.

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    StreamExt,
    channel::mpsc::{self, UnboundedSender},
    stream::{self, BoxStream},
};
use kube::core::ApiResource;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{Cluster, Source, Update, Watcher, follow};
use crate::model::{Key, Raw};

type Index<T> = BTreeMap<String, BTreeMap<String, Arc<T>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CacheState {
    /// Nothing is known yet, for this reason. An empty cache does not mean that there is nothing.
    Loading(String),
    /// The cluster does not serve the kind.
    Absent,
    /// The list is complete, and the kind is watched in this version.
    Ready(ApiResource),
}

/// Cheap to clone. Readers see a relist all at once, and are told only of what changed.
pub struct Cache<T>(Arc<Shared<T>>);

struct Shared<T> {
    index: RwLock<Index<T>>,
    /// Also marked as changed whenever the index is.
    state: watch::Sender<CacheState>,
    listeners: Mutex<Vec<UnboundedSender<Key>>>,
}

impl Cluster {
    /// Starts a cache of what `reduce` makes of each object. `None` leaves the object out, so a
    /// summary of anything that grants or forbids should carry its parse error instead.
    pub fn cache<T, F>(&self, source: Source, reduce: F) -> Cache<T>
    where
        T: PartialEq + Send + Sync + 'static,
        F: FnMut(&Raw) -> Option<T> + Send + 'static,
    {
        let cache = Cache::default();
        let task = format!("watch of {}", source.kind());
        self.health.spawn(
            task,
            cache.clone().fill(self.watcher.clone(), source, reduce),
        );
        cache
    }
}

impl<T: PartialEq + Send + Sync + 'static> Cache<T> {
    /// Keeps the cache filled until dropped. With `Cache::default`, this suits a cache that only
    /// the leader needs.
    pub async fn fill(
        self,
        watcher: Watcher,
        source: Source,
        mut reduce: impl FnMut(&Raw) -> Option<T> + Send,
    ) {
        let mut listing = None;
        follow(watcher, source, &mut |update| {
            self.update(update, &mut listing, &mut reduce)
        })
        .await;
    }

    fn update(
        &self,
        update: Update,
        listing: &mut Option<Index<T>>,
        reduce: &mut dyn FnMut(&Raw) -> Option<T>,
    ) {
        match update {
            Update::Listing => *listing = Some(Index::new()),
            Update::Object(raw) => {
                let key = raw.key();
                // Sharing what has not changed keeps a relist from doubling the memory.
                let summary = reduce(&raw).map(|new| {
                    let same = self
                        .get(&key.namespace, &key.name)
                        .filter(|old| **old == new);
                    same.unwrap_or_else(|| Arc::new(new))
                });
                match listing {
                    Some(index) => {
                        set(index, &key, summary);
                    }
                    None => self.set(key, summary),
                }
            }
            Update::Deleted(key) => self.set(key, None),
            Update::Listed(resource) => {
                self.replace(
                    listing.take().unwrap_or_default(),
                    CacheState::Ready(resource),
                );
            }
            Update::Absent => {
                *listing = None;
                self.replace(Index::new(), CacheState::Absent);
            }
            Update::Failed(why) => {
                *listing = None;
                if !self.is_loaded() {
                    self.0.state.send_replace(CacheState::Loading(why));
                }
            }
        }
    }

    fn set(&self, key: Key, summary: Option<Arc<T>>) {
        let old = set(&mut self.0.index.write(), &key, summary.clone());
        if old.as_ref().map(Arc::as_ptr) != summary.as_ref().map(Arc::as_ptr) {
            self.notify(&[key]);
            self.0.state.send_modify(|_| ());
        }
    }

    fn replace(&self, index: Index<T>, state: CacheState) {
        let mut changed = differing(&index, &self.0.index.read());
        let old = std::mem::replace(&mut *self.0.index.write(), index);
        changed.extend(differing(&old, &self.0.index.read()));
        changed.sort();
        changed.dedup();
        self.0.state.send_if_modified(|current| {
            let is_new_state = *current != state;
            *current = state;
            is_new_state || !changed.is_empty()
        });
        self.notify(&changed);
    }

    fn notify(&self, keys: &[Key]) {
        let send_all = |listener: &UnboundedSender<Key>| {
            keys.iter()
                .all(|key| listener.unbounded_send(key.clone()).is_ok())
        };
        self.0.listeners.lock().retain(send_all);
    }
}

impl<T> Cache<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.index.read().get(namespace)?.get(name).cloned()
    }

    /// In name order. Cluster-scoped objects are in the namespace `""`.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<T>> {
        let index = self.0.index.read();
        index
            .get(namespace)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }

    /// In namespace and name order.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0
            .index
            .read()
            .values()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }

    pub fn keys(&self) -> Vec<Key> {
        differing(&self.0.index.read(), &Index::new())
    }

    pub fn keys_in(&self, namespace: &str) -> Vec<Key> {
        let index = self.0.index.read();
        let names = index.get(namespace).into_iter().flat_map(BTreeMap::keys);
        names.map(|name| Key::new(namespace, name)).collect()
    }

    pub fn state(&self) -> CacheState {
        self.0.state.borrow().clone()
    }

    /// Whether the cache can be trusted to be complete; an absent kind is completely empty.
    pub fn is_loaded(&self) -> bool {
        !matches!(*self.0.state.borrow(), CacheState::Loading(_))
    }

    /// Why the cache is not loaded, if it is not.
    pub fn loading(&self) -> Option<String> {
        match &*self.0.state.borrow() {
            CacheState::Loading(why) => Some(why.clone()),
            CacheState::Absent | CacheState::Ready(_) => None,
        }
    }

    pub async fn loaded(&self) {
        self.until(|| self.is_loaded().then_some(())).await;
    }

    /// Calls `check` now and after each change, until it has an answer.
    pub async fn until<R>(&self, mut check: impl FnMut() -> Option<R>) -> R {
        let mut changes = self.changes();
        loop {
            changes.next().await;
            if let Some(answer) = check() {
                return answer;
            }
        }
    }

    /// Ticks at once, then whenever a summary or the state has changed. Bursts are folded.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let mut receiver = self.0.state.subscribe();
        receiver.mark_changed();
        ticks(receiver)
    }

    /// Every key now present, then each that is added, changed or removed.
    pub fn changed_keys(&self) -> BoxStream<'static, Key> {
        let (sender, receiver) = mpsc::unbounded();
        self.0.listeners.lock().push(sender);
        stream::iter(self.keys()).chain(receiver).boxed()
    }
}

/// Ticks each time the value changes.
pub fn ticks<T: Send + Sync + 'static>(receiver: watch::Receiver<T>) -> BoxStream<'static, ()> {
    let next = |mut receiver: watch::Receiver<T>| async {
        receiver.changed().await.ok().map(|()| ((), receiver))
    };
    stream::unfold(receiver, next).boxed()
}

fn set<T>(index: &mut Index<T>, key: &Key, summary: Option<Arc<T>>) -> Option<Arc<T>> {
    let names = index.entry(key.namespace.clone()).or_default();
    let old = match summary {
        Some(summary) => names.insert(key.name.clone(), summary),
        None => names.remove(&key.name),
    };
    if names.is_empty() {
        index.remove(&key.namespace);
    }
    old
}

/// The keys of `index` for which `other` does not hold the very same summary.
fn differing<T>(index: &Index<T>, other: &Index<T>) -> Vec<Key> {
    let mut keys = Vec::new();
    for (namespace, names) in index {
        for (name, summary) in names {
            let counterpart = other.get(namespace).and_then(|names| names.get(name));
            if !counterpart.is_some_and(|counterpart| Arc::ptr_eq(counterpart, summary)) {
                keys.push(Key::new(namespace, name));
            }
        }
    }
    keys
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Arc::new(Shared {
            index: RwLock::default(),
            state: watch::Sender::new(CacheState::Loading("the first list is under way".into())),
            listeners: Mutex::default(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn relist(cache: &Cache<u64>, objects: &[(&str, u64)]) {
        let raw = |(name, size): &(&str, u64)| {
            let json = serde_json::json!({"metadata": {"name": name}, "size": size});
            Update::Object(serde_json::from_str(&json.to_string()).unwrap())
        };
        let mut size = |raw: &Raw| raw.parse::<serde_json::Value>().unwrap()["size"].as_u64();
        let (mut listing, before) = (None, cache.all());
        for update in [Update::Listing].into_iter().chain(objects.iter().map(raw)) {
            cache.update(update, &mut listing, &mut size);
            assert_eq!(cache.all(), before, "half a list must not show");
        }
        let listed = Update::Listed(ApiResource::erase::<ConfigMap>(&()));
        cache.update(listed, &mut listing, &mut size);
    }

    #[test]
    fn a_relist_announces_only_what_it_changed() {
        let cache = Cache::default();
        relist(&cache, &[("changed", 1), ("gone", 1), ("same", 1)]);
        let mut keys = cache.changed_keys().skip(3);
        relist(&cache, &[("changed", 2), ("new", 1), ("same", 1)]);
        let notified = std::iter::from_fn(|| keys.next().now_or_never().flatten());
        assert_eq!(
            notified.map(|key| key.name).collect::<Vec<_>>(),
            ["changed", "gone", "new"]
        );
    }

    fn apply(cache: &Cache<u64>, update: Update) {
        cache.update(update, &mut None, &mut |_| None);
    }

    #[test]
    fn a_failure_is_shown_only_until_the_first_list_and_loses_nothing() {
        let cache = Cache::default();
        apply(&cache, Update::Failed("forbidden".into()));
        assert_eq!(cache.loading().as_deref(), Some("forbidden"));
        relist(&cache, &[("a", 1)]);
        apply(&cache, Update::Failed("forbidden".into()));
        assert!(cache.is_loaded());
        assert_eq!(cache.get("", "a").as_deref(), Some(&1));
    }

    #[test]
    fn a_kind_that_is_no_longer_served_is_loaded_and_empty() {
        let cache = Cache::default();
        relist(&cache, &[("a", 1)]);
        apply(&cache, Update::Absent);
        assert_eq!(cache.state(), CacheState::Absent);
        assert!(cache.is_loaded() && cache.keys().is_empty());
    }

    #[test]
    fn only_a_real_change_ticks() {
        let cache = Cache::default();
        relist(&cache, &[("a", 1)]);
        let mut changes = cache.changes();
        let mut ticked = || changes.next().now_or_never().is_some();
        assert!(ticked());
        relist(&cache, &[("a", 1)]);
        apply(&cache, Update::Deleted(Key::new("", "unknown")));
        assert!(!ticked());
        apply(&cache, Update::Deleted(Key::new("", "a")));
        assert!(ticked());
        assert!(cache.0.index.read().is_empty());
    }
}
