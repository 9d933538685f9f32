//! Finds the files that a path stands for, and reads their text.

use std::{
    collections::{HashSet, VecDeque},
    ffi::OsStr,
    fs::{self, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::{Error, MemoryLimit};

pub const MAX_FILE_BYTES: usize = 256 << 20;
/// Files and folders of any kind below one path.
const MAX_ENTRIES: usize = 500_000;
const STANDARD_INPUT: &str = "-";

pub struct File {
    /// The path as the user would write it.
    pub name: String,
    /// The same without links to folders, of which the kernel follows only so many in one path.
    path: PathBuf,
    /// The device and inode. Standard input and a missing file have none.
    pub identity: Option<(u64, u64)>,
    size: u64,
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl File {
    /// A path that the user named is read whatever it is called, and may be a pipe.
    pub fn named(path: &Path) -> Self {
        let metadata = (path != STANDARD_INPUT).then(|| fs::metadata(path).ok());
        Self::new(path, path.to_owned(), metadata.flatten().as_ref())
    }

    fn new(name: &Path, path: PathBuf, metadata: Option<&Metadata>) -> Self {
        Self {
            name: name.display().to_string(),
            path,
            identity: metadata.map(identity),
            size: metadata.map_or(0, Metadata::len),
        }
    }

    /// The text stays counted against the limit until the caller gives it back.
    pub fn text(&self, limit: &MemoryLimit) -> Result<String, Error> {
        let size = usize::try_from(self.size).unwrap_or(usize::MAX);
        let text = if self.path == Path::new(STANDARD_INPUT) {
            decode(io::stdin().lock(), size, limit)
        } else if size > MAX_FILE_BYTES {
            Err(too_large())
        } else {
            fs::File::open(&self.path).and_then(|file| decode(file, size, limit))
        };
        text.map_err(|cause| Error::new(&self.name, cause))
    }
}

pub fn decode(bytes: impl Read, expected: usize, limit: &MemoryLimit) -> io::Result<String> {
    let mut decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    // A pipe has no size, so the buffer grows in steps that are each counted.
    let (mut text, mut step) = (Vec::new(), expected + 1);
    loop {
        limit.take(step).map_err(io::Error::other)?;
        text.try_reserve_exact(step)?;
        let read = decoded.by_ref().take(step as u64).read_to_end(&mut text)?;
        limit.give_back(step - read);
        if text.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        if read < step {
            break;
        }
        step = text.len().clamp(4 << 10, 8 << 20);
    }
    String::from_utf8(text).map_err(|error| {
        let valid = error
            .as_bytes()
            .iter()
            .take(error.utf8_error().valid_up_to());
        let line = 1 + valid.filter(|byte| **byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

fn too_large() -> io::Error {
    io::Error::other(format!(
        "larger than the limit of {} MiB; split the file",
        MAX_FILE_BYTES >> 20
    ))
}

/// The file itself, or the manifests below a folder. A folder is searched once, however many
/// links lead to it.
pub fn find(path: &Path, limit: &MemoryLimit) -> Vec<Result<File, Error>> {
    if path == STANDARD_INPUT || !path.is_dir() {
        return vec![Ok(File::named(path))];
    }
    let mut search = Search::default();
    search.folders.push_back((path.to_owned(), path.to_owned()));
    while let Some((name, folder)) = search.folders.pop_front() {
        if let Err(cause) = search.walk(&name, &folder, limit) {
            return vec![Err(Error::new(path.display(), cause))];
        }
    }
    search.found
}

#[derive(Default)]
struct Search {
    found: Vec<Result<File, Error>>,
    /// Those that links lead to: each as the user would write it, and its real path.
    folders: VecDeque<(PathBuf, PathBuf)>,
    searched: HashSet<(u64, u64)>,
    entries: usize,
}

impl Search {
    /// Fails only at a limit.
    fn walk(&mut self, name: &Path, folder: &Path, limit: &MemoryLimit) -> io::Result<()> {
        let name_of = |path: &Path| name.join(path.strip_prefix(folder).unwrap_or(path));
        let mut walk = WalkDir::new(folder)
            .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name()));
        while let Some(entry) = walk.next() {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "holds more than the limit of {MAX_ENTRIES} files and folders; name those with manifests"
                )));
            }
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let place = name_of(error.path().unwrap_or(folder));
                    let cause = error
                        .io_error()
                        .map_or(error.to_string(), io::Error::to_string);
                    self.found.push(Err(Error::new(place.display(), cause)));
                    continue;
                }
            };
            let (path, kind) = (entry.path(), entry.file_type());
            if !kind.is_dir() && !kind.is_symlink() && !is_manifest(path) {
                continue;
            }
            let name = name_of(path);
            limit
                .take(size_of::<File>() * 4 + name.as_os_str().len() * 2 + path.as_os_str().len())
                .map_err(io::Error::other)?;
            let failed = |cause: &dyn ToString| Err(Error::new(name.display(), cause.to_string()));
            match fs::metadata(path) {
                Ok(target) if target.is_dir() && kind.is_symlink() && entry.depth() > 0 => {
                    match path.canonicalize() {
                        Ok(real) => self.folders.push_back((name, real)),
                        Err(cause) => self.found.push(failed(&cause)),
                    }
                }
                Ok(target) if target.is_dir() => {
                    if !self.searched.insert(identity(&target)) {
                        walk.skip_current_dir();
                    }
                }
                Err(cause) if cause.kind() != ErrorKind::NotFound || is_manifest(path) => {
                    self.found.push(failed(&cause));
                }
                Ok(target) if is_manifest(path) && target.is_file() => {
                    self.found.push(Ok(File::new(&name, path.to_owned(), Some(&target))));
                }
                Ok(_) if is_manifest(path) => self.found.push(failed(
                    &"is a pipe, a socket or a device, which might never end; to read it, name it in place of its folder",
                )),
                Ok(_) | Err(_) => {}
            }
        }
        Ok(())
    }
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().map(OsStr::to_ascii_lowercase);
    extension.is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
}
