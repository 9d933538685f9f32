//! The memory that one run's inputs may take. It is counted from their sizes before they are
//! built, so a verdict does not depend on the machine.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;

/// Leaves room for the program and its work under a cap of 1 GiB.
pub const DEFAULT_MEMORY_MIB: u32 = 640;

#[derive(Debug)]
pub struct MemoryLimit {
    mib: u32,
    left: AtomicUsize,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this would take the inputs past the limit of {0} MiB of memory; \
     give fewer objects at once, or raise --input-memory"
)]
pub struct PastMemoryLimit(u32);

impl MemoryLimit {
    pub fn new(mib: u32) -> Self {
        Self {
            mib,
            left: AtomicUsize::new((mib as usize).saturating_mul(1 << 20)),
        }
    }

    pub fn has_room_for(&self, bytes: usize) -> Result<(), PastMemoryLimit> {
        if bytes > self.left.load(Relaxed) {
            return Err(PastMemoryLimit(self.mib));
        }
        Ok(())
    }

    /// What does not fit takes nothing, so smaller inputs can still be read.
    pub fn take(&self, bytes: usize) -> Result<(), PastMemoryLimit> {
        self.left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .map(drop)
            .map_err(|_| PastMemoryLimit(self.mib))
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.left.fetch_add(bytes, Relaxed);
    }
}

/// No more than a scan counts for it. `None` if it is nested in more levels.
pub(super) fn of_value(value: &Value, levels: usize) -> Option<usize> {
    let below = |value| of_value(value, levels - 1);
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => None,
        Value::Array(items) => {
            (items.iter()).try_fold(of_list(items.len()), |sum, item| Some(sum + below(item)?))
        }
        Value::Object(fields) => (fields.iter())
            .try_fold(of_map(fields.len()), |sum, (key, it)| {
                Some(sum + of_text(key) + below(it)?)
            }),
        Value::String(text) => Some(of_text(text)),
        _ => Some(0),
    }
}

/// The heap block of a string, with the allocator's header.
pub(super) fn of_text(text: &str) -> usize {
    (text.len() + 24).max(32)
}

/// A list's slots, of which as many again may be spare while it grows.
pub(super) fn of_list(items: usize) -> usize {
    items * 2 * size_of::<Value>()
}

/// A map is a B-tree. A node holds up to eleven entries, and at least five once it has split.
pub(super) fn of_map(entries: usize) -> usize {
    const NODE: usize = 640;
    match entries {
        0 => 0,
        1..=11 => NODE,
        _ => NODE * (entries / 5 + 1),
    }
}
