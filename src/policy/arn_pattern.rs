//! An ARN pattern as it is written, field by field.

use std::borrow::Cow;

use super::{
    glob::{COLON, Token},
    pattern::{ARN_COLONS, Dialect, Form, Pattern, TEMPLATES},
};

const FIELDS: [&str; ARN_COLONS] = ["prefix", "partition", "service", "region", "account"];

/// What stands in the account's place in the ARNs of resources that AWS itself owns.
const AWS_ACCOUNTS: [&str; 4] = ["aws", "amazon", "aws-marketplace", "cloudfront"];

/// A value for each template, which shows in which field it can stand.
const TEMPLATE_SAMPLES: [&str; TEMPLATES.len()] = ["name", "name", "111122223333", "us-east-1"];

#[derive(Clone)]
pub struct ArnPattern<'a> {
    /// At most six. There are fewer only if the last ends in a `*` that stands for the rest.
    fields: Vec<Cow<'a, str>>,
    dialect: Dialect,
}

impl<'a> ArnPattern<'a> {
    /// Splits the pattern, and completes a short `Resource` as IAM does.
    pub fn new(pattern: &'a Pattern) -> Self {
        let text = pattern.text.as_str();
        let arn = Self::split(text, pattern.dialect);
        if pattern.form != Form::Like && text.starts_with("arn:") && !text.ends_with('*') {
            arn.completed()
        } else {
            arn
        }
    }

    /// Splits the text as it is. Unlike in an `Arn`, any field may be empty or hold a variable,
    /// whose own colons separate nothing.
    pub fn split(text: &'a str, dialect: Dialect) -> Self {
        let mut fields = Vec::with_capacity(ARN_COLONS + 1);
        let (mut start, mut in_variable, mut previous) = (0, false, b' ');
        for (at, byte) in text.bytes().enumerate() {
            match byte {
                b'{' if previous == b'$' => in_variable = dialect.variables,
                b'}' => in_variable = false,
                b':' if !in_variable => {
                    fields.extend(text.get(start..at).map(Cow::from));
                    start = at + 1;
                    if fields.len() == ARN_COLONS {
                        break;
                    }
                }
                _ => {}
            }
            previous = byte;
        }
        fields.extend(text.get(start..).map(Cow::from));
        Self { fields, dialect }
    }

    pub fn completed(mut self) -> Self {
        self.fields.resize(ARN_COLONS + 1, "*".into());
        self
    }

    pub fn is_short(&self) -> bool {
        self.fields.len() <= ARN_COLONS
    }

    /// Whether it has all six fields, or its last field is a lone `*` that stands for the rest.
    pub fn is_whole_or_open(&self) -> bool {
        !self.is_short() || self.fields.last().is_some_and(|last| last == "*")
    }

    pub fn partition(&self) -> &str {
        self.field(1)
    }

    pub fn service(&self) -> &str {
        self.field(2)
    }

    pub fn region(&self) -> &str {
        self.field(3)
    }

    pub fn account(&self) -> &str {
        self.field(4)
    }

    pub fn name(&self) -> &str {
        self.field(5)
    }

    fn field(&self, index: usize) -> &str {
        self.fields.get(index).map_or("*", |field| field)
    }

    /// The same partition, region and account, for a name of this service and resource type.
    pub fn with_type(&self, service: &'a str, head: &str) -> Self {
        let mut typed = self.clone().completed();
        if let [_, _, own_service, _, _, name] = typed.fields.as_mut_slice() {
            *own_service = service.into();
            *name = format!("{head}{name}").into();
        }
        typed
    }

    /// The first field whose text no ARN has in that place: the place's name, and the text.
    pub fn misplaced(&self) -> Option<(&'static str, &str)> {
        let index = self.first_misplaced()?;
        Some((FIELDS.get(index)?, self.field(index)))
    }

    /// The pattern with a `*` that stands for several fields written out once for each, as in
    /// `arn:aws:logs:*:*:log-group:a` for `arn:aws:logs:*:log-group:a`. It matches nothing new.
    pub fn realigned(&self) -> Option<Self> {
        let mut moved = self.clone();
        // Each turn moves the misplaced field one place on, until it is part of the name.
        while let Some(index) = moved.first_misplaced() {
            let mut before = moved.fields.iter().take(index);
            let place = if moved.field(index).starts_with('*') {
                index
            } else {
                before.rposition(|field| field.ends_with('*'))? + 1
            };
            moved.fields.insert(place, "*".into());
        }
        if moved.fields.len() == self.fields.len() {
            return None;
        }
        if !moved.is_short() {
            let name = moved.fields.split_off(ARN_COLONS).join(":");
            moved.fields.push(name.into());
        }
        Some(moved)
    }

    /// The pattern read in another form.
    pub fn read_as(&self, form: Form) -> Option<Pattern> {
        Pattern::new(&self.fields.join(":"), form, self.dialect).ok()
    }

    /// One of its fields, with a `*` for each wildcard, variable and template.
    pub fn outline<'f>(&self, field: &'f str) -> Cow<'f, str> {
        let is_plain = !field.bytes().any(|byte| matches!(byte, b'?' | b'$' | b'{'));
        let parsed = (!is_plain).then(|| Pattern::new(field, Form::Like, self.dialect).ok());
        parsed.flatten().map_or(field.into(), |parsed| {
            let tokens = parsed.glob.tokens.iter();
            tokens.map(|token| token.char().unwrap_or('*')).collect()
        })
    }

    fn first_misplaced(&self) -> Option<usize> {
        let mut fields = self.fields.iter().take(ARN_COLONS).enumerate();
        fields.position(|(index, field)| {
            let mut field = Cow::from(field.as_ref());
            for (template, sample) in TEMPLATES.into_iter().zip(TEMPLATE_SAMPLES) {
                if self.dialect.templates && field.contains(template) {
                    field = field.replace(template, sample).into();
                }
            }
            !may_stand_at(index, &self.outline(&field))
        })
    }
}

fn may_stand_at(index: usize, outline: &str) -> bool {
    let start = outline.split(['*']).next().unwrap_or_default();
    let is_wild = start.len() < outline.len();
    let may_start = |word: &str| start.starts_with(word) || (is_wild && word.starts_with(start));
    let is_word = || {
        let is_usual = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*');
        outline.chars().all(is_usual)
    };
    match index {
        0 => matches!(outline, "arn" | "*"),
        1 => is_word() && may_start("aws"),
        2 => is_word() && !outline.is_empty(),
        3 => {
            let has_area = start.chars().nth(2).map_or(is_wild, |third| third == '-');
            let is_other = ["eusc-", "aws-", "global"].into_iter().any(may_start);
            outline.is_empty() || (is_word() && (has_area || is_other))
        }
        _ => {
            let is_number = outline.chars().all(|c| c.is_ascii_digit() || c == '*');
            is_number || AWS_ACCOUNTS.contains(&outline)
        }
    }
}

impl Pattern {
    /// Whether it matters if a wildcard before the ARN's name matches a colon. It does not when
    /// every field from there on is a `*`.
    pub(super) fn can_run_on(&self) -> bool {
        let is_arn = match self.form {
            Form::Resource => self.text.starts_with("arn:") || self.text.starts_with('*'),
            Form::Like => self.text.starts_with("arn:"),
            _ => false,
        };
        let tokens = self.glob.tokens.as_slice();
        let is_wild = |token: &Token| matches!(token, Token::One | Token::Many);
        let Some(first) = is_arn.then(|| tokens.iter().position(is_wild)).flatten() else {
            return false;
        };
        let (before, rest) = tokens.split_at(first);
        let mut later_fields = rest.split(|token| *token == COLON);
        before.iter().filter(|token| **token == COLON).count() < ARN_COLONS
            && tokens.contains(&COLON)
            && !later_fields.all(|field| field == [Token::Many])
    }
}
