//! Exceptions that sit close to the line between confined and not.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::exceptions::objects::{CLASSIC, cel_exception, object};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

const PLACES: &[&str] = &[
    "shop", "shop", "shop", "shop", "shop", "bank", "shop*", "sho?", "*", "",
];
const KINDS: &[&str] = &[
    "Pod",
    "Pod",
    "Deployment",
    "apps/*/*",
    "*",
    "*/*",
    "Namespace",
    "v1/N*",
    "*/Namespace",
    "v1/*",
    "P*",
];

const CONFINING: &[&str] = &[
    "object.metadata.namespace == 'shop'",
    "\"shop\" == request.namespace",
    "request.namespace in ['shop', 'sh\\x6fp']",
    "namespaceObject.metadata.name == r'shop'",
];
const LOOKALIKES: &[&str] = &[
    "true",
    "object.kind == 'Pod'",
    "object.metadata.name == 'shop'",
    "request.namespace != 'shop'",
    "request.namespace.startsWith('shop')",
    "request.namespace in ['shop', 'bank']",
    "'shop' in [request.namespace, 'shop']",
    "request.namespace == 'shop' == false",
    "true // && request.namespace == 'shop'\n",
    "true // \r && request.namespace == 'shop'\n",
    "'''' && request.namespace == 'shop' && ' ''' != ''",
    "r'\\' != ' && request.namespace == \"shop\" && '",
    "[{'namespace': 'shop'}].all(request, request.namespace == 'shop')",
];

pub struct Exceptions(StdRng);

impl Exceptions {
    pub fn seeded() -> Self {
        Self(StdRng::seed_from_u64(4))
    }

    fn one(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.0).unwrap()
    }

    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(1..=most))
            .map(|_| make(self))
            .collect()
    }

    pub fn classic(&mut self, name: &str) -> Value {
        let spec = json!({
            "background": false,
            "exceptions": [{"policyName": name, "ruleNames": ["*"]}],
            "match": {self.one(&["any", "all"]): self.some(2, Self::filter)},
        });
        object(CLASSIC, "shop", name, spec)
    }

    fn filter(&mut self) -> Value {
        let fields = [
            (
                "kinds",
                0.6,
                json!(self.some(2, |random| random.one(KINDS))),
            ),
            (
                "namespaces",
                0.55,
                json!(self.some(2, |random| random.one(PLACES))),
            ),
            ("namespaceSelector", 0.45, self.selector()),
            ("selector", 0.1, self.selector()),
            ("names", 0.1, json!(["shop"])),
            ("operations", 0.1, json!(["DELETE"])),
        ];
        let chosen = fields
            .into_iter()
            .filter(|(_, chance, _)| self.0.random_bool(*chance));
        let resources = chosen
            .map(|(field, _, value)| (field.to_owned(), value))
            .collect();
        let mut filter = json!({"resources": Value::Object(resources)});
        if self.0.random_bool(0.1) {
            filter["subjects"] =
                json!([{"kind": "ServiceAccount", "namespace": "shop", "name": "ci"}]);
        }
        filter
    }

    fn selector(&mut self) -> Value {
        let requirement = |operator, values| json!({"matchExpressions": [{"key": NAME_LABEL, "operator": operator, "values": values}]});
        match self.0.random_range(0..8) {
            0..3 => json!({"matchLabels": {NAME_LABEL: self.one(PLACES)}}),
            3 => {
                json!({"matchLabels": {NAME_LABEL: "shop", self.one(&["kubernetes.io/*", "te?m"]): "*"}})
            }
            4 => json!({"matchLabels": {"team": "retail"}}),
            5 => requirement("NotIn", vec!["bank"]),
            _ => requirement(
                "In",
                self.some(2, |random| random.one(&["shop", "shop", "shoe"])),
            ),
        }
    }

    pub fn cel(&mut self, name: &str) -> Value {
        let expressions = self.some(2, |random| random.expression(2));
        cel_exception(
            "shop",
            name,
            name,
            &expressions.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    }

    fn expression(&mut self, depth: u8) -> String {
        let shape = self.0.random_range(if depth == 0 { 0..2 } else { 0..8 });
        let mut part = || self.expression(depth - 1);
        match shape {
            0 => self.one(CONFINING).into(),
            1 => self.one(LOOKALIKES).into(),
            2 | 3 => format!("{} && {}", part(), part()),
            4 => format!("{} || {}", part(), part()),
            5 => format!("({} || {})", part(), part()),
            6 => format!("({} ? {} : true)", part(), part()),
            _ => {
                let inner = part();
                format!("{}({inner})", self.one(&["!", "!!"]))
            }
        }
    }
}
