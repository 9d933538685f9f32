//! The fuzz targets, on seeded damage to their seeds. `tests/e2e/sources` has the verdicts.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::fuzz::{exercise_object, exercise_plan};

/// Replaces one value, at any depth.
fn damage(value: &mut Value, random: &mut StdRng) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && random.random_range(0..12) > 0 {
        let chosen = children.swap_remove(random.random_range(0..children.len()));
        return damage(chosen, random);
    }
    let junk = json!([
        null,
        true,
        7,
        "",
        "%",
        "*",
        "é[\"",
        "var.a",
        "module.m.arn",
        [],
        [null],
        {},
        [{}]
    ]);
    *value = junk[random.random_range(0..13)].clone();
}

#[test]
fn damaged_plans_and_objects_get_verdicts() {
    type Exercise = fn(&str);
    let seeds: [(&str, Exercise); 3] = [
        (
            include_str!("../../../fuzz/seeds/terraform/plan.json"),
            exercise_plan,
        ),
        (
            include_str!("../../../fuzz/seeds/role_object/ack.json"),
            exercise_object,
        ),
        (
            include_str!("../../../fuzz/seeds/role_object/crossplane.json"),
            exercise_object,
        ),
    ];
    let mut random = StdRng::seed_from_u64(1);
    for (seed, exercise) in seeds {
        for round in 0..400 {
            let mut value: Value = serde_json::from_str(seed).unwrap();
            (0..round % 4).for_each(|_| damage(&mut value, &mut random));
            exercise(&value.to_string());
        }
    }
}
