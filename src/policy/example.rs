//! Makes a confirmed request into an example that people recognise: a real action, a well-formed
//! ARN, and keys as the policies spell them.

use std::{borrow::Cow, slice};

use super::{
    catalogue,
    keys::Keys,
    pattern::{Form, Pattern},
    place::Place,
    request::{ContextValue, Request},
    sample,
    search::{Query, Search},
    statement::Subject,
    variables::{Assumptions, Reason},
};
use crate::model::Budget;

/// `found` answers the query for `action`. The budget is separate from the verdict's, so running
/// out of it only leaves the example less realistic.
pub fn example(
    found: Request,
    query: Query,
    action: Option<&Pattern>,
    place: Option<Place>,
    budget: &Budget,
) -> Result<Request, Reason> {
    let mut request = realistic(&found, query, action, budget).unwrap_or(found);
    repair_arns(&mut request, query, budget);
    if let Some(place) = place {
        place.improve(&mut request, query, action, budget);
    }
    if let Some(key) = query.keys.mistyped(&request) {
        return Err(Reason::Mistyped(
            query.keys.spelling(key).unwrap_or(key).to_owned(),
        ));
    }
    let written = action.filter(|action| action.glob.is_literal());
    let spelling = catalogue::spelling(&request.action);
    if let Some(spelling) = spelling.or(written.map(|action| action.text.as_str())) {
        request.action = spelling.to_owned();
    }
    Ok(respelled(request, query.keys))
}

fn realistic(
    found: &Request,
    query: Query,
    action: Option<&Pattern>,
    budget: &Budget,
) -> Option<Request> {
    if !budget.spend(1) {
        return None;
    }
    let assumptions = Assumptions::as_in(found, query, budget);
    let mut search = Search::new(query, &assumptions, budget).realistic();
    let names = names(found, query, action).take_while(|name| budget.spend(20 + name.len()));
    let allowed = |name: &Pattern| match action {
        Some(action) => action.glob.covers(&name.glob, budget),
        None => !query
            .goal
            .action
            .patterns()
            .iter()
            .any(|p| p.glob.covers(&name.glob, budget)),
    };
    let names = names.map(|name| Pattern::plain(&name, Form::Action));
    let mut hints = names
        .filter(|name| name.glob.is_literal() && allowed(name))
        .filter_map(|name| search.find(Some(&name)));
    hints.find(|hint| query.is_answered_by(hint, budget))
}

/// The action names to try, best first.
fn names<'a>(
    found: &'a Request,
    query: Query<'a>,
    action: Option<&'a Pattern>,
) -> impl Iterator<Item = Cow<'a, str>> {
    let is_settled = action.is_some_and(|action| action.glob.is_literal());
    let ours = action.map(slice::from_ref);
    let theirs = query
        .required()
        .skip(1)
        .filter(|s| !s.action.negated)
        .map(|s| s.action.patterns());
    let narrowness = |list: &&[Pattern]| list.iter().map(|p| p.glob.specificity()).min();
    let entries = ours
        .into_iter()
        .chain(theirs)
        .max_by_key(narrowness)
        .unwrap_or_default();
    let real = (!is_settled).then(|| {
        let own = catalogue::spelling(&found.action);
        own.into_iter()
            .chain(sample::actions(entries, query.goal, &found.action))
    });
    let invented = entries.iter().filter(move |_| !is_settled).take(4);
    let invented = invented.map(|entry| Cow::Owned(sample::filled(&entry.glob.tokens, "example")));
    let real = real
        .into_iter()
        .flatten()
        .map(|name| -> Cow<'a, str> { name.into() });
    real.chain(invented).chain([Cow::from(&found.action)])
}

fn repair_arns(request: &mut Request, query: Query, budget: &Budget) {
    let single = request
        .context
        .iter()
        .filter(|(_, value)| matches!(value, ContextValue::One(_)));
    let keys: Vec<_> = single
        .map(|(key, _)| Subject::Key(key.clone()))
        .take(8)
        .collect();
    for subject in [Subject::Resource].into_iter().chain(keys) {
        let repairs = request
            .values(&subject)
            .iter()
            .flat_map(|arn| sample::repairs(arn));
        let mut variants = repairs.map(|arn| {
            let mut variant = request.clone();
            variant.set(&subject, ContextValue::One(arn));
            variant
        });
        if let Some(repaired) = variants.find(|variant| query.is_answered_by(variant, budget)) {
            *request = repaired;
        }
    }
}

fn respelled(mut request: Request, keys: &Keys) -> Request {
    let context = request.context.into_iter();
    let spelled = |key: String| keys.spelling(&key).map_or(key, str::to_owned);
    request.context = context.map(|(key, value)| (spelled(key), value)).collect();
    request
}
