//! A pattern as a row of tokens, and the comparisons that need no automaton.

use super::pattern::Form;
use crate::model::Budget;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Char(char),
    /// This lower-case letter, or its capital.
    AnyCase(char),
    One,
    Many,
    /// Wildcards that do not match a colon, as in the first five fields of an ARN.
    OneInField,
    ManyInField,
    /// A value that is not known: an index into the glob's variables.
    Hole(u32),
}

pub const COLON: Token = Token::Char(':');

/// A policy variable, or a guardrail's template that has no value yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// In lower case. A template's is in capitals, so that no policy can name it.
    pub key: String,
    /// As it was written.
    pub name: String,
    pub default: Option<String>,
    pub any_case: bool,
    pub is_template: bool,
    /// Its value is known to hold no colon.
    pub in_field: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    /// A hash of the tokens. It comes first, so that unequal globs are told apart at once.
    digest: u64,
    is_literal: bool,
    pub tokens: Vec<Token>,
    pub variables: Vec<Variable>,
    /// Set when a variable may hold some of an ARN's colons. The fields are then unknown, and the
    /// tokens match more than the pattern does.
    pub loose: Option<Form>,
    /// One bit for the text before the first colon, which in an action is its service; every bit
    /// if that text is not fixed. Globs with no bit in common match no string in common.
    pub services: u64,
}

impl Glob {
    pub fn new(tokens: Vec<Token>, variables: Vec<Variable>, loose: Option<Form>) -> Self {
        // One pass, as a verdict makes dozens of globs.
        let (mut hash, mut is_literal, mut services) = (EMPTY_HASH, true, None);
        for token in &tokens {
            let c = token.char();
            if c == Some(':') && services.is_none() {
                services = Some(is_literal.then(|| 1 << (digest(hash) >> 58)));
            }
            is_literal &= c.is_some();
            hash = hash_with(hash, c);
        }
        Self {
            services: services.flatten().unwrap_or(u64::MAX),
            is_literal,
            digest: digest(hash),
            tokens,
            variables,
            loose,
        }
    }

    pub fn literal(text: &str) -> Self {
        Self::new(tokens_of(text, Token::Char), Vec::new(), None)
    }

    pub fn anything() -> Self {
        Self::new(vec![Token::Many], Vec::new(), None)
    }

    pub fn is_literal(&self) -> bool {
        self.is_literal
    }

    pub fn has_holes(&self) -> bool {
        !self.variables.is_empty()
    }

    /// How many characters it fixes.
    pub fn specificity(&self) -> usize {
        self.tokens.iter().filter_map(|token| token.char()).count()
    }

    /// The text before the first wildcard.
    pub fn head(&self) -> String {
        self.tokens.iter().map_while(|token| token.char()).collect()
    }

    /// The token, with a hole read as the wildcard that matches whatever it may hold.
    pub fn widened(&self, token: Token) -> Token {
        match token {
            Token::Hole(index) if self.variable(index).is_some_and(|v| v.in_field) => {
                Token::ManyInField
            }
            Token::Hole(_) => Token::Many,
            _ => token,
        }
    }

    /// False only if no string matches both. It compares their fixed beginnings and ends.
    #[inline]
    pub fn may_overlap(&self, other: &Self, budget: &Budget) -> bool {
        if self.services & other.services == 0 {
            return false;
        }
        if self.is_literal && other.is_literal {
            return self.digest == other.digest;
        }
        let (ours, theirs) = (self.tokens.iter(), other.tokens.iter());
        !self.clashes(other, ours.clone().zip(theirs.clone()), budget)
            && !self.clashes(other, ours.rev().zip(theirs.rev()), budget)
    }

    /// Whether the rows differ in a character while they are still in step.
    fn clashes<'a>(
        &self,
        other: &Self,
        pairs: impl Iterator<Item = (&'a Token, &'a Token)>,
        budget: &Budget,
    ) -> bool {
        let mut compared = 0;
        let mut in_step = pairs.map_while(|pair| match pair {
            (Token::Char(ours), Token::Char(theirs)) => Some(ours != theirs),
            (Token::Hole(ours), Token::Hole(theirs)) => {
                let (ours, theirs) = (self.variable(*ours)?, other.variable(*theirs)?);
                (ours.covers(theirs) || theirs.covers(ours)).then_some(false)
            }
            _ => None,
        });
        let differs = in_step.any(|differs| {
            compared += 1;
            differs
        });
        !budget.spend(1 + compared / 4) || differs
    }

    /// True only if this matches every string that `other` does, whatever their variables hold.
    /// It is exact when `other` is a literal and this has no holes.
    #[inline]
    pub fn covers(&self, other: &Self, budget: &Budget) -> bool {
        if self.is_literal || self.loose.is_some() {
            self == other
        } else {
            self.services & other.services != 0 && self.aligns_with(other, budget)
        }
    }

    /// The usual glob match, run over the other's tokens as if they were text.
    fn aligns_with(&self, other: &Self, budget: &Budget) -> bool {
        let pairs = self.tokens.iter().zip(&other.tokens);
        let shared = pairs
            .take_while(|pair| matches!(pair, (Token::Char(a), Token::Char(b)) if a == b))
            .count();
        budget.spend(shared / 4);
        let (mut at, mut other_at) = (shared, shared);
        let (mut last_star, mut last_free_star) = (None, None);
        while budget.spend(1) {
            match (self.tokens.get(at), other.tokens.get(other_at)) {
                (None, None) => return true,
                (Some(Token::Many), _) if at + 1 == self.tokens.len() => return true,
                (Some(&star @ (Token::Many | Token::ManyInField)), _) => {
                    at += 1;
                    last_star = Some((star, at, other_at));
                    if star == Token::Many {
                        last_free_star = last_star;
                    }
                }
                (Some(&ours), Some(&theirs)) if self.takes(ours, other, theirs) => {
                    at += 1;
                    other_at += 1;
                }
                _ => {
                    // A star that stops at a colon leaves it to the last one that does not.
                    let can_grow = |&(star, _, taken): &(Token, usize, usize)| {
                        let next = other.tokens.get(taken);
                        next.is_some_and(|next| self.takes(star, other, *next))
                    };
                    let grown = last_star.filter(can_grow);
                    let Some((star, after, taken)) = grown.or(last_free_star.filter(can_grow))
                    else {
                        return false;
                    };
                    (at, other_at) = (after, taken + 1);
                    last_star = Some((star, at, other_at));
                    if star == Token::Many {
                        last_free_star = last_star;
                    }
                }
            }
        }
        false
    }

    /// Whether our token matches all that their token can stand for.
    #[inline]
    fn takes(&self, ours: Token, other: &Self, theirs: Token) -> bool {
        use Token::*;
        match (ours, theirs) {
            (_, Char(c)) => ours.accepts(c),
            (Many, _) | (One, AnyCase(_) | One | OneInField) => true,
            (ManyInField | OneInField, AnyCase(_) | OneInField) => true,
            (ManyInField, _) => other.widened(theirs) == ManyInField,
            (AnyCase(ours), AnyCase(theirs)) => ours == theirs,
            (Hole(ours), Hole(theirs)) => {
                let both = self.variable(ours).zip(other.variable(theirs));
                both.is_some_and(|(ours, theirs)| ours.covers(theirs))
            }
            _ => false,
        }
    }

    pub fn variable(&self, index: u32) -> Option<&Variable> {
        self.variables.get(index as usize)
    }
}

impl Variable {
    fn covers(&self, other: &Self) -> bool {
        self.key == other.key
            && (other.default.is_none() || self.default == other.default)
            && (self.any_case || !other.any_case)
    }
}

impl Token {
    /// A letter in either case; any other character as it is.
    pub fn any_case(c: char) -> Self {
        match capital(lower(c)) {
            Some(_) => Self::AnyCase(lower(c)),
            None => Self::Char(c),
        }
    }

    pub fn char(self) -> Option<char> {
        match self {
            Self::Char(c) => Some(c),
            _ => None,
        }
    }

    /// The same wildcard, but matching no colon.
    pub fn in_field(self) -> Self {
        match self {
            Self::One => Self::OneInField,
            Self::Many => Self::ManyInField,
            other => other,
        }
    }

    pub fn is_star(self) -> bool {
        matches!(self, Self::Many | Self::ManyInField)
    }

    #[inline]
    pub fn accepts(self, c: char) -> bool {
        match self {
            Self::Char(wanted) => wanted == c,
            Self::AnyCase(wanted) => wanted == lower(c),
            Self::One | Self::Many => true,
            Self::OneInField | Self::ManyInField => c != ':',
            Self::Hole(_) => false,
        }
    }
}

/// A token for each character. ASCII is the usual case, and needs no decoding.
pub fn tokens_of(text: &str, token: impl Fn(char) -> Token) -> Vec<Token> {
    if text.is_ascii() {
        text.bytes().map(|byte| token(byte.into())).collect()
    } else {
        text.chars().map(token).collect()
    }
}

/// The lower case of a letter that pairs one to one with its capital; anything else as it is.
pub fn lower(c: char) -> char {
    if c.is_ascii() {
        return c.to_ascii_lowercase();
    }
    let small = c.to_lowercase().next();
    small
        .filter(|small| capital(*small) == Some(c))
        .unwrap_or(c)
}

pub fn capital(small: char) -> Option<char> {
    let capital = small.to_uppercase().next()?;
    (capital != small && capital.to_lowercase().eq([small])).then_some(capital)
}

pub fn lowered(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().map(lower).collect()
    }
}

const EMPTY_HASH: u64 = 0xcbf2_9ce4_8422_2325;

/// FNV-1a, which is the same in every run, so that step counts are too.
fn hash_with(hash: u64, c: Option<char>) -> u64 {
    (hash ^ c.map_or(0, u64::from)).wrapping_mul(0x100_0000_01b3)
}

/// Spreads a hash over the high bits.
fn digest(hash: u64) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
