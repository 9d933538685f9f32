//! A list of statements that can say which of them may apply to an action.

use std::cell::OnceCell;

use super::{pattern::Pattern, statement::Statement};
use crate::model::Budget;

/// A list this short is quicker to scan than to index.
const SHORT: usize = 24;

pub struct Indexed<'a> {
    pub statements: Vec<&'a Statement>,
    /// In the order of their text.
    heads: OnceCell<Vec<Head>>,
}

/// The text before the first wildcard of some actions.
struct Head {
    text: String,
    statements: Vec<usize>,
    /// The longest other head that this one starts with.
    parent: Option<usize>,
}

impl<'a> Indexed<'a> {
    pub fn new(statements: impl IntoIterator<Item = &'a Statement>) -> Self {
        Self {
            statements: statements.into_iter().collect(),
            heads: OnceCell::new(),
        }
    }

    /// In order and with their positions, at least those whose actions overlap this one.
    /// `None` stands for every action.
    pub fn touching(
        &self,
        action: Option<&Pattern>,
        budget: &Budget,
    ) -> Vec<(usize, &'a Statement)> {
        let services = action.map_or(u64::MAX, |action| action.glob.services);
        let shares_service =
            |(_, statement): &(usize, &Statement)| statement.services & services != 0;
        let Some(action) = action.filter(|_| self.statements.len() > SHORT) else {
            budget.spend(4 + self.statements.len());
            return self
                .statements
                .iter()
                .copied()
                .enumerate()
                .filter(shares_service)
                .collect();
        };
        let (heads, text) = (
            self.heads.get_or_init(|| self.build_heads()),
            action.glob.head(),
        );
        let (before, after) = heads.split_at(heads.partition_point(|head| head.text <= text));
        // Every head that is a prefix of the text is also a prefix of the head just before it.
        let shorter = std::iter::successors(before.last(), |head| heads.get(head.parent?));
        let shorter = shorter.take_while(|head| budget.spend(2 + head.text.len() / 16));
        let shorter = shorter.filter(|head| text.starts_with(&head.text));
        let can_grow = !action.glob.is_literal();
        let longer = after
            .iter()
            .take_while(|head| can_grow && head.text.starts_with(&text));
        let mut found: Vec<_> = shorter
            .chain(longer)
            .flat_map(|head| &head.statements)
            .collect();
        budget.spend(60 + text.len() + 6 * found.len());
        found.sort_unstable();
        found.dedup();
        let found = found
            .into_iter()
            .filter_map(|at| Some((*at, *self.statements.get(*at)?)));
        found.filter(shares_service).collect()
    }

    fn build_heads(&self) -> Vec<Head> {
        let mut entries = Vec::new();
        for (index, statement) in self.statements.iter().enumerate() {
            if statement.action.negated {
                entries.push((String::new(), index));
            } else {
                entries.extend(
                    statement
                        .action
                        .patterns()
                        .iter()
                        .map(|p| (p.glob.head(), index)),
                );
            }
        }
        entries.sort_unstable();
        let mut heads = Vec::<Head>::new();
        for (text, index) in entries {
            if let Some(same) = heads.last_mut().filter(|last| last.text == text) {
                same.statements.push(index);
                continue;
            }
            let mut parent = heads.len().checked_sub(1);
            while let Some(other) = parent
                .and_then(|at| heads.get(at))
                .filter(|other| !text.starts_with(&other.text))
            {
                parent = other.parent;
            }
            heads.push(Head {
                text,
                statements: vec![index],
                parent,
            });
        }
        heads
    }
}
