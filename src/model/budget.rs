//! Work is counted in steps, not seconds, so that a verdict never depends on load.

use std::cell::Cell;

/// The steps that one question may take. Memory that is kept is charged too, so this bounds both.
///
/// Once the steps run out, every loop ends early and its result means nothing. Whoever draws a
/// conclusion asks `is_spent` first.
#[derive(Debug)]
pub struct Budget {
    left: Cell<usize>,
}

impl Budget {
    pub const STEPS: usize = 10_000_000;

    pub fn of(steps: usize) -> Self {
        Self { left: steps.into() }
    }

    /// For work that a limit on the input already bounds.
    pub fn unlimited() -> Self {
        Self::of(usize::MAX)
    }

    /// Takes the steps, and says whether work may go on.
    pub fn spend(&self, steps: usize) -> bool {
        self.left.set(self.left.get().saturating_sub(steps));
        !self.is_spent()
    }

    /// Runs one question on a budget of its own, and takes from this one what it used.
    pub fn lend<T>(&self, question: impl FnOnce(&Self) -> T) -> T {
        let lent = self.left.get().min(Self::STEPS);
        let own = Self::of(lent);
        let answer = question(&own);
        self.spend(lent - own.left.get());
        answer
    }

    pub fn is_spent(&self) -> bool {
        self.left.get() == 0
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::of(Self::STEPS)
    }
}
