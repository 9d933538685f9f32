//! The manual's pages, split into prose and fenced blocks.

use std::{fs, path::Path};

use crate::support::repository;

pub struct Page {
    /// From the top of the repository.
    pub name: String,
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub line: usize,
    pub language: String,
    /// The name under which the page's commands find it.
    pub title: Option<String>,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let entries = walkdir::WalkDir::new(repository(""))
            .max_depth(2)
            .into_iter();
        let paths = entries.map(|entry| entry.unwrap().into_path());
        paths
            .filter(|path| path.extension().is_some_and(|it| it == "md"))
            .map(|path| Self::read(&path))
            .collect()
    }

    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let (mut prose, mut blocks) = (String::new(), Vec::new());
        let mut lines = text.lines().zip(1..);
        while let Some((text, line)) = lines.next() {
            let Some((indent, fence)) = text.split_once("```") else {
                prose += &format!("{text}\n");
                continue;
            };
            let body = lines.by_ref().take_while(|(text, _)| text.trim() != "```");
            let body = body.map(|(text, _)| text.strip_prefix(indent).unwrap_or(text));
            blocks.push(Block {
                line,
                language: fence.split(' ').next().unwrap().to_owned(),
                title: fence.split('"').nth(1).map(str::to_owned),
                text: body.flat_map(|text| [text, "\n"]).collect(),
            });
        }
        let name = path.strip_prefix(repository("")).unwrap();
        Self {
            name: name.display().to_string(),
            prose,
            blocks,
        }
    }

    pub fn blocks_in(&self, languages: &[&str]) -> Vec<&Block> {
        let wanted = |block: &&Block| languages.contains(&block.language.as_str());
        self.blocks.iter().filter(wanted).collect()
    }

    pub fn has_heading(&self, anchor: &str) -> bool {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let mut anchors = headings.map(|heading| {
            let words = heading.trim_start_matches(['#', ' ']).replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        });
        anchors.any(|own| own.to_lowercase() == anchor)
    }
}

impl Block {
    /// Each `$` command, with the lines shown below it.
    pub fn session(&self) -> Vec<(String, Vec<&str>)> {
        let mut session: Vec<(String, Vec<&str>)> = Vec::new();
        for line in self.text.lines() {
            match (line.strip_prefix("$ "), session.last_mut()) {
                (Some(command), _) => session.push((command.to_owned(), Vec::new())),
                (None, Some((command, _))) if command.ends_with('\\') => {
                    *command += &format!("\n{line}");
                }
                (None, Some((_, output))) => output.push(line),
                (None, None) => {}
            }
        }
        session
    }
}

/// Whether the lines appear in order, with `...` standing for any text.
pub fn shows(output: &str, expected: &[&str]) -> bool {
    let pieces = expected.iter().flat_map(|line| line.split("..."));
    let mut rest = Some(output);
    for piece in pieces.map(str::trim).filter(|piece| !piece.is_empty()) {
        rest = rest.and_then(|rest| Some(rest.split_once(piece)?.1));
    }
    rest.is_some()
}
