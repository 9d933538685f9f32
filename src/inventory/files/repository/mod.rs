//! Reads a repository as it is: with charts, kustomizations, paths to leave out, and context that
//! the other files cannot add to. Each manifest in it is read, rendered or named as omitted.
//!
//! ```text
//! path ─▶ find, filter ─▶ plan ─▶ read, or render ─▶ context
//! ```

mod chart;
mod filter;
mod kustomization;
mod omission;
mod plan;
mod render;
mod rendered;
mod sources;

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::gitignore::Gitignore;
use rayon::prelude::*;

pub use self::omission::{Omission, Reason};
pub(super) use self::{
    chart::is_template_or_archive, filter::Filter, kustomization::KUSTOMIZATION_NAMES,
};
use self::{
    plan::Action,
    rendered::{Awaited, Rendered},
    sources::{ChartFiles, Sources},
};
use super::{
    Contents, ContextScope, Document, Error, Inputs, Loaded, MemoryLimit, Options, Reading,
    context::{as_stored, difference, key},
    find::{self, File, STANDARD_INPUT},
    has_a_kind,
    lines::Lines,
};

/// For a file that is only read to see whether it holds objects.
const INSPECTION_MIB: u32 = 64;

pub struct Selection<'a> {
    pub paths: &'a [PathBuf],
    /// If there are any, what the platform decides counts only from these.
    pub context: &'a [PathBuf],
    /// Patterns in Git's syntax, which apply to `paths`.
    pub exclude: &'a [String],
    pub render: bool,
}

pub struct Repository {
    pub loaded: Loaded,
    /// How many of the objects, from the first on, came from `Selection::context`.
    pub context_objects: usize,
    pub omissions: Vec<Omission>,
    /// By the name of each pipe that was read.
    pipes: HashMap<String, Sources>,
}

struct Reader<'a> {
    options: &'a Options<'a>,
    render: bool,
    inputs: Inputs,
    omissions: Vec<Omission>,
    pipes: HashMap<String, Sources>,
}

/// What came of one file's action.
#[derive(Default)]
struct Outcome {
    contents: Contents,
    omitted: Option<Reason>,
    piped: Option<Sources>,
    awaited: Vec<Awaited>,
}

impl Repository {
    pub fn load(selection: &Selection, options: &Options) -> Result<Self, Error> {
        let patterns = selection.exclude.iter();
        let patterns = patterns.map(|it| ("--exclude".to_owned(), it.as_str()));
        let excluded = filter::compile("--exclude", patterns)?;
        let mut reader = Reader {
            options,
            render: selection.render,
            inputs: Inputs::new(options.kinds.reads_aws_output()),
            omissions: Vec::new(),
            pipes: HashMap::new(),
        };
        reader.read(selection.context, &Gitignore::empty());
        // A guardrail holds `{{` too, and no verdict can be relied on without it.
        let omissions = reader.omissions.iter();
        let unread = omissions.filter(|it| it.reason == Reason::TemplatedFile);
        let unread = unread.map(|it| Error::new(&it.file, it.reason.text()));
        reader.inputs.errors.extend(unread);
        reader.inputs.other_documents.clear();
        reader.inputs.plans.clear();
        let context_objects = reader.inputs.objects.len();
        reader.read(selection.paths, &excluded);
        let has_context = !selection.context.is_empty();
        if has_context {
            reader.omit_other_context(context_objects);
            reader.inputs.warnings.extend(paths_in_context(selection));
        }
        reader
            .inputs
            .errors
            .extend(reader.inputs.aws_output.undescribed());

        let mut loaded = as_stored(reader.inputs, options);
        let objects = loaded.inputs.objects.iter().zip(&mut loaded.left_out);
        for (position, (document, left_out)) in objects.enumerate() {
            *left_out |= if position < context_objects {
                options.kinds.context_scope(&document.value).is_none()
            } else {
                has_context && is_the_platforms(document, options)
            };
        }
        Ok(Self {
            loaded,
            context_objects,
            omissions: reader.omissions,
            pipes: reader.pipes,
        })
    }

    pub fn is_pipe(&self, file: &str) -> bool {
        self.pipes.contains_key(file)
    }

    /// The template that Helm's comments name for this line of a pipe.
    pub fn piped_template(&self, file: &str, line: usize) -> Option<&str> {
        self.pipes.get(file)?.of_line(line)?.to_str()
    }
}

/// A team may write the namespaced kinds of context, such as its own Kyverno policies.
fn is_the_platforms(document: &Document, options: &Options) -> bool {
    let scope = options.kinds.context_scope(&document.value);
    scope.is_some_and(|it| it != ContextScope::Namespace)
}

fn paths_in_context(selection: &Selection) -> Vec<Error> {
    let real = |path: &PathBuf| path.canonicalize().ok();
    let context: Vec<_> = selection.context.iter().filter_map(real).collect();
    let is_inside = |path: PathBuf| context.iter().any(|it| path != *it && path.starts_with(it));
    let why = "is inside a folder of --context, so it can supply its own guardrails";
    (selection.paths.iter())
        .filter(|path| real(path).is_some_and(is_inside))
        .map(|path| Error::new(path.display(), why))
        .collect()
}

impl Reader<'_> {
    fn read(&mut self, paths: &[PathBuf], excluded: &Gitignore) {
        let limit = self.options.limit;
        let (mut files, mut hidden, mut of_paths) = (Vec::new(), Vec::new(), Vec::new());
        let mut given = HashSet::new();
        for path in paths.iter().filter(|path| given.insert(*path)) {
            let found = find::search(path, Some(Filter::new(path, excluded)), limit);
            let explains =
                |it: &Omission| it.reason == Reason::Ignored || *path == Path::new(&it.file);
            let mut is_explained = found.omissions.iter().any(explains);
            let first = files.len();
            for file in found.files {
                is_explained |= file.is_err();
                match file {
                    Ok(file) => files.push(file),
                    Err(error) => self.inputs.errors.push(error),
                }
            }
            of_paths.extend((!is_explained).then_some((path, first..files.len())));
            hidden.extend(found.hidden);
            self.omissions.extend(found.omissions);
        }
        let mut actions = plan::plan(&files, paths, self.render, limit);
        let visible: HashSet<_> = files.iter().map(|it| it.identity).collect();
        files.extend(
            hidden
                .into_iter()
                .filter(|it| !visible.contains(&it.identity)),
        );
        actions.resize(files.len(), Action::Inspect(Reason::Hidden));

        let yielded = self.carry_out(&files, &actions);
        // A command that failed before a pipe, or a folder that was never filled, must not pass.
        for (path, positions) in of_paths {
            let mut files = files.get(positions).into_iter().flatten();
            if !files.any(|it| yielded.contains(&it.identity)) {
                self.inputs.found_nothing_in(path);
            }
        }
    }

    /// Gives the identities of the files that yielded something, if only an error or an omission.
    fn carry_out(&mut self, files: &[File], actions: &[Action]) -> HashSet<Option<(u64, u64)>> {
        // A file is read once, however many paths and links lead to it. What is rendered depends
        // on the folder too.
        let mut known = HashSet::new();
        let is_first = |(file, action): &(&File, &Action)| {
            let location = action
                .renders()
                .then(|| kustomization::location(&file.path));
            file.identity.is_none() || known.insert((file.identity, **action, location))
        };
        let work: Vec<_> = files.iter().zip(actions).filter(is_first).collect();
        let options = self.options;
        let mut outcomes: Vec<_> = (work.par_iter())
            .map(|(file, action)| Outcome::of(file, **action, options))
            .collect();
        let awaited = outcomes
            .iter_mut()
            .flat_map(|it| mem::take(&mut it.awaited));
        let awaited: Vec<_> = awaited.collect();
        let rendered = work.iter().zip(&outcomes).filter(|(it, _)| it.1.renders());
        let rendered = Rendered::new(rendered.flat_map(|(_, it)| &it.contents.documents));
        let missing = awaited.into_iter().filter_map(|it| rendered.omission(it));
        self.omissions.extend(missing);
        let documents = outcomes.iter().flat_map(|it| &it.contents.documents);
        let sources: HashSet<_> = documents.map(|it| it.file.clone()).collect();
        let failed: Vec<_> = (work.iter().zip(&outcomes))
            .filter(|(_, outcome)| outcome.omitted == Some(Reason::NotRendered))
            .filter_map(|((file, _), _)| Path::new(&file.name).parent())
            .collect();

        let mut yielded = HashSet::new();
        for ((file, action), mut outcome) in work.iter().zip(outcomes) {
            let before = self.inputs.found();
            self.inputs.add_file(outcome.contents, options.limit);
            let gave_something = self.inputs.found() > before;
            let has_failed = |folder: &&Path| Path::new(&file.name).starts_with(folder);
            outcome.omitted = outcome.omitted.or(match action {
                _ if action.renders() && !gave_something => Some(Reason::RenderedNothing),
                Action::AwaitChart if sources.contains(file.name.as_str()) => None,
                Action::AwaitChart if failed.iter().any(has_failed) => Some(Reason::NotRendered),
                Action::AwaitChart => Some(Reason::SilentTemplate),
                _ => None,
            });
            let omission = outcome.omitted.map(|it| Omission::of_path(&file.name, it));
            self.omissions.extend(omission);
            self.pipes
                .extend(outcome.piped.map(|it| (file.name.clone(), it)));
            let must_give = matches!(
                action,
                Action::Read | Action::ReadInChart | Action::Inspect(_)
            );
            if gave_something || !must_give || outcome.omitted == Some(Reason::TemplatedFile) {
                yielded.insert(file.identity);
            }
        }
        yielded
    }

    /// Takes out what only the context may say, unless the context says the same.
    fn omit_other_context(&mut self, context_objects: usize) {
        let (options, objects) = (self.options, &mut self.inputs.objects);
        for document in objects
            .iter_mut()
            .filter(|it| is_the_platforms(it, options))
        {
            options.kinds.apply_defaults(&mut document.value);
        }
        let mut others = objects.split_off(context_objects);
        let context: HashMap<_, _> = (objects.iter())
            .filter_map(|it| Some((key(&it.value, options.kinds)?, &it.value)))
            .collect();
        others.retain(|document| {
            let twin = key(&document.value, options.kinds).and_then(|it| context.get(&it));
            let is_kept = !is_the_platforms(document, options)
                || twin.is_some_and(|it| difference(it, &document.value).is_none());
            if !is_kept {
                let omission = Omission::of_object(document, Reason::OutsideContext);
                self.omissions.push(omission);
            }
            is_kept
        });
        objects.append(&mut others);
    }
}

impl Outcome {
    fn of(file: &File, action: Action, options: &Options) -> Self {
        let omitted = |omitted| Self {
            omitted,
            ..Self::default()
        };
        let failed = |error, reason| {
            let mut outcome = omitted(reason);
            outcome.contents.errors.push(error);
            outcome
        };
        match action {
            Action::Read | Action::ReadInChart => {
                Self::read(file, action, options).unwrap_or_else(|error| failed(error, None))
            }
            Action::AwaitObjects(needs) => {
                let documents = inspect(file).documents;
                let awaited = documents.iter().filter_map(|it| Awaited::of(it, needs));
                Self {
                    awaited: awaited.collect(),
                    ..Self::default()
                }
            }
            Action::Omit(reason) => omitted(Some(reason)),
            Action::Inspect(reason) => omitted(may_hold_objects(file).then_some(reason)),
            Action::AwaitChart | Action::LeaveToKustomization => Self::default(),
            Action::RenderChart | Action::RenderKustomization => {
                Self::render(file, action, options).unwrap_or_else(|cause| {
                    failed(Error::new(&file.name, cause), Some(Reason::NotRendered))
                })
            }
        }
    }

    fn read(file: &File, action: Action, options: &Options) -> Result<Self, Error> {
        let (text, reads_aws) = (file.text(options.limit)?, options.kinds.reads_aws_output());
        let is_pipe =
            file.name == STANDARD_INPUT || file.path.starts_with("/dev") || !file.path.is_file();
        let reading = Reading {
            reads_aws,
            packing: None,
        };
        let mut contents = Contents::parse(&file.name, &text, options.limit, reading);
        // A chart's templates may fill in any of its files, with `tpl`.
        let is_template =
            action == Action::ReadInChart && !contents.errors.is_empty() && text.contains("{{");
        if is_template {
            contents.errors.clear();
        }
        Ok(Self {
            contents,
            omitted: is_template.then_some(Reason::TemplatedFile),
            piped: is_pipe.then(|| Sources::read(&text)),
            ..Self::default()
        })
    }

    /// Each document is placed at the top of its template, or else of the file that was rendered.
    fn render(file: &File, action: Action, options: &Options) -> io::Result<Self> {
        let mut folder = kustomization::location(&file.path).ok_or(io::ErrorKind::NotFound)?;
        folder.pop();
        let output = match action {
            Action::RenderChart => render::chart(&folder, options.namespace)?,
            _ => render::kustomization(&folder)?,
        };
        let text = find::decode(output.as_slice(), output.len(), options.limit)?;
        mem::drop(output);
        let name = format!("{} (rendered)", file.name);
        let mut contents = Contents::parse(&name, &text, options.limit, Reading::default());

        let (sources, no_lines) = (Sources::read(&text), Arc::new(Lines::new(Vec::new())));
        let mut chart_files = ChartFiles::of(&folder);
        let mut template_at = |line| {
            let in_chart = chart_files.find(sources.of_line(line)?)?;
            let name = Path::new(&file.name).with_file_name(in_chart);
            Some(name.display().to_string())
        };
        for document in &mut contents.documents {
            let template = template_at(document.position.line);
            document.file = template.as_ref().unwrap_or(&file.name).as_str().into();
            (document.lines, document.position.line) = (no_lines.clone(), 1);
        }
        let is_chart_with_objects = action == Action::RenderChart && may_hold_objects(file);
        Ok(Self {
            contents,
            omitted: is_chart_with_objects.then_some(Reason::ObjectInSettings),
            ..Self::default()
        })
    }
}

fn inspect(file: &File) -> Contents {
    Contents::read(file, &MemoryLimit::new(INSPECTION_MIB), Reading::default())
}

/// What cannot be read here may still be readable to kubectl.
fn may_hold_objects(file: &File) -> bool {
    let contents = inspect(file);
    let is_object = |it: &Document| {
        has_a_kind(&it.value) && (it.value.is_array() || it.value.get("apiVersion").is_some())
    };
    !contents.errors.is_empty() || contents.documents.iter().any(is_object)
}
