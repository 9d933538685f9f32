//! Room for the CEL library, which recurses through a dozen large frames for each level of an
//! expression.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Untouched stack costs nothing.
pub const LARGE_STACK: usize = 32 << 20;

/// Runs `work` with at least this many bytes of stack, up to `LARGE_STACK`. `None` if it panics.
/// It stays on the caller's thread, whose CPU time is what the webhook charges to a namespace.
pub fn with_stack<T>(bytes: usize, work: impl FnOnce() -> T) -> Option<T> {
    let grown = || stacker::maybe_grow(bytes, LARGE_STACK, work);
    catch_unwind(AssertUnwindSafe(grown)).ok()
}

#[cfg(test)]
#[test]
fn work_gets_its_stack_on_the_callers_thread_and_may_panic() {
    let here = || {
        (
            std::thread::current().id(),
            stacker::remaining_stack().unwrap(),
        )
    };
    let (thread, room) = with_stack(LARGE_STACK, here).unwrap();
    assert!(thread == here().0 && room > LARGE_STACK / 2);
    assert_eq!(with_stack(LARGE_STACK, || panic!("on purpose")), None::<()>);
}
