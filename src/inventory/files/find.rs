//! Finds the files that a path stands for, and reads their text.

use std::{
    collections::{HashSet, VecDeque},
    ffi::OsStr,
    fs::{self, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::{
    Error, MemoryLimit,
    repository::{Filter, KUSTOMIZATION_NAMES, Omission, Reason, is_template_or_archive},
};

pub const MAX_FILE_BYTES: usize = 256 << 20;
/// Files and folders of any kind below one path.
const MAX_ENTRIES: usize = 500_000;
pub const STANDARD_INPUT: &str = "-";

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";

pub struct File {
    /// The path as the user would write it.
    pub name: String,
    /// The same without links to folders, of which the kernel follows only so many in one path.
    pub path: PathBuf,
    /// The device and inode. Standard input and a missing file have none.
    pub identity: Option<(u64, u64)>,
    pub size: u64,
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

    pub fn new(name: &Path, path: PathBuf, metadata: Option<&Metadata>) -> Self {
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
    if text.starts_with(ZIP_SIGNATURE) {
        return Err(io::Error::other(
            "is a ZIP archive; if it is a Terraform plan, give the output of `terraform show -json PLAN`",
        ));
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

/// The file itself, or the manifests below a folder.
pub fn find(path: &Path, limit: &MemoryLimit) -> Vec<Result<File, Error>> {
    search(path, None, limit).files
}

#[derive(Default)]
pub struct Found {
    pub files: Vec<Result<File, Error>>,
    /// The manifests that are only reached through a name that starts with a dot.
    pub hidden: Vec<File>,
    pub omissions: Vec<Omission>,
}

/// A folder is searched once, however many links lead to it. With a filter, what is left out is
/// accounted for.
pub fn search(path: &Path, filter: Option<Filter>, limit: &MemoryLimit) -> Found {
    let mut search = Search {
        filter,
        ..Search::default()
    };
    let is_folder = path != STANDARD_INPUT && path.is_dir();
    if search.leaves_out(path, is_folder) {
        return search.found;
    }
    if !is_folder {
        search.found.files.push(Ok(File::named(path)));
        return search.found;
    }
    search.folders.push_back((path.to_owned(), path.to_owned()));
    while let Some((name, folder)) = search.next_folder() {
        if let Err(cause) = search.walk(&name, &folder, limit) {
            return Found {
                files: vec![Err(Error::new(path.display(), cause))],
                ..Found::default()
            };
        }
    }
    search.found
}

#[derive(Default)]
struct Search<'a> {
    found: Found,
    filter: Option<Filter<'a>>,
    /// Those that links lead to: each as the user would write it, and its real path.
    folders: VecDeque<(PathBuf, PathBuf)>,
    /// They come last, so that a folder which also has a visible name is found by that.
    hidden_folders: VecDeque<(PathBuf, PathBuf)>,
    is_in_hidden_folders: bool,
    searched: HashSet<(u64, u64)>,
    entries: usize,
}

impl Search<'_> {
    fn next_folder(&mut self) -> Option<(PathBuf, PathBuf)> {
        self.folders.pop_front().or_else(|| {
            self.is_in_hidden_folders = true;
            self.hidden_folders.pop_front()
        })
    }

    fn leaves_out(&mut self, name: &Path, is_folder: bool) -> bool {
        let filter = self.filter.as_ref();
        let Some(reason) = filter.and_then(|it| it.leaves_out(name, is_folder)) else {
            return false;
        };
        let omission = Omission::of_path(name.display(), reason);
        self.found.omissions.push(omission);
        true
    }

    fn fail(&mut self, name: &Path, is_hidden: bool, cause: impl ToString) {
        if is_hidden {
            let omission = Omission::of_path(name.display(), Reason::Hidden);
            self.found.omissions.push(omission);
        } else {
            let error = Error::new(name.display(), cause);
            self.found.files.push(Err(error));
        }
    }

    fn is_manifest(&self, path: &Path) -> bool {
        let extension = path.extension().map(OsStr::to_ascii_lowercase);
        let is_rendered = || {
            KUSTOMIZATION_NAMES.iter().any(|it| path.ends_with(it)) || is_template_or_archive(path)
        };
        extension.is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
            || self.filter.is_some() && is_rendered()
    }

    /// Fails only at a limit.
    fn walk(&mut self, name: &Path, folder: &Path, limit: &MemoryLimit) -> io::Result<()> {
        let name_of = |path: &Path| name.join(path.strip_prefix(folder).unwrap_or(path));
        let mut walk = WalkDir::new(folder)
            .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
            .into_iter();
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
                    self.fail(&place, self.is_in_hidden_folders, cause);
                    continue;
                }
            };
            let (path, kind) = (entry.path(), entry.file_type());
            if !kind.is_dir() && !kind.is_symlink() && !self.is_manifest(path) {
                continue;
            }
            let name = name_of(path);
            limit
                .take(size_of::<File>() * 4 + name.as_os_str().len() * 2 + path.as_os_str().len())
                .map_err(io::Error::other)?;
            let enters = if entry.depth() == 0 {
                self.enter(&name, path, limit)
            } else {
                self.visit(name, &entry, limit)
            };
            if !enters && kind.is_dir() {
                walk.skip_current_dir();
            } else if !enters && entry.depth() == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Whether the entry is a folder to go into now.
    fn visit(&mut self, name: PathBuf, entry: &DirEntry, limit: &MemoryLimit) -> bool {
        let (path, own_name) = (entry.path(), entry.file_name());
        let is_hidden = self.is_in_hidden_folders || own_name.as_encoded_bytes().starts_with(b".");
        // No commit can hold a path with `.git` in it.
        if is_hidden && (self.filter.is_none() || own_name == ".git") {
            return false;
        }
        let (target, is_manifest) = (fs::metadata(path), self.is_manifest(path));
        let is_folder = target.as_ref().is_ok_and(Metadata::is_dir);
        if (is_folder || is_manifest) && self.leaves_out(&name, is_folder) {
            return false;
        }
        match target {
            Ok(_) if is_folder && (is_hidden || entry.path_is_symlink()) => {
                match path.canonicalize() {
                    Ok(real) if is_hidden => self.hidden_folders.push_back((name, real)),
                    Ok(real) => self.folders.push_back((name, real)),
                    Err(cause) => self.fail(&name, is_hidden, cause),
                }
            }
            Ok(_) if is_folder => return self.enter(&name, path, limit),
            Err(cause) if cause.kind() != ErrorKind::NotFound || is_manifest => {
                self.fail(&name, is_hidden, cause);
            }
            Ok(target) if is_manifest && target.is_file() => {
                let file = File::new(&name, path.to_owned(), Some(&target));
                if is_hidden {
                    self.found.hidden.push(file);
                } else {
                    self.found.files.push(Ok(file));
                }
            }
            Ok(_) if is_manifest => self.fail(
                &name,
                is_hidden,
                "is a pipe, a socket or a device, which might never end; to read it, name it in place of its folder",
            ),
            // It may have led to a folder, such as a submodule that was not fetched.
            Err(_) if self.filter.is_some() && !is_hidden => {
                if !self.leaves_out(&name, true) {
                    let omission = Omission::of_path(name.display(), Reason::DanglingLink);
                    self.found.omissions.push(omission);
                }
            }
            Ok(_) | Err(_) => {}
        }
        false
    }

    /// Whether the folder is yet to be searched.
    fn enter(&mut self, name: &Path, path: &Path, limit: &MemoryLimit) -> bool {
        let is_new = match fs::metadata(path) {
            Ok(folder) => self.searched.insert(identity(&folder)),
            Err(cause) => {
                self.fail(name, self.is_in_hidden_folders, cause);
                false
            }
        };
        let filter = self.filter.as_mut();
        if let Some(filter) = filter.filter(|_| is_new && !self.is_in_hidden_folders)
            && let Err(error) = filter.read_ignore_file(name, path, limit)
        {
            self.found.files.push(Err(error));
        }
        is_new
    }
}
