//! Puts into words how an exception reaches past its namespace, and how to confine it.

use super::ExampleNamespaces;
use crate::{
    exceptions::{
        cel,
        kyverno::{
            Group,
            glob::{GLOB_STEPS, is_glob, literal_prefix, overlap},
        },
        quoted,
        reach::{EscapeCause, Reach},
        summary::Summary,
    },
    model::{Budget, Finding, Rule},
};

pub fn finding(
    exception: &Summary,
    reach: &Reach,
    example_namespaces: ExampleNamespaces,
) -> Option<Finding> {
    let Reach::Escapes(path, cause) = reach else {
        return None;
    };
    let own = &exception.namespace;
    let such_as = |glob: &str| {
        let budget = Budget::of(GLOB_STEPS);
        let other = example_namespaces(literal_prefix(glob))
            .into_iter()
            .find(|name| name != own && overlap(glob, name, &budget));
        other
            .filter(|_| !budget.is_spent())
            .map(|name| format!(", such as {name}"))
            .unwrap_or_default()
    };
    let classic = exception.group == Group::Classic;
    let first_kind = exception
        .cel()
        .and_then(|scope| scope.kinds.iter().flatten().next());
    let test = cel::namespace_test(own, first_kind.map_or("", |kind| kind.name()));
    let list = format!("namespaces: [{own}]");
    let why = match cause {
        EscapeCause::EmptyMatch => format!(
            "is empty, which matches every namespace in Kyverno 1.11 and 1.12 and nothing later; \
             add any: [{{resources: {{{list}}}}}]"
        ),
        EscapeCause::NoNamespaces => {
            format!("matches in every namespace{}; add {list}", such_as("*"))
        }
        EscapeCause::Names(name) if name.is_empty() => {
            format!("\"\" matches cluster-scoped resources; name only {own}")
        }
        EscapeCause::Names(glob) if classic && is_glob(glob) => format!(
            "{} can match other namespaces, now or later{}; name only {own}",
            quoted(glob),
            such_as(glob)
        ),
        EscapeCause::Names(name) => {
            format!("reaches the namespace {}; name only {own}", quoted(name))
        }
        EscapeCause::LooseSelector => {
            format!("can select other namespaces, now or later; add {list}")
        }
        EscapeCause::SelectorSkipped => format!(
            "Kyverno skips this selector for Namespace objects, so it matches other namespaces{}; \
             add {list}, or list kinds that leave Namespace out",
            such_as("*")
        ),
        EscapeCause::NoConditions => {
            format!(
                "with no conditions it matches in every namespace{}; add the condition {test}",
                such_as("*")
            )
        }
        EscapeCause::Unproved => {
            format!(
                "cannot be proved to hold only in the namespace {own}; add the condition {test}"
            )
        }
        EscapeCause::EachConditionCounts(policy) => format!(
            "{} generates a native admission policy, where any one condition is enough to match in any \
             namespace; join the conditions with && into one",
            quoted(policy)
        ),
        EscapeCause::AllowanceShared(policy) => format!(
            "{} generates a native admission policy, where these values are allowed in every namespace; \
             remove them",
            quoted(policy)
        ),
    };
    Some(Finding::refusal(Rule::ExceptionReach, path.clone(), why))
}

/// Where Kyverno reads exceptions from one namespace only, no fix of the exception would help.
pub fn with_central_hint(mut finding: Finding) -> Finding {
    finding.message += "; a central namespace (Kyverno's --exceptionNamespace) must be left out of \
        the namespaceSelector of each guardrail with ownNamespaceOnly";
    finding
}
