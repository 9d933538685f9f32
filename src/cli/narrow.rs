//! `portreeve narrow`.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::{
    Exit,
    check::{
        InputArgs, all_were_read,
        not_judged::{self, NotJudged},
        warn_of_unusable,
    },
    output::{self, BOLD},
};
use crate::{
    iam_sync::InventoryJudge,
    inventory::Inventory,
    model::{ClusterIdentity, printable, text_at},
};

/// Roles that each pass once narrowed can together open an escalation path, which a later round
/// closes.
const ROUNDS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
}

/// An Iamrole that was refused.
struct Refused {
    object: Value,
    notes: Vec<String>,
    refusals: Vec<String>,
    /// A policy of Denies alone passes, and is of no use.
    has_nothing_left: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (repository, _) = args.input.load()?;
    let loaded = &repository.loaded;
    warn_of_unusable(loaded);
    all_were_read(&loaded.inputs.errors)?;
    let omitted: Vec<_> = repository
        .omissions
        .iter()
        .map(NotJudged::omitted)
        .collect();
    not_judged::write(&mut anstream::stderr(), &omitted)?;
    let is_incomplete = args.input.strict && omitted.iter().any(|it| it.fails_strict);
    let documents = loaded.inputs.objects.iter().zip(&loaded.left_out);
    let objects = documents
        .filter(|(_, left_out)| !**left_out)
        .map(|(it, _)| &it.value);
    let refused = narrow(&Vec::from_iter(objects), &args.input.identity.into());

    for role in &refused {
        let [namespace, name] =
            ["metadata.namespace", "metadata.name"].map(|it| printable(text_at(&role.object, it)));
        anstream::eprintln!("{BOLD}Iamrole {namespace}/{name}{BOLD:#}");
        for note in &role.notes {
            anstream::eprintln!("  {}", printable(note));
        }
        if role.has_nothing_left {
            anstream::eprintln!("  it has nothing left to allow");
        }
        for refusal in &role.refusals {
            anstream::eprintln!("  still refused: {refusal}");
        }
    }
    if refused.is_empty() {
        anstream::eprintln!("No Iamrole is refused, so there is nothing to narrow.");
    }
    let objects: Vec<_> = refused.iter().map(|role| &role.object).collect();
    if !objects.is_empty() {
        let yaml = serde_saphyr::to_string_multiple(&objects)?;
        output::print_text(|out| out.write_all(yaml.as_bytes()))?;
    }
    Ok(
        if !is_incomplete
            && refused
                .iter()
                .all(|role| role.refusals.is_empty() && !role.has_nothing_left)
        {
            Exit::Clean
        } else {
            Exit::Refused
        },
    )
}

/// The last round only judges, so each verdict is on the very object that is printed.
fn narrow(objects: &[&Value], identity: &ClusterIdentity) -> Vec<Refused> {
    let (mut refused, mut stuck) = (BTreeMap::<usize, Refused>::new(), HashSet::new());
    for round in 1..=ROUNDS {
        let latest = |(position, object): (usize, &&Value)| {
            refused
                .get(&position)
                .map_or(*object, |it| &it.object)
                .clone()
        };
        let latest: Vec<_> = objects.iter().enumerate().map(latest).collect();
        let inventory: Inventory = latest.iter().collect();
        let (judge, mut has_changed) = (InventoryJudge::new(&inventory, identity.clone()), false);
        for (position, object) in latest.iter().enumerate() {
            let refusals = judge.refusals(object);
            if refusals.is_empty() && !refused.contains_key(&position) {
                continue;
            }
            let role = refused.entry(position).or_insert_with(|| Refused {
                object: object.clone(),
                notes: Vec::new(),
                refusals: Vec::new(),
                has_nothing_left: false,
            });
            role.refusals = refusals.iter().map(ToString::to_string).collect();
            let is_final = round == ROUNDS || role.has_nothing_left || stuck.contains(&position);
            if refusals.is_empty() || is_final {
                continue;
            }
            match judge.narrow(object) {
                Ok(narrowed) => {
                    has_changed |= narrowed.object != *object;
                    role.has_nothing_left = narrowed.has_nothing_left;
                    role.object = narrowed.object;
                    role.notes.extend(narrowed.notes);
                }
                Err(why) => {
                    role.notes.push(format!("not narrowed, because {why}"));
                    stuck.insert(position);
                }
            }
        }
        if !has_changed {
            break;
        }
    }
    refused.into_values().collect()
}
