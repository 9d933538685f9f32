//! A ClusterPolicy with `validate.cel.generate`, whose exceptions become `excludeResourceRules`.

use std::collections::HashSet;

use crate::{
    exceptions::kyverno::{exception::ClassicSpec, filter::Filter, glob::is_glob},
    model::{Finding, Rule},
};

/// The message is the second half of a sentence. The caller puts the name of the policy before it.
pub fn fault(spec: &ClassicSpec) -> Option<Finding> {
    if !is_translated(spec) {
        return None;
    }
    let mut filters = spec.r#match.filters.iter().enumerate();
    filters.find_map(|(index, Filter { resources, .. })| {
        let own_name = Some(&resources.name).filter(|name| !name.is_empty());
        let mut names = resources.names.iter().chain(own_name);
        let mut seen = HashSet::new();
        let is_no_name = |name: &str| name.contains(['/', '%']) || [".", ".."].contains(&name);
        let has_bad_name = names.any(|name| !seen.insert(name) || is_no_name(name));
        let (field, why) = if !resources.namespaces.is_empty() {
            let why = "where a filter without kinds excepts only the Namespace objects and can stop \
                the policy from being updated; add kinds";
            ("namespaces", why)
        } else if !resources.kinds.is_empty() && has_bad_name {
            let why = "which the API server refuses if a name is repeated or is no object's name; \
                remove that name";
            ("names", why)
        } else {
            return None;
        };
        let path = spec.r#match.path().index(index).key("resources").key(field);
        Some(Finding::refusal(Rule::ExceptionNative, path, why))
    })
}

/// With any other exception, Kyverno deletes the native policy and enforces the rule itself.
fn is_translated(spec: &ClassicSpec) -> bool {
    let is_plain = |filter: &Filter| {
        let resources = &filter.resources;
        let mut names = (resources.names.iter())
            .chain(&resources.namespaces)
            .chain([&resources.name]);
        (resources.kinds.is_empty() || resources.namespaces.is_empty())
            && !filter.names_requesters()
            && resources.annotations.is_empty()
            && resources.selector.is_none()
            && resources.namespace_selector.is_none()
            && !names.any(|name| is_glob(name))
    };
    let filters = &spec.r#match.filters;
    spec.conditions.is_none()
        && spec.exceptions.iter().all(|it| it.rule_names.len() <= 1)
        && (!spec.r#match.all || filters.len() <= 1)
        && filters.iter().all(is_plain)
}
