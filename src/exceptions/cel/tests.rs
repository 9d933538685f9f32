use super::{Fault, read};

fn fault(expression: &str) -> Option<Fault> {
    read(&[expression]).remove(0).fault
}

#[test]
fn what_kyverno_provides_is_accepted() {
    for expression in [
        "object.metadata.?labels['app'].orValue('') == 'web'",
        "object.spec.containers.all(c, image(c.image).registry() == 'example.com')",
        "object.metadata.labels.exists(key, value, key.lowerAscii() == value)",
        "cel.bind(n, object.metadata.name, n.size() > 3 && sets.contains([n], ['a']))",
        "resource.Get('v1', 'configmaps', 'shop', 'x').data.on == 'yes'",
        "time.now() < timestamp('2031-01-01T00:00:00Z') && type(object.spec) == map",
        "quantity('1Gi').isLessThan(quantity('2Gi')) ? [1].map(x, x * -2)[0] < 0 : false",
        "object.?spec.optMap(s, s.replicas).hasValue()",
    ] {
        assert_eq!(fault(expression), None, "{expression}");
    }
}

#[test]
fn an_unknown_name_is_found_wherever_it_hides() {
    for (expression, expected) in [
        (
            "objet.kind == 'Pod'",
            "no variable \"objet\" (did you mean \"object\"?)",
        ),
        (
            "object.kind.startswith('P')",
            "no function \"startswith\" (did you mean \"startsWith\"?)",
        ),
        ("[1].all(x, nope(x))", "no function \"nope\""),
        ("[1].all(x, true) && x == 1", "no variable \"x\""),
        ("[x].all(x, true)", "no variable \"x\""),
        ("cel.bind(x, x, true)", "no variable \"x\""),
        ("{'a': nope}.a == 1", "no variable \"nope\""),
        ("math.nope(1) == 1", "no variable \"math\""),
        ("Nope{a: 1} == 1", "no type \"Nope\""),
    ] {
        let found = fault(expression);
        assert!(
            matches!(&found, Some(Fault::UnknownName(why)) if why.contains(expected)),
            "{found:?}"
        );
    }
}

#[test]
fn what_cannot_compile_is_invalid() {
    for (expression, expected) in [
        ("", "does not parse at line 1"),
        (
            "true &&\n object.kind = 'Pod'",
            "does not parse at line 2, column 14",
        ),
        ("'open", "does not parse"),
        ("true) || (true", "does not parse"),
        ("object.spec.hostNetwork", "is not of type bool"),
        ("'true'", "is not of type bool"),
    ] {
        let found = fault(expression);
        assert!(
            matches!(&found, Some(Fault::Invalid(why)) if why.contains(expected)),
            "{expression}: {found:?}"
        );
    }
}

#[test]
fn size_and_depth_are_limited_without_overflowing_the_stack() {
    let nested =
        |open: &str, close: &str| format!("{}true{}", open.repeat(1500), close.repeat(1500));
    for expression in [
        nested("(", ")"),
        nested("[", "]"),
        nested("{1:", "}"),
        nested("size(", ")"),
        nested("a?b:", ""),
        nested("", ".a"),
        nested("", "[0]"),
        nested("1+", ""),
        nested("(", ""),
        nested("-1 < 0 && ", ""),
        nested("true && true && ", ""),
    ] {
        let found = fault(&expression);
        let start = expression.get(..12);
        assert!(
            matches!(&found, Some(Fault::Invalid(why)) if why.contains("limit of")),
            "{start:?}: {found:?}"
        );
    }
    assert_eq!(fault(&nested("true&&", "")), None);
    assert_eq!(
        fault(&format!("{}true{}", "(".repeat(60), ")".repeat(60))),
        None
    );
}
