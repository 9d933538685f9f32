use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{index::Table, resource::Resource};
use crate::{
    exceptions::{
        kyverno::{filter::Filter, glob::GLOB_STEPS},
        testing::{annotated, cel, classic, inventory_judge, matching, yaml},
    },
    inventory::Inventory,
    model::{Budget, NamespaceInfo},
};

/// Whether the exception reaches the Deployment `web` in that namespace, and is confined.
fn reaches(exception: Value, namespace: &str) -> Option<bool> {
    let workload = yaml(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{namespace: {namespace}, name: web}},
              spec: {{template: {{metadata: {{labels: {{app: web}}}}}}}}}}"
    ));
    inventory_judge(&Inventory::from_iter(&[exception]))
        .matchers()
        .reached(&[&workload], 1)[0]
        .exceptions
        .first()
        .map(|reaching| reaching.confined)
}

#[test]
fn an_exception_reaches_a_workload_through_itself_or_its_pods() {
    for (resources, namespace, expected) in [
        (
            "kinds: [Deployment], namespaces: [shop]",
            "shop",
            Some(true),
        ),
        ("kinds: [Deployment], namespaces: [shop]", "bank", None),
        (
            "kinds: [Pod], namespaces: [shop, bank], names: ['web*']",
            "bank",
            Some(false),
        ),
        ("kinds: [Pod], names: ['db*']", "shop", None),
        ("kinds: [Service]", "shop", None),
        ("selector: {matchLabels: {app: 'w*'}}", "bank", Some(false)),
        ("selector: {matchLabels: {app: db}}", "bank", None),
    ] {
        let exception = matching(&format!("{{any: [{{resources: {{{resources}}}}}]}}"));
        assert_eq!(reaches(exception, namespace), expected, "{resources}");
    }
    let local = "{exceptions: [{policyName: bank/p, ruleNames: [r]}], match: {any: [{resources: {kinds: [Pod]}}]}}";
    assert_eq!(
        (
            reaches(classic(local), "bank"),
            reaches(classic(local), "shop")
        ),
        (Some(false), None)
    );
}

#[test]
fn a_cel_exception_reaches_whatever_it_does_not_rule_out() {
    for (expression, expected) in [
        (
            "request.namespace == 'shop' && size(object.metadata.labels) > 0",
            Some(true),
        ),
        ("request.namespace == 'shop' && object.kind == 'Job'", None),
        ("request.namespace == 'bank'", None),
        ("object.metadata.name == 'db'", None),
        ("object.metadata.name == 'web'", Some(false)),
        ("object.metadata.name == 'web-0'", Some(false)),
        ("object.metadata.name.startsWith('w')", Some(false)),
    ] {
        assert_eq!(
            reaches(cel(&[expression]), "shop"),
            expected,
            "{expression}"
        );
    }
}

fn deployment(namespace: &str, name: &str, app: &str) -> Value {
    let metadata = json!({"labels": {"app": app}, "annotations": {"note": name}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"template": {"metadata": metadata}},
    })
}

fn resources<'a>(
    workloads: &'a [Value],
    namespaces: &'a BTreeMap<String, NamespaceInfo>,
) -> Vec<Resource<'a>> {
    let each = workloads.iter().enumerate();
    each.flat_map(|(position, workload)| Resource::with_pods(position, workload, namespaces))
        .collect()
}

#[test]
fn the_index_leaves_out_nothing_that_fits() {
    let mut random = StdRng::seed_from_u64(1);
    let mut word = |alphabet: &[u8]| -> String {
        let length = random.random_range(1..5);
        let letters = (0..length).map(|_| char::from(*alphabet.choose(&mut random).unwrap()));
        letters.collect()
    };
    let workloads: Vec<_> = (0..60)
        .map(|_| deployment(&word(b"ab"), &word(b"ab-"), &word(b"ab")))
        .collect();
    let namespaces = ["a", "b", "ab", "ba"].map(|name| (name.into(), NamespaceInfo::named(name)));
    let namespaces = BTreeMap::from(namespaces);
    let resources = resources(&workloads, &namespaces);
    let (tables, mut fitting) = (Table::all(&resources), 0);
    for _ in 0..150 {
        let (glob, other, name) = (word(b"aabb-*?"), word(b"ab*"), word(b"ab"));
        let listed = json!([{"key": "app", "operator": "In", "values": [name, "a"]}]);
        for wanted in [
            json!({"names": [glob, other]}),
            json!({"name": glob}),
            json!({"namespaces": [other], "names": [glob]}),
            json!({"annotations": {"note": glob}}),
            json!({"selector": {"matchLabels": {"app": other, "a*": "*"}}}),
            json!({"selector": {"matchExpressions": listed}}),
            json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": other}}}),
        ] {
            let filter: Filter = serde_json::from_value(json!({"resources": wanted})).unwrap();
            let fits = |it: &&Resource| it.may_fit(&filter, &Budget::of(GLOB_STEPS));
            let mut found: Vec<_> = (tables.iter())
                .flat_map(|table| table.for_filter(&filter).resources())
                .filter(fits)
                .map(|it| (it.workload, it.kind))
                .collect();
            found.sort();
            found.dedup();
            let all = resources.iter().filter(fits);
            let mut expected: Vec<_> = all.map(|it| (it.workload, it.kind)).collect();
            expected.sort();
            assert_eq!(found, expected, "{wanted}");
            fitting += found.len();
        }
    }
    assert!(fitting > 5_000, "{fitting}");
}

#[test]
fn an_exception_for_one_workload_meets_few_others() {
    let workload = |n| {
        deployment(
            &format!("team-{n}-prod"),
            &format!("app-{n}"),
            &format!("a{n}"),
        )
    };
    let workloads: Vec<_> = (0..1000).map(workload).collect();
    let namespaces = (0..1000).map(|n| format!("team-{n}-prod"));
    let namespaces = namespaces.map(|name| (name.clone(), NamespaceInfo::named(&name)));
    let namespaces = namespaces.collect();
    let resources = resources(&workloads, &namespaces);
    let tables = Table::all(&resources);
    for wanted in [
        "{namespaces: ['*'], names: [app-500, 'app-500-*']}",
        "{namespaces: ['team-500-*']}",
        "{namespaces: ['*-500-prod']}",
        "{namespaces: ['t*-500-*']}",
        "{selector: {matchLabels: {app: a500}}}",
        "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team-500-prod}}}",
    ] {
        let filter: Filter = serde_json::from_value(json!({"resources": yaml(wanted)})).unwrap();
        let met = tables.iter().map(|table| table.for_filter(&filter).len());
        assert!((1..=4).contains(&met.sum::<usize>()), "{wanted}");
    }
}

#[test]
fn past_the_most_it_keeps_those_that_last_longest() {
    let named = |name: &str, expires: Option<&str>| {
        let mut exception = matching("{any: [{resources: {kinds: [Pod, Deployment]}}]}");
        exception["metadata"]["name"] = json!(name);
        match expires {
            Some(date) => annotated(exception, "portreeve.dev/expires", date),
            None => exception,
        }
    };
    let exceptions = [
        named("late", Some("2032-01-01")),
        named("soon", Some("2031-01-01")),
        named("never", None),
    ];
    let workload = deployment("shop", "web", "web");
    for (most, expected, more) in [
        (2, &["late", "never"][..], true),
        (3, &["late", "soon", "never"], false),
    ] {
        let reached = inventory_judge(&Inventory::from_iter(&exceptions))
            .matchers()
            .reached(&[&workload], most)
            .remove(0);
        let names: Vec<_> = reached.exceptions.iter().map(|it| &*it.name).collect();
        assert_eq!((&*names, reached.more), (expected, more));
    }
}
