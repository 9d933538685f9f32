//! Regular expressions: the part of Rust's syntax that Go's RE2 also compiles.

use anyhow::anyhow;
use regex_syntax::ast::{
    AssertionKind, Ast, ClassSet, ClassSetItem, ClassUnicode, ClassUnicodeKind, Flag, Flags,
    FlagsItemKind, GroupKind, HexLiteralKind, Literal, LiteralKind, Repetition, RepetitionKind,
    RepetitionRange, Span, parse::ParserBuilder,
};

use crate::exceptions::quoted;

const DEEPEST: u32 = 32;
/// RE2's limit on a count, and on the product of nested counts.
const MOST_REPEATS: u64 = 1000;
/// Go folds the case of a range one character at a time.
const LAST_IN_A_RANGE: char = '\u{7ff}';
const UNICODE_CLASSES: [&str; 10] = ["C", "L", "Ll", "Lu", "M", "N", "Nd", "P", "S", "Z"];

/// How many characters and classes the pattern holds once its counts are written out.
pub fn size(pattern: &str) -> anyhow::Result<u64> {
    let parsed = ParserBuilder::new()
        .nest_limit(DEEPEST)
        .build()
        .parse(pattern);
    let tree = parsed.map_err(|error| {
        if pattern.starts_with('*') {
            anyhow!("it is not a glob, so write .* for *")
        } else {
            anyhow!("{}", error.kind())
        }
    })?;
    PatternChecker(pattern).size(&tree, 1).map_err(|span| {
        let part = pattern.get(span.start.offset..span.end.offset);
        anyhow!(
            "{} is outside RE2's syntax or limits",
            quoted(part.unwrap_or(pattern))
        )
    })
}

/// Walks a parsed pattern. An error is the span of the part that RE2 may not accept.
struct PatternChecker<'a>(&'a str);

impl PatternChecker<'_> {
    fn size(&self, tree: &Ast, repeats: u64) -> Result<u64, Span> {
        let sum = |parts: &[Ast]| parts.iter().map(|part| self.size(part, repeats)).sum();
        let is_known = match tree {
            Ast::Concat(concat) => return sum(&concat.asts),
            Ast::Alternation(choice) => return sum(&choice.asts),
            Ast::Repetition(repetition) => {
                let count = self.count(repetition).map(|count| count.max(1) * repeats);
                let count = count.filter(|count| *count <= MOST_REPEATS);
                return self.size(&repetition.ast, count.ok_or(repetition.span)?);
            }
            Ast::Group(group) if is_plain_group(&group.kind) => {
                return Ok(repeats + self.size(&group.ast, repeats)?);
            }
            Ast::Group(_) => false,
            Ast::Empty(_) | Ast::Dot(_) | Ast::ClassPerl(_) => true,
            Ast::Flags(set) => are_known(&set.flags),
            Ast::Literal(literal) => is_plain(literal),
            Ast::ClassUnicode(class) => is_general_category(class),
            Ast::ClassBracketed(class) => {
                matches!(&class.kind, ClassSet::Item(item) if self.is_plain_set(item))
            }
            Ast::Assertion(assertion) => matches!(
                assertion.kind,
                AssertionKind::StartLine
                    | AssertionKind::EndLine
                    | AssertionKind::StartText
                    | AssertionKind::EndText
                    | AssertionKind::WordBoundary
                    | AssertionKind::NotWordBoundary
            ),
        };
        if is_known {
            Ok(repeats)
        } else {
            Err(*tree.span())
        }
    }

    fn count(&self, repetition: &Repetition) -> Option<u64> {
        // Go reads a count with spaces or leading zeros as plain text, so the two would disagree.
        let written = self.text(&repetition.op.span);
        let mut numbers = written.split(['{', ',', '}']);
        let is_odd = written.contains(char::is_whitespace)
            || numbers.any(|number| number.len() > 1 && number.starts_with('0'));
        if is_odd || matches!(*repetition.ast, Ast::Repetition(_)) {
            return None;
        }
        Some(match repetition.op.kind {
            RepetitionKind::Range(
                RepetitionRange::Exactly(count)
                | RepetitionRange::AtLeast(count)
                | RepetitionRange::Bounded(_, count),
            ) => count.into(),
            _ => 1,
        })
    }

    fn is_plain_set(&self, set: &ClassSetItem) -> bool {
        let items = match set {
            ClassSetItem::Union(union) => union.items.as_slice(),
            only => std::slice::from_ref(only),
        };
        // Rust reads `[--a]` and `[]-a]` as three characters, and Go as ranges.
        let starts_a_range = |first: &ClassSetItem| {
            let rest = self.0.get(first.span().start.offset..).unwrap_or_default();
            rest.starts_with("--") || rest.starts_with("]-")
        };
        let is_plain_item = |item: &ClassSetItem| match item {
            ClassSetItem::Literal(literal) => is_plain(literal),
            ClassSetItem::Range(range) => {
                let ends = [&range.start, &range.end];
                let is_bracket = |end: &&Literal| self.text(&end.span) == "[";
                ends.iter().all(|end| is_plain(end) && !is_bracket(end))
                    && range.end.c <= LAST_IN_A_RANGE
            }
            ClassSetItem::Ascii(_) | ClassSetItem::Perl(_) => true,
            ClassSetItem::Unicode(class) => is_general_category(class),
            _ => false,
        };
        !items.first().is_some_and(starts_a_range) && items.iter().all(is_plain_item)
    }

    fn text(&self, span: &Span) -> &str {
        let text = self.0.get(span.start.offset..span.end.offset);
        text.unwrap_or_default()
    }
}

fn is_plain(literal: &Literal) -> bool {
    match &literal.kind {
        LiteralKind::Verbatim | LiteralKind::Meta | LiteralKind::Special(_) => true,
        LiteralKind::Superfluous => literal.c.is_ascii_punctuation() || literal.c == ' ',
        LiteralKind::HexFixed(kind) | LiteralKind::HexBrace(kind) => *kind == HexLiteralKind::X,
        LiteralKind::Octal => false,
    }
}

fn is_plain_group(kind: &GroupKind) -> bool {
    match kind {
        GroupKind::CaptureIndex(_) => true,
        GroupKind::NonCapturing(flags) => are_known(flags),
        GroupKind::CaptureName { name, .. } => {
            (name.name.chars()).all(|c| c.is_ascii_alphanumeric() || c == '_')
        }
    }
}

fn are_known(flags: &Flags) -> bool {
    flags.items.iter().all(|item| {
        !matches!(
            item.kind,
            FlagsItemKind::Flag(Flag::Unicode | Flag::CRLF | Flag::IgnoreWhitespace)
        )
    })
}

fn is_general_category(class: &ClassUnicode) -> bool {
    match &class.kind {
        ClassUnicodeKind::OneLetter(letter) => UNICODE_CLASSES.contains(&&*letter.to_string()),
        ClassUnicodeKind::Named(name) => UNICODE_CLASSES.contains(&name.as_str()),
        ClassUnicodeKind::NamedValue { .. } => false,
    }
}
