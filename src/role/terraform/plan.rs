//! The resources of a plan, and the references between them.
//!
//! A value that is not known yet is followed to the resource that it comes from. A plan shows only
//! what an expression mentions, so one that mentions anything else stays unknown.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Bound,
};

use serde_json::Value;

use crate::model::{FieldPath, at, items, items_at, text_at, texts_at};

/// The references that are followed for one field. No configuration has nearly as many.
const MOST_HOPS: usize = 100;
const INSTANCE_KEYS: [&str; 2] = ["each.key", "count.index"];

pub struct Plan<'a> {
    pub resources: Vec<Resource<'a>>,
    by_address: HashMap<&'a str, Resource<'a>>,
    root: &'a Value,
    /// By the address of a module, without keys, and then of a resource in it.
    expressions: HashMap<(String, &'a str), &'a Value>,
}

/// An entry of `resource_changes`.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub position: usize,
    entry: &'a Value,
}

impl<'a> Resource<'a> {
    pub fn address(self) -> &'a str {
        text_at(self.entry, "address")
    }

    pub fn kind(self) -> &'a str {
        text_at(self.entry, "type")
    }

    pub fn is_managed(self) -> bool {
        text_at(self.entry, "mode") != "data"
    }

    pub fn path(self, field: &'static str) -> FieldPath {
        FieldPath::default()
            .key(self.address().to_owned())
            .key(field)
    }

    /// Whether it exists after the plan, as part of the state.
    pub fn remains(self) -> bool {
        at(self.entry, "change.after").is_object()
    }

    /// One that is only forgotten stays in AWS.
    pub fn is_forgotten(self) -> bool {
        texts_at(self.entry, "change.actions").any(|it| it == "forget")
    }

    pub fn is_edited_policy(self) -> bool {
        let is_existing = self.kind() == "aws_iam_policy" && !self.before("arn").is_empty();
        is_existing && self.remains() && self.text("policy") != Some(self.before("policy"))
    }

    pub fn before(self, field: &str) -> &'a str {
        text_at(at(self.entry, "change.before"), field)
    }

    pub fn all_before(self, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        texts_at(at(self.entry, "change.before"), field)
    }

    pub fn after(self, field: &str) -> &'a Value {
        at(at(self.entry, "change.after"), field)
    }

    /// `None` if it is empty, not set or not known.
    pub fn text(self, field: &str) -> Option<&'a str> {
        self.after(field).as_str().filter(|it| !it.is_empty())
    }

    /// True, or a value of the field's shape with true for each part that is not known.
    pub fn unknown(self, field: &str) -> &'a Value {
        at(at(self.entry, "change.after_unknown"), field)
    }

    pub fn is_unknown(self, field: &str) -> bool {
        self.unknown(field) == true
    }

    pub fn is_sensitive(self, field: &str) -> bool {
        let marks = at(self.entry, "change.after_sensitive");
        marks == true || has_mark(at(marks, field))
    }

    fn module(self) -> Vec<&'a str> {
        let all = segments(text_at(self.entry, "module_address"));
        all.into_iter().skip(1).step_by(2).collect()
    }

    /// Such as `[0]`.
    fn key(self) -> &'a str {
        key_of(segments(self.address()).pop().unwrap_or_default())
    }
}

/// Whether any part is true.
pub fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(fields) => fields.values().any(has_mark),
        _ => marks == true,
    }
}

impl<'a> Plan<'a> {
    pub fn new(plan: &'a Value) -> Self {
        let entries = items_at(plan, "resource_changes").iter().enumerate();
        let resources: Vec<_> = entries
            .map(|(position, entry)| Resource { position, entry })
            .collect();
        let remaining = resources.iter().filter(|it| it.remains());
        let root = at(plan, "configuration.root_module");
        let (mut expressions, mut modules) = (HashMap::new(), vec![(String::new(), root)]);
        while let Some((address, module)) = modules.pop() {
            for resource in items_at(module, "resources") {
                let key = (address.clone(), text_at(resource, "address"));
                expressions.insert(key, at(resource, "expressions"));
            }
            let calls = at(module, "module_calls").as_object().into_iter().flatten();
            modules.extend(
                calls.map(|(name, call)| (format!("{address}.{name}"), at(call, "module"))),
            );
        }
        Self {
            by_address: remaining.map(|it| (it.address(), *it)).collect(),
            resources,
            root,
            expressions,
        }
    }

    pub fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = Resource<'a>> {
        let all = self.resources.iter().copied();
        all.filter(move |it| it.kind() == kind && it.is_managed())
    }

    /// `None` if the plan does not show the resource's configuration.
    pub fn is_configured(&self, resource: Resource<'a>, field: &str) -> Option<bool> {
        Some(!at(self.expressions_of(resource)?, field).is_null())
    }

    fn expressions_of(&self, resource: Resource<'a>) -> Option<&'a Value> {
        let module = resource.module().into_iter();
        let module: String = module.map(|it| format!(".{}", name_of(it))).collect();
        let data = if resource.is_managed() { "" } else { "data." };
        let address = format!(
            "{data}{}.{}",
            resource.kind(),
            text_at(resource.entry, "name")
        );
        let expressions: &HashMap<(String, &str), &'a Value> = &self.expressions;
        expressions.get(&(module, address.as_str())).copied()
    }

    /// The one resource that the field comes from.
    pub fn source(&self, resource: Resource<'a>, field: &str) -> Option<Resource<'a>> {
        match self.sources(resource, field)?.as_slice() {
            [only] => Some(*only),
            _ => None,
        }
    }

    /// The resources that the field mentions, if it mentions nothing else.
    pub fn sources(&self, resource: Resource<'a>, field: &str) -> Option<Vec<Resource<'a>>> {
        let expression = at(self.expressions_of(resource)?, field);
        let mut hops = MOST_HOPS;
        self.follow(expression, &resource.module(), resource.key(), &mut hops)
    }

    /// The same for a field of each of a resource's blocks.
    pub fn sources_in_blocks(
        &self,
        resource: Resource<'a>,
        blocks: &str,
        field: &str,
    ) -> Option<Vec<Resource<'a>>> {
        let (module, mut hops) = (resource.module(), MOST_HOPS);
        let blocks = items_at(self.expressions_of(resource)?, blocks).iter();
        let each = blocks.map(|it| self.follow(at(it, field), &module, resource.key(), &mut hops));
        Some(each.collect::<Option<Vec<_>>>()?.concat()).filter(|it| !it.is_empty())
    }

    /// `key` is that of the instance whose expression it is.
    fn follow(
        &self,
        expression: &Value,
        module: &[&str],
        key: &str,
        hops: &mut usize,
    ) -> Option<Vec<Resource<'a>>> {
        let mentioned: BTreeSet<_> = texts_at(expression, "references").collect();
        let is_keyed = INSTANCE_KEYS.iter().any(|it| mentioned.contains(it));
        // Each reference is also listed without its attribute, and without its key.
        let is_whole = |reference: &&&str| {
            [".", "["].iter().all(|next| {
                let start = format!("{reference}{next}");
                let mut later =
                    mentioned.range::<&str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
                !later.next().is_some_and(|it| it.starts_with(&start))
            })
        };
        let mut found = Vec::new();
        for reference in mentioned
            .iter()
            .filter(is_whole)
            .filter(|it| !INSTANCE_KEYS.contains(it))
        {
            *hops = hops.checked_sub(1)?;
            let resource = |address: String| {
                let prefix: String = module.iter().map(|it| format!("module.{it}.")).collect();
                Some(vec![*self.by_address.get(&*format!("{prefix}{address}"))?])
            };
            found.extend(match segments(reference).as_slice() {
                ["var", name] => {
                    let (call, parent) = module.split_last()?;
                    let given = self.call(module)?.get("expressions")?.get(name)?;
                    self.follow(given, parent, key_of(call), hops)?
                }
                ["module", call, output] => {
                    let child = [module, &[call]].concat();
                    let output = at(self.call(&child)?, "module.outputs").get(output)?;
                    self.follow(at(output, "expression"), &child, "", hops)?
                }
                ["data", kind, name] if is_keyed => resource(format!("data.{kind}.{name}{key}"))?,
                ["data", kind, name, _] => resource(format!("data.{kind}.{name}"))?,
                [kind, name] if is_keyed => resource(format!("{kind}.{name}{key}"))?,
                [kind, name, _] => resource(format!("{kind}.{name}"))?,
                _ => return None,
            });
        }
        found.dedup_by_key(|it| it.position);
        (!found.is_empty()).then_some(found)
    }

    /// The block that calls the module.
    fn call(&self, module: &[&str]) -> Option<&'a Value> {
        let (mut parent, mut call) = (self.root, None);
        for name in module {
            let found = parent.get("module_calls")?.get(name_of(name))?;
            (parent, call) = (at(found, "module"), Some(found));
        }
        call
    }
}

/// The texts of a list that are known, and how many are not. `None` if even its length is not.
pub fn listed<'a>(resource: Resource<'a>, field: &str) -> Option<(Vec<&'a str>, usize)> {
    let known = items(resource.after(field))
        .iter()
        .filter_map(Value::as_str);
    let unknown = items(resource.unknown(field))
        .iter()
        .filter(|it| has_mark(it));
    (!resource.is_unknown(field)).then(|| (known.collect(), unknown.count()))
}

/// Splits an address at its dots, but for those in a key such as `["a.b"]`.
fn segments(address: &str) -> Vec<&str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let splits = move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == '.' && !is_quoted
    };
    address.split(splits).filter(|it| !it.is_empty()).collect()
}

fn name_of(segment: &str) -> &str {
    segment.split('[').next().unwrap_or(segment)
}

fn key_of(segment: &str) -> &str {
    segment.strip_prefix(name_of(segment)).unwrap_or_default()
}
