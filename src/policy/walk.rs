//! Walks the strings that one glob, the guide, matches, while tracking other globs alongside.
//!
//! The search wants some of the others to match (they help) and the rest not to. A character that
//! no helpful glob expects is never better than a fresh one, so few edges need following.

use std::{
    collections::{HashSet, VecDeque},
    ops::{ControlFlow, Range},
    rc::Rc,
};

use super::glob::{Glob, Token, capital};
use crate::model::Budget;

pub struct Tracked<'a> {
    pub glob: &'a Glob,
    pub helps: bool,
    /// Among the globs of one list, only whether any matches is of interest. They are adjacent.
    pub list: usize,
}

/// One position in one tracked glob. The position at the end of the glob has no token.
#[derive(Clone, Copy)]
struct Position {
    token: Option<Token>,
    owner: u32,
    helps: bool,
}

/// The positions that the text so far can have reached, in order.
type Reached = Vec<u32>;

/// A text, as an index into `Walk::trail`. `None` is the empty one.
type Text = Option<u32>;

/// An earlier text, a character that a wildcard took, and then a run of the guide's plain ones.
/// The run is not copied, as a long one may follow every state.
struct Extension {
    earlier: Text,
    taken: Option<char>,
    run: Range<usize>,
}

/// What storing a state costs beyond its size, so that the budget bounds memory too.
const STATE_STEPS: usize = 128;

pub struct Walk<'a> {
    guide: &'a Glob,
    tracked: &'a [Tracked<'a>],
    budget: &'a Budget,
    positions: Vec<Position>,
    trail: Vec<Extension>,
    seen: HashSet<(usize, Rc<[u32]>)>,
    queue: VecDeque<(usize, Rc<[u32]>, Text)>,
}

impl<'a> Walk<'a> {
    pub fn new(guide: &'a Glob, tracked: &'a [Tracked<'a>], budget: &'a Budget) -> Self {
        let mut positions = Vec::new();
        for (owner, Tracked { glob, helps, .. }) in (0..).zip(tracked) {
            if budget.spend(4 * glob.tokens.len()) {
                let tokens = glob.tokens.iter().map(|token| Some(glob.widened(*token)));
                positions.extend(tokens.chain([None]).map(|token| Position {
                    token,
                    owner,
                    helps: *helps,
                }));
            }
        }
        Self {
            guide,
            tracked,
            budget,
            positions,
            trail: Vec::new(),
            seen: HashSet::new(),
            queue: VecDeque::new(),
        }
    }

    /// Calls `visit` with strings of the guide, each with the tracked globs that match it. For
    /// every string of the guide, one is visited that matches at least its helpful globs and at
    /// most its others. Short ones come first, but the empty string, which makes a poor example, is
    /// last.
    pub fn run(mut self, mut visit: impl FnMut(&[usize], &dyn Fn() -> String) -> ControlFlow<()>) {
        let mut start = Reached::new();
        let mut is_first = true;
        for (index, position) in (0..).zip(&self.positions) {
            if is_first {
                self.enter(index, &mut start);
            }
            is_first = position.token.is_none();
        }
        self.follow(0, start, None, None);
        let mut empty = None;
        while let Some((at, reached, text)) = self.queue.pop_front() {
            if !self.budget.spend(1 + reached.len()) {
                return;
            }
            match self
                .guide
                .tokens
                .get(at)
                .map(|token| self.guide.widened(*token))
            {
                Some(token) => self.branch(token, at, &reached, text),
                None if text.is_none() => empty = Some(self.matching(&reached)),
                None if visit(&self.matching(&reached), &|| self.spell(text)).is_break() => return,
                None => {}
            }
        }
        if let Some(matching) = empty {
            let _last = visit(&matching, &String::new);
        }
    }

    /// Takes each way past a guide token that is not a plain character.
    fn branch(&mut self, token: Token, at: usize, reached: &[u32], text: Text) {
        if token.is_star() {
            self.follow(at + 1, reached.to_vec(), text, None);
        }
        for c in self.edges(token, reached) {
            let mut next = Reached::with_capacity(reached.len() + 2);
            if !self.step(reached, c, &mut next) {
                return;
            }
            self.follow(at + usize::from(!token.is_star()), next, text, Some(c));
        }
    }

    /// Runs through the guide's plain characters, and queues the state after them if it is new.
    fn follow(&mut self, start: usize, mut reached: Reached, earlier: Text, taken: Option<char>) {
        let (mut at, mut next) = (start, Reached::new());
        while let Some(&Token::Char(c)) = self.guide.tokens.get(at) {
            if !self.step(&reached, c, &mut next) {
                return;
            }
            std::mem::swap(&mut reached, &mut next);
            at += 1;
        }
        let reached = Rc::<[u32]>::from(reached);
        let affordable = self.budget.spend(STATE_STEPS + reached.len());
        // The empty text must not hide a longer one that reaches the same state.
        let is_empty = earlier.is_none() && taken.is_none() && at == start;
        if affordable && (is_empty || self.seen.insert((at, reached.clone()))) {
            let run = start..at;
            let text = u32::try_from(self.trail.len()).ok().filter(|_| !is_empty);
            self.trail.push(Extension {
                earlier,
                taken,
                run,
            });
            self.queue.push_back((at, reached, text));
        }
    }

    fn edges(&self, guide: Token, reached: &[u32]) -> Vec<char> {
        if let Token::AnyCase(small) = guide {
            return [small].into_iter().chain(capital(small)).collect();
        }
        let (mut edges, mut expected) = (Vec::new(), Vec::new());
        for position in reached.iter().filter_map(|index| self.position(*index)) {
            let wanted = match position.token {
                Some(Token::Char(c)) => [Some(c), None],
                Some(Token::AnyCase(small)) => [Some(small), capital(small)],
                // A colon is the one way to stop matching a wildcard that stays in its field.
                Some(Token::OneInField | Token::ManyInField) if !position.helps => {
                    edges.push(':');
                    continue;
                }
                _ => continue,
            };
            expected.extend(wanted.into_iter().flatten());
            if position.helps {
                edges.extend(wanted.into_iter().flatten());
            }
        }
        self.budget.spend(4 * expected.len());
        expected.sort_unstable();
        edges.sort_unstable();
        edges.dedup();
        edges.retain(|c| guide.accepts(*c));
        // None of these has a lower case other than itself, so they suit actions too.
        let plain = "xyzabcdefghijklmnopqrstuvw0123456789".chars();
        let mut fresh = plain.chain('\u{4e00}'..='\u{9fff}').chain('\u{20000}'..);
        let fresh = fresh.find(|c| expected.binary_search(c).is_err());
        fresh.into_iter().chain(edges).collect()
    }

    /// Moves every position over one character. False if the budget ran out.
    fn step(&self, reached: &[u32], c: char, next: &mut Reached) -> bool {
        next.clear();
        for &index in reached {
            match self.position(index).and_then(|position| position.token) {
                Some(token) if token.accepts(c) => {
                    self.enter(index + u32::from(!token.is_star()), next);
                }
                _ => {}
            }
        }
        self.drop_settled_lists(next);
        self.budget.spend(6 + 6 * reached.len())
    }

    /// Adds a position, and those that lie beyond stars that match nothing. Places arrive in order.
    fn enter(&self, mut index: u32, reached: &mut Reached) {
        while let Some(position) = self.position(index) {
            if reached.last().is_some_and(|last| *last >= index) {
                return;
            }
            // Whatever an earlier position in this glob could go on to match, this star can too.
            if position.token == Some(Token::Many) {
                while reached
                    .pop_if(|last| self.owner(*last) == Some(position.owner))
                    .is_some()
                {}
            }
            reached.push(index);
            if !position.token.is_some_and(Token::is_star) || !self.budget.spend(1) {
                return;
            }
            index += 1;
        }
    }

    /// A glob that has reached its final star matches whatever follows, so the other globs of its
    /// list need no more tracking.
    fn drop_settled_lists(&self, reached: &mut Reached) {
        let tracked = |index: u32| self.tracked.get(self.owner(index)? as usize);
        let is_settled = |index: &u32| {
            self.position(*index)
                .is_some_and(|position| position.token == Some(Token::Many))
                && self
                    .position(index + 1)
                    .is_some_and(|position| position.token.is_none())
                && tracked(*index).is_some_and(|tracked| !tracked.glob.has_holes())
        };
        if !reached.iter().any(is_settled) {
            return;
        }
        let list = |index: &u32| tracked(*index).map(|tracked| tracked.list);
        let mut kept = Reached::with_capacity(reached.len());
        for positions in reached.chunk_by(|a, b| list(a) == list(b)) {
            match positions.iter().copied().find(is_settled) {
                Some(star) => kept.extend([star, star + 1]),
                None => kept.extend(positions),
            }
        }
        self.budget.spend(8 + 2 * reached.len());
        *reached = kept;
    }

    fn matching(&self, reached: &[u32]) -> Vec<usize> {
        let positions = reached.iter().filter_map(|index| self.position(*index));
        let ends = positions.filter(|position| position.token.is_none());
        ends.map(|position| position.owner as usize).collect()
    }

    fn position(&self, index: u32) -> Option<Position> {
        self.positions.get(index as usize).copied()
    }

    fn owner(&self, index: u32) -> Option<u32> {
        self.position(index).map(|position| position.owner)
    }

    fn spell(&self, mut text: Text) -> String {
        let mut backwards = Vec::new();
        while let Some(extension) = text.and_then(|index| self.trail.get(index as usize)) {
            let run = self.guide.tokens.get(extension.run.clone());
            backwards.extend(run.into_iter().flatten().rev().filter_map(|t| t.char()));
            backwards.extend(extension.taken);
            text = extension.earlier;
        }
        self.budget.spend(backwards.len());
        backwards.into_iter().rev().collect()
    }
}
