//! Which paths `--exclude` and `.portreeveignore` leave out.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::{Component, Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Reason;
use crate::inventory::files::{Error, MemoryLimit, find::File};

const IGNORE_FILE: &str = ".portreeveignore";
const MAX_IGNORE_FILE_BYTES: usize = 64 << 10;
/// What a byte of a pattern may take once it is compiled.
const MEMORY_PER_BYTE: usize = 256;

/// For the search of one path.
pub struct Filter<'a> {
    root: &'a Path,
    excluded: &'a Gitignore,
    /// By the folder that holds the file, as the user would write it.
    ignored: HashMap<PathBuf, Gitignore>,
}

/// Each pattern comes with the place to blame for it.
pub fn compile<'a>(
    place: &str,
    patterns: impl Iterator<Item = (String, &'a str)>,
) -> Result<Gitignore, Error> {
    let mut builder = GitignoreBuilder::new(".");
    for (place, pattern) in patterns {
        let added = builder.add_line(None, pattern);
        added.map_err(|cause| Error::new(place, cause))?;
    }
    builder.build().map_err(|cause| Error::new(place, cause))
}

impl<'a> Filter<'a> {
    pub fn new(root: &'a Path, excluded: &'a Gitignore) -> Self {
        Self {
            root,
            excluded,
            ignored: HashMap::new(),
        }
    }

    pub fn read_ignore_file(
        &mut self,
        folder_name: &Path,
        folder: &Path,
        limit: &MemoryLimit,
    ) -> Result<(), Error> {
        let (name, path) = (folder_name.join(IGNORE_FILE), folder.join(IGNORE_FILE));
        let file = match fs::metadata(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            Err(cause) => return Err(Error::new(name.display(), cause)),
            Ok(it) if !it.is_file() => return Err(Error::new(name.display(), "is not a file")),
            Ok(it) => File::new(&name, path, Some(&it)),
        };
        if file.size > MAX_IGNORE_FILE_BYTES as u64 {
            let why = format!(
                "larger than the limit of {} KiB; name folders in place of their files",
                MAX_IGNORE_FILE_BYTES >> 10
            );
            return Err(Error::new(&file.name, why));
        }
        let text = file.text(limit)?;
        let taken = limit.take(text.len() * MEMORY_PER_BYTE);
        taken.map_err(|cause| Error::new(&file.name, cause))?;
        let lines = (1_usize..).zip(text.lines());
        let patterns = lines.map(|(number, line)| (format!("{}:{number}", file.name), line));
        let compiled = compile(&file.name, patterns)?;
        self.ignored.insert(folder_name.to_owned(), compiled);
        Ok(())
    }

    /// No ignore file can undo `--exclude`. Among ignore files the nearest decides, as in Git.
    pub fn leaves_out(&self, name: &Path, is_folder: bool) -> Option<Reason> {
        let parts = name.components();
        let as_written: PathBuf = parts
            .filter(|it| !matches!(it, Component::CurDir | Component::RootDir))
            .collect();
        let below_root = name.strip_prefix(self.root).unwrap_or(name);
        let is_excluded = |path: &Path| {
            let excluded = self.excluded.matched_path_or_any_parents(path, is_folder);
            path != "" && excluded.is_ignore()
        };
        // The folders above a searched one may have any name.
        let is_named = self.excluded.matched(&as_written, is_folder).is_ignore();
        let is_named_file = name == self.root && !is_folder && name.is_relative();
        if is_named && as_written != Path::new("")
            || is_excluded(below_root)
            || is_named_file && is_excluded(&as_written)
        {
            return Some(Reason::Excluded);
        }
        let mut matches = name.ancestors().skip(1).filter_map(|folder| {
            let patterns = self.ignored.get(folder)?;
            Some(patterns.matched(name.strip_prefix(folder).ok()?, is_folder))
        });
        let nearest = matches.find(|it| !it.is_none())?;
        nearest.is_ignore().then_some(Reason::Ignored)
    }
}
