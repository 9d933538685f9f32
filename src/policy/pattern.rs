//! One entry of `Action`, `Resource` or a string condition, read into a glob.

use std::borrow::Cow;

use super::glob::{COLON, Glob, Token, Variable, lower, lowered, tokens_of};
use crate::model::Budget;

/// How an entry's text is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Action,
    /// One glob over the whole string.
    Resource,
    /// Like `Resource`, but a wildcard before the fifth colon matches no colon, unless it ends the
    /// text.
    Fields,
    /// Like `Resource`, but only a `*` that ends a segment matches a colon.
    Segments,
    FieldsAndSegments,
    /// Six globs, one for each field, once variables are replaced.
    Arn,
    Like,
    LikeAnyCase,
    Exact,
    AnyCase,
    Bool,
}

/// Which substitutions a document has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialect {
    /// `${aws:username}`
    pub variables: bool,
    /// `{{namespace}}`
    pub templates: bool,
}

impl Dialect {
    pub const TEMPLATES: Self = Self {
        variables: false,
        templates: true,
    };
}

/// What is known of a variable's key.
#[derive(Clone, Copy, Debug)]
pub enum KeyState<'a> {
    Absent,
    Is(&'a str),
    /// It has some value, so no default applies.
    Present,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub text: String,
    pub form: Form,
    pub dialect: Dialect,
    /// Each variable in it is a `Token::Hole`.
    pub glob: Glob,
}

pub const TEMPLATES: [&str; 4] = ["{{namespace}}", "{{cluster}}", "{{account}}", "{{region}}"];

/// How the templates start that a Namespace fills in.
pub const LABEL: &str = "{{labels.";
pub const ANNOTATION: &str = "{{annotations.";

/// Keeps a `{` in a Namespace's value from starting a template.
pub const ESCAPED_BRACE: &str = "${{}";

/// Keys that AWS itself sets to an account's ID or a region.
pub const ACCOUNT_AND_REGION_KEYS: [&str; 3] = [
    "aws:principalaccount",
    "aws:resourceaccount",
    "aws:requestedregion",
];

/// The colons between an ARN's six fields.
pub const ARN_COLONS: usize = 5;

/// Why an entry cannot be read. Its message follows the quoted entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("has a \"${{\" that is never closed; a plain \"$\" is written \"${{$}}\"")]
    UnclosedVariable,
    #[error("has a malformed variable; write ${{KEY}} or ${{KEY, 'default'}}")]
    MalformedVariable,
    #[error("has an unknown template; these exist, written without spaces: {}, {{{{labels.KEY}}}}, {{{{annotations.KEY}}}}", TEMPLATES.join(", "))]
    UnknownTemplate,
}

impl Pattern {
    pub fn new(text: &str, form: Form, dialect: Dialect) -> Result<Self, PatternError> {
        if !text.contains('{') {
            return Ok(Self {
                dialect,
                ..Self::plain(text, form)
            });
        }
        let (tokens, variables) = tokenize(text, form, dialect)?;
        Ok(Self {
            text: text.to_owned(),
            form,
            dialect,
            glob: build_glob(tokens, variables, form),
        })
    }

    /// A pattern without variables or templates. Any text is a valid one.
    pub fn plain(text: &str, form: Form) -> Self {
        let mut tokens = tokens_of(text, |c| form.token(c));
        form.keep_from_colons(&mut tokens);
        Self {
            text: text.to_owned(),
            form,
            dialect: Dialect::default(),
            glob: build_glob(tokens, Vec::new(), form),
        }
    }

    /// The glob with the known variables replaced. It is `None`, and matches nothing, if a variable
    /// has no value.
    #[inline]
    pub fn resolve<'k>(
        &self,
        known: impl Fn(&str) -> KeyState<'k>,
        budget: &Budget,
    ) -> Option<Cow<'_, Glob>> {
        let unknown = |variable: &Variable| match known(&variable.key) {
            KeyState::Unknown => true,
            KeyState::Present => variable.default.is_none(),
            KeyState::Absent | KeyState::Is(_) => false,
        };
        if self.glob.variables.iter().all(unknown) {
            return Some(Cow::Borrowed(&self.glob));
        }
        self.substituted(&known, budget).map(Cow::Owned)
    }

    fn substituted<'k>(
        &self,
        known: &dyn Fn(&str) -> KeyState<'k>,
        budget: &Budget,
    ) -> Option<Glob> {
        if !budget.spend(40 + 8 * self.text.len()) {
            return None;
        }
        let (written, variables) = tokenize(&self.text, self.form, self.dialect).ok()?;
        let (mut tokens, mut open, mut variables) = (Vec::new(), Vec::new(), variables.into_iter());
        for token in written {
            let Token::Hole(_) = token else {
                tokens.push(token);
                continue;
            };
            let mut variable = variables.next()?;
            let value = match known(&variable.key) {
                KeyState::Is(value) => value,
                KeyState::Absent => variable.default.as_deref()?,
                state @ (KeyState::Present | KeyState::Unknown) => {
                    if matches!(state, KeyState::Present) {
                        variable.default = None;
                    }
                    tokens.push(hole(&mut open, variable));
                    continue;
                }
            };
            // A long value may be put in many times, and each copy is kept while it is matched.
            if !budget.spend(64 * value.len()) {
                return None;
            }
            tokens.extend(value.chars().map(|c| self.form.literal(c)));
        }
        Some(build_glob(tokens, open, self.form))
    }

    /// Whether a pattern without variables matches the text.
    pub fn matches(&self, text: &str, budget: &Budget) -> bool {
        let text = match self.form {
            Form::Action => Glob::literal(&lowered(text)),
            _ => Glob::literal(text),
        };
        self.glob.covers(&text, budget)
    }

    /// Whether it matches the text only because a wildcard runs on from one field of its ARN into
    /// the next.
    pub fn runs_on_to(&self, text: &str, budget: &Budget) -> bool {
        let in_fields = || Self::new(&self.text, Form::Fields, self.dialect);
        self.can_run_on()
            && !self.glob.has_holes()
            && self.matches(text, budget)
            && in_fields().is_ok_and(|pattern| !pattern.matches(text, budget))
    }

    /// Whether it was written with fewer than an ARN's six fields.
    pub fn is_short(&self) -> bool {
        let written = tokenize(&self.text, self.form, self.dialect);
        written.is_ok_and(|(tokens, _)| colons(&tokens) < ARN_COLONS)
    }
}

impl Form {
    fn token(self, c: char) -> Token {
        match (self, c) {
            (Self::Exact | Self::AnyCase | Self::Bool, _) => self.literal(c),
            (_, '*') => Token::Many,
            (_, '?') => Token::One,
            _ => self.literal(c),
        }
    }

    fn ignores_case(self) -> bool {
        matches!(self, Self::AnyCase | Self::LikeAnyCase)
    }

    fn literal(self, c: char) -> Token {
        match self {
            Self::Action => Token::Char(lower(c)),
            Self::AnyCase | Self::LikeAnyCase => Token::any_case(c),
            _ => Token::Char(c),
        }
    }

    /// Marks the wildcards that match no colon in this form. It goes by the colons that are
    /// written, so a variable's value moves no wildcard into another field.
    fn keep_from_colons(self, tokens: &mut [Token]) {
        let by_field = matches!(self, Self::Fields | Self::FieldsAndSegments);
        let by_segment = matches!(self, Self::Segments | Self::FieldsAndSegments);
        if !by_field && !by_segment {
            return;
        }
        let last = colons(tokens);
        for (index, segment) in tokens.split_mut(|token| *token == COLON).enumerate() {
            let is_early = by_field && index < ARN_COLONS;
            let last_runs_on = segment.last() == Some(&Token::Many) && (!is_early || index == last);
            if is_early || by_segment {
                let count = segment.len() - usize::from(last_runs_on);
                for token in segment.iter_mut().take(count) {
                    *token = token.in_field();
                }
            }
        }
    }
}

fn tokenize(
    text: &str,
    form: Form,
    dialect: Dialect,
) -> Result<(Vec<Token>, Vec<Variable>), PatternError> {
    let (mut tokens, mut variables) = (Vec::with_capacity(text.len()), Vec::new());
    let substitutes = form != Form::Action;
    let any_case = form.ignores_case();
    let mut chars = text.chars();
    loop {
        let rest = chars.as_str();
        match chars.next() {
            None => {
                form.keep_from_colons(&mut tokens);
                return Ok((tokens, variables));
            }
            Some('$') if substitutes && dialect.variables && rest.starts_with("${") => {
                let (inside, after) = (rest.get(2..).and_then(|rest| rest.split_once('}')))
                    .ok_or(PatternError::UnclosedVariable)?;
                match inside {
                    "*" | "?" | "$" => tokens.extend(inside.chars().map(Token::Char)),
                    "{" if dialect.templates => tokens.push(Token::Char('{')),
                    _ => tokens.push(hole(&mut variables, variable(inside, form)?)),
                }
                chars = after.chars();
            }
            Some('{') if substitutes && dialect.templates && rest.starts_with("{{") => {
                let (name, after) = template(rest)?;
                let variable = Variable {
                    key: name.to_ascii_uppercase(),
                    name: name.to_owned(),
                    default: None,
                    any_case,
                    is_template: true,
                    in_field: true,
                };
                tokens.push(hole(&mut variables, variable));
                chars = after.chars();
            }
            Some(c) => tokens.push(form.token(c)),
        }
    }
}

/// The template that the text starts with, and what follows it.
pub fn template(text: &str) -> Result<(&str, &str), PatternError> {
    let (name, after) = (text
        .find("}}")
        .and_then(|end| text.split_at_checked(end + 2)))
    .ok_or(PatternError::UnknownTemplate)?;
    let is_key = |key: &str| {
        let fits = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        !key.is_empty() && key.chars().all(fits)
    };
    if TEMPLATES.contains(&name) || namespace_key(name).is_some_and(is_key) {
        Ok((name, after))
    } else {
        Err(PatternError::UnknownTemplate)
    }
}

/// The key of the label or the annotation that a template names.
pub fn namespace_key(template: &str) -> Option<&str> {
    let key = (template.strip_prefix(LABEL)).or_else(|| template.strip_prefix(ANNOTATION));
    key?.strip_suffix("}}")
}

/// Reads `KEY` or `KEY, 'default'`.
fn variable(inside: &str, form: Form) -> Result<Variable, PatternError> {
    let (name, default) = match inside.split_once(',') {
        None => (inside.trim(), None),
        Some((name, quoted)) => {
            let default = quoted.trim().strip_prefix('\'');
            let default = default.and_then(|rest| rest.strip_suffix('\''));
            (
                name.trim(),
                Some(default.ok_or(PatternError::MalformedVariable)?),
            )
        }
    };
    if name.is_empty() || name.contains(['$', '\'', '*', '?']) || inside.contains('{') {
        return Err(PatternError::MalformedVariable);
    }
    let key = lowered(name);
    Ok(Variable {
        name: name.to_owned(),
        default: default.map(str::to_owned),
        any_case: form.ignores_case(),
        is_template: false,
        in_field: form == Form::Fields
            && default.is_none()
            && ACCOUNT_AND_REGION_KEYS.contains(&key.as_str()),
        key,
    })
}

fn hole(variables: &mut Vec<Variable>, variable: Variable) -> Token {
    let index = u32::try_from(variables.len()).unwrap_or(u32::MAX);
    variables.push(variable);
    Token::Hole(index)
}

fn colons(tokens: &[Token]) -> usize {
    let is_colon = |token: &&Token| matches!(**token, COLON);
    tokens.iter().filter(is_colon).count()
}

/// Completes a short ARN, and keeps an ARN operator's wildcards inside their fields.
fn build_glob(mut tokens: Vec<Token>, variables: Vec<Variable>, form: Form) -> Glob {
    if !matches!(form, Form::Resource | Form::Arn) {
        return Glob::new(tokens, variables, None);
    }
    let missing = ARN_COLONS.saturating_sub(colons(&tokens));
    let may_hold_colons = |token: &Token| match token {
        Token::Hole(index) => variables
            .get(*index as usize)
            .is_none_or(|v| !v.is_template),
        _ => false,
    };
    let mut early_fields = tokens.split(|token| *token == COLON).take(ARN_COLONS);
    let fields_matter = form == Form::Arn || missing > 0;
    if fields_matter && early_fields.any(|field| field.iter().any(may_hold_colons)) {
        if missing > 0 {
            tokens.push(Token::Many);
        }
        return Glob::new(tokens, variables, Some(form));
    }
    let is_arn = tokens.starts_with(&['a', 'r', 'n', ':'].map(Token::Char));
    if form == Form::Arn || (is_arn && tokens.last() != Some(&Token::Many)) {
        tokens.extend([COLON, Token::Many].repeat(missing));
    }
    if form == Form::Arn {
        let early_fields = tokens.split_mut(|token| *token == COLON).take(ARN_COLONS);
        for token in early_fields.flatten() {
            *token = token.in_field();
        }
    }
    Glob::new(tokens, variables, None)
}
