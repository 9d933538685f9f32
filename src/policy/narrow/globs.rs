//! The patterns that match just what two patterns both match.

use std::{collections::HashMap, rc::Rc};

use super::Work;
use crate::policy::{
    glob::{Glob, Token, Variable, lower},
    pattern::{Form, Pattern},
};

/// The search recurses once for each token.
const LONGEST: usize = 400;
const MOST_RESULTS: usize = 24;

type Rows = Rc<Vec<Vec<Token>>>;

struct Intersection<'a> {
    rows: [Vec<Token>; 2],
    variables: Vec<Variable>,
    ignores_case: bool,
    work: &'a Work,
    known: HashMap<(usize, usize), Rows>,
}

impl Work {
    /// Where the result cannot be written out in full, it has less, and the loss is noted.
    pub(super) fn common_patterns(&self, ours: &Pattern, theirs: &Pattern) -> Vec<Pattern> {
        if theirs.glob.covers(&ours.glob, &self.budget) {
            return vec![ours.clone()];
        }
        if ours.glob.covers(&theirs.glob, &self.budget) {
            return vec![theirs.clone()];
        }
        if !ours.glob.may_overlap(&theirs.glob, &self.budget) {
            return Vec::new();
        }
        let is_unusable = |it: &Pattern| it.glob.loose.is_some() || it.glob.tokens.len() > LONGEST;
        if is_unusable(ours) || is_unusable(theirs) {
            self.note_loss();
            return Vec::new();
        }
        let mut variables = Vec::new();
        let rows = [ours, theirs].map(|pattern| tokens(pattern, &mut variables));
        let mut intersection = Intersection {
            rows,
            variables,
            ignores_case: ours.form == Form::Action,
            work: self,
            known: HashMap::new(),
        };
        let rows = intersection.from(0, 0);
        rows.iter()
            .map(|row| intersection.pattern(row, ours))
            .collect()
    }
}

/// An action keeps its capitals. A hole becomes an index into the variables of both patterns.
fn tokens(pattern: &Pattern, variables: &mut Vec<Variable>) -> Vec<Token> {
    if pattern.form == Form::Action {
        return Pattern::plain(&pattern.text, Form::Like).glob.tokens;
    }
    let mut shared = |token: Token| {
        let Token::Hole(index) = token else {
            return Some(token);
        };
        let variable = pattern.glob.variable(index)?;
        let is_same = |it: &Variable| (&it.key, &it.default) == (&variable.key, &variable.default);
        let index = variables.iter().position(is_same).unwrap_or_else(|| {
            variables.push(variable.clone());
            variables.len() - 1
        });
        u32::try_from(index).ok().map(Token::Hole)
    };
    pattern
        .glob
        .tokens
        .iter()
        .filter_map(|it| shared(*it))
        .collect()
}

impl Intersection<'_> {
    /// What both rows match from these positions on.
    fn from(&mut self, ours: usize, theirs: usize) -> Rows {
        if let Some(known) = self.known.get(&(ours, theirs)) {
            return known.clone();
        }
        let [a, b] = [
            self.rows[0].get(ours).copied(),
            self.rows[1].get(theirs).copied(),
        ];
        let [a_is_star, b_is_star] = [a, b].map(|token| token.is_some_and(Token::is_star));
        let both = a.zip(b).and_then(|(a, b)| self.meet(a, b));
        let mut ways = Vec::new();
        // A star either ends here, or goes on to take the other row's token.
        if a_is_star {
            ways.push((both.filter(|_| b_is_star), ours + 1, theirs));
        }
        if b_is_star {
            ways.push((both.filter(|_| a_is_star), ours, theirs + 1));
        }
        if both.is_some() && !(a_is_star && b_is_star) {
            let step = |is_star: bool| usize::from(!is_star);
            ways.push((both, ours + step(a_is_star), theirs + step(b_is_star)));
        }
        let mut rows = Vec::from_iter((a.is_none() && b.is_none()).then(Vec::new));
        for (first, ours, theirs) in ways {
            if self.work.budget.spend(20) {
                for rest in self.from(ours, theirs).iter() {
                    self.add(joined(first, rest), &mut rows);
                }
            }
        }
        let rows = Rc::new(rows);
        self.known.insert((ours, theirs), rows.clone());
        rows
    }

    /// Keeps only rows that no other covers.
    fn add(&self, row: Vec<Token>, rows: &mut Vec<Vec<Token>>) {
        let budget = &self.work.budget;
        let glob = |row: &[Token]| {
            budget.spend(row.len());
            Glob::new(row.to_vec(), self.variables.clone(), None)
        };
        let new = glob(&row);
        if rows.iter().any(|old| glob(old).covers(&new, budget)) {
            return;
        }
        rows.retain(|old| !new.covers(&glob(old), budget));
        if rows.len() < MOST_RESULTS {
            rows.push(row);
        } else {
            self.work.note_loss();
        }
    }

    /// The token that matches what both do. For a star, that is what it can take of the other.
    fn meet(&self, a: Token, b: Token) -> Option<Token> {
        use Token::*;
        match (a, b) {
            _ if a == b => Some(a),
            (Char(x), Char(y)) => (self.ignores_case && lower(x) == lower(y)).then_some(b),
            (Many, other) | (other, Many) => Some(other),
            (Hole(_), _) | (_, Hole(_)) => {
                self.work.note_loss();
                None
            }
            (Char(c), other) | (other, Char(c)) => other.accepts(c).then_some(Char(c)),
            (AnyCase(_), AnyCase(_)) => None,
            (AnyCase(c), _) | (_, AnyCase(c)) => Some(AnyCase(c)),
            _ => Some(OneInField),
        }
    }

    fn pattern(&self, row: &[Token], like: &Pattern) -> Pattern {
        let has_wildcards = !matches!(like.form, Form::Exact | Form::AnyCase);
        let write = |token: &Token| match *token {
            Token::Char(c @ ('*' | '?')) if has_wildcards => format!("${{{c}}}"),
            Token::Char('$') if like.dialect.variables => "${$}".into(),
            Token::Char(c) | Token::AnyCase(c) => c.into(),
            Token::One | Token::OneInField => "?".into(),
            Token::Many | Token::ManyInField => "*".into(),
            Token::Hole(index) => match self.variables.get(index as usize) {
                Some(Variable {
                    name,
                    default: Some(default),
                    ..
                }) => format!("${{{name}, '{default}'}}"),
                Some(variable) => format!("${{{}}}", variable.name),
                None => String::new(),
            },
        };
        let text: String = row.iter().map(write).collect();
        if self.ignores_case {
            return Pattern::plain(&text, Form::Action);
        }
        let has_holes = row.iter().any(|token| matches!(token, Token::Hole(_)));
        let variables = if has_holes {
            self.variables.clone()
        } else {
            Vec::new()
        };
        Pattern {
            text,
            glob: Glob::new(row.to_vec(), variables, None),
            ..*like
        }
    }
}

/// Two stars in a row match what the wider one does.
fn joined(first: Option<Token>, rest: &[Token]) -> Vec<Token> {
    match (first, rest.split_first()) {
        (Some(Token::Many), Some((next, rest))) if next.is_star() => {
            [&[Token::Many], rest].concat()
        }
        (Some(Token::ManyInField), Some((next, _))) if next.is_star() => rest.to_vec(),
        _ => first.into_iter().chain(rest.iter().copied()).collect(),
    }
}
