//! Finds a field's line. Decisions see plain values, so a file is read a second time, for its
//! outline, only when something in it has to be pointed at.

use std::sync::OnceLock;

use serde_saphyr::granit_parser::{Event, Parser};

use crate::finding::Step;

#[derive(Debug)]
pub struct Source {
    pub name: String,
    text: String,
    outline: OnceLock<Node>,
}

#[derive(Debug, Default)]
struct Node {
    line: usize,
    /// Sorted by step.
    children: Vec<(Step, Node)>,
}

/// What the outline needs of a parser's event. An alias is a `Leaf`: what it brings in is
/// pointed at where it is used.
enum Token {
    Leaf(String),
    Mapping,
    Sequence,
}

/// Each token with its line; `None` where a mapping or a sequence ends.
type Tokens<'a> = dyn Iterator<Item = Option<(Token, usize)>> + 'a;

impl Source {
    pub fn new(name: String, text: String) -> Self {
        Self {
            name,
            text,
            outline: OnceLock::new(),
        }
    }

    /// The first step counts the file's documents that are mappings or sequences.
    pub fn line<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> usize {
        let mut node = self.outline.get_or_init(|| outline(&self.text));
        for step in steps {
            match node.child(step) {
                Some(child) => node = child,
                None => break,
            }
        }
        node.line
    }
}

/// The text has parsed once already, so it is well formed and not deep.
fn outline(text: &str) -> Node {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let mut tokens = events.filter_map(|(event, span)| {
        let token = match event {
            Event::Scalar { value, .. } => Token::Leaf(value.into_owned()),
            Event::Alias { .. } => Token::Leaf(String::new()),
            Event::MappingStart { .. } => Token::Mapping,
            Event::SequenceStart { .. } => Token::Sequence,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => return Some(None),
            _ => return None,
        };
        Some(Some((token, span.start.line())))
    });
    let mut children = Vec::new();
    while let Some((token, line)) = tokens.next().flatten() {
        if !matches!(token, Token::Leaf(_)) {
            let document = Node::read(&token, line, &mut tokens);
            children.push((Step::Index(children.len()), document));
        }
    }
    Node { line: 1, children }
}

impl Node {
    fn read(token: &Token, line: usize, tokens: &mut Tokens) -> Self {
        let mut children = Vec::new();
        while !matches!(token, Token::Leaf(_))
            && let Some((first, line)) = tokens.next().flatten()
        {
            let item = Self::read(&first, line, tokens);
            if matches!(token, Token::Sequence) {
                children.push((Step::Index(children.len()), item));
            } else if let Some((value, _)) = tokens.next().flatten() {
                let field = Self::read(&value, line, tokens);
                if let Token::Leaf(key) = first {
                    children.push((Step::Key(key.into()), field));
                }
            }
        }
        children.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        children.shrink_to_fit();
        Self { line, children }
    }

    fn child(&self, step: &Step) -> Option<&Self> {
        let found = self.children.binary_search_by(|(own, _)| own.cmp(step));
        self.children.get(found.ok()?).map(|(_, child)| child)
    }
}
