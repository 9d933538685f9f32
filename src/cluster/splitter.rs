//! Cuts the objects out of JSON that arrives in pieces.
//!
//! serde_json reads only from memory or from a blocking reader, so it cannot do this for a
//! response. Nothing is validated here: each object, and the envelope, is parsed afterwards.

pub struct Splitter {
    /// The brackets that are open round each object that is wanted.
    parents: &'static [u8],
    /// The brackets that are open in the envelope.
    open: Vec<u8>,
    /// How many brackets are open in the current object; 0 between objects.
    depth: usize,
    strings: StringState,
    object: Vec<u8>,
    envelope: Vec<u8>,
}

impl Splitter {
    /// For a list, whose items are in an array in one object.
    pub fn for_list() -> Self {
        Self::within(b"{[")
    }

    /// For a watch, whose events follow each other.
    pub fn for_watch() -> Self {
        Self::within(b"")
    }

    fn within(parents: &'static [u8]) -> Self {
        Self {
            parents,
            open: Vec::new(),
            depth: 0,
            strings: StringState::default(),
            object: Vec::new(),
            envelope: Vec::new(),
        }
    }

    /// Reads up to the end of the next object. Returns how many bytes that took, and the object
    /// if it is now whole.
    pub fn feed(&mut self, piece: &[u8]) -> (usize, Option<Vec<u8>>) {
        let mut start = 0;
        let mut end = 0;
        for &byte in piece {
            end += 1;
            let is_syntax = self.strings.is_syntax(byte);
            if self.depth == 0 {
                start = end - 1;
                self.between_objects(byte, is_syntax);
            } else if is_syntax && matches!(byte, b'{' | b'[') {
                self.depth += 1;
            } else if is_syntax && matches!(byte, b'}' | b']') {
                self.depth -= 1;
                if self.depth == 0 {
                    self.object
                        .extend(piece.get(start..end).unwrap_or_default());
                    return (end, Some(std::mem::take(&mut self.object)));
                }
            }
        }
        if self.depth > 0 {
            self.object.extend(piece.get(start..).unwrap_or_default());
        }
        (end, None)
    }

    fn between_objects(&mut self, byte: u8, is_syntax: bool) {
        if is_syntax && byte == b'{' && self.open == self.parents {
            self.depth = 1;
            self.envelope.push(b'0');
            return;
        }
        match byte {
            b'{' | b'[' if is_syntax => self.open.push(byte),
            b'}' | b']' if is_syntax => drop(self.open.pop()),
            _ => {}
        }
        self.envelope.push(byte);
    }

    /// How much of an unfinished object is held.
    pub fn buffered_bytes(&self) -> usize {
        self.object.len()
    }

    /// What was read round the objects, with a `0` in the place of each.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

#[derive(Default)]
enum StringState {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
}

impl StringState {
    /// Takes the next byte, and says whether it lies outside every string.
    fn is_syntax(&mut self, byte: u8) -> bool {
        match (&*self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => *self = Self::Inside,
            (Self::Outside, _) => return true,
            (Self::Inside, b'"') => *self = Self::Outside,
            (Self::Inside, b'\\') => *self = Self::AfterBackslash,
            (Self::Inside, _) => {}
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn split(splitter: &mut Splitter, text: &str, piece_size: usize) -> Vec<Value> {
        let mut objects = Vec::new();
        for mut piece in text.as_bytes().chunks(piece_size) {
            while !piece.is_empty() {
                let (used, object) = splitter.feed(piece);
                objects.extend(object.map(|json| serde_json::from_slice::<Value>(&json).unwrap()));
                piece = piece.get(used..).unwrap();
            }
        }
        objects
    }

    fn awkward() -> Vec<Value> {
        vec![
            json!({}),
            json!({"}]": "\"}],{\\", "items": [{"a": [[], {}]}], "\\": "\\\\\""}),
            json!({"é": "\u{1f600}\n{"}),
        ]
    }

    #[test]
    fn a_list_gives_the_same_items_wherever_it_is_cut() {
        let metadata = json!({"continue": "[{\"", "shard": {"a": [{}]}});
        let list = json!({"items": awkward(), "metadata": metadata});
        for text in [list.to_string(), format!("{list:#}")] {
            for piece_size in 1..=text.len() {
                let mut splitter = Splitter::for_list();
                assert_eq!(split(&mut splitter, &text, piece_size), awkward());
                assert_eq!(
                    serde_json::from_slice::<Value>(splitter.envelope()).unwrap(),
                    json!({"items": [0, 0, 0], "metadata": metadata})
                );
            }
        }
    }

    #[test]
    fn a_watch_gives_whole_events_and_holds_only_the_unfinished_one() {
        let lines: String = awkward().iter().map(|it| format!("{it}\n")).collect();
        let text = lines + r#"{"type":"#;
        for piece_size in 1..=text.len() {
            let mut splitter = Splitter::for_watch();
            assert_eq!(split(&mut splitter, &text, piece_size), awkward());
            assert_eq!(splitter.buffered_bytes(), 8);
        }
    }
}
