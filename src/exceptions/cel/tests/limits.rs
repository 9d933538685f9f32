use super::{assert_refused, fault, read, reduced};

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
        nested("1<2&&", ""),
        format!("{}1{} == []", "[".repeat(9), "]".repeat(9)),
        format!("object.?a{}.hasValue()", ".optMap(x, x)".repeat(20)),
        format!("object.a.matches('{}')", "a{999}".repeat(5)),
    ] {
        assert_refused(&expression, "limit of");
    }
    assert_eq!(fault(&nested("true&&", "")), None);
    let brackets = format!("{}true{}", "(".repeat(60), ")".repeat(60));
    assert_eq!(fault(&brackets), None);
}

#[test]
fn work_that_multiplies_is_refused() {
    let doubling = |step: &str| {
        let binds = format!("cel.bind(a, {step}, ").repeat(25);
        format!("cel.bind(a, ['x'], {binds}a == a{})", ")".repeat(25))
    };
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, ";
    for expression in [
        format!("{}true{}", ten.repeat(7), ")".repeat(7)),
        format!("{}true{}", "object.a.all(x, ".repeat(5), ")".repeat(5)),
        doubling("a + a"),
        doubling("dyn([a, a])"),
        doubling("dyn([a, a])").replace("a == a", "a in [a]"),
        doubling("dyn([a, a])").replace("a == a", "sets.contains([a], [a])"),
        format!("'{}'.findAll('.*b|.').size() > 0", "a".repeat(8000)),
        format!("object.a.map(x, '{}').join() == ''", "a".repeat(100)),
        "object.a.replace('a', object.a) == ''".into(),
        format!("object.name{} == ''", ".replace('a', 'aaa')".repeat(3)),
        "object.name.split('').join(object.name) == ''".into(),
        "object.a.map(x, object.name).join() == ''".into(),
    ] {
        assert_refused(&expression, "could cost more than the limit");
    }
    assert_refused("sets.contains(object.a, object.b)", "written out as a list");
    assert_refused("object.a.indexOf(object.b) > 0", "only for a literal");
}

#[test]
fn a_reduced_condition_keeps_two_names_at_most() {
    let names = "'bank', 'shop', ".repeat(500);
    let condition = read(&[&format!("request.namespace in [{names}]")]).remove(0);
    let reduced = condition.reduced("shop");
    assert_eq!(
        reduced.formula.namespaces("shop").unwrap(),
        ["shop", "bank"]
    );
}

#[test]
fn a_cache_keeps_a_repeated_message_once_and_only_the_first_of_long_ones() {
    let messages = |expressions: &[String]| -> Vec<String> {
        let expressions: Vec<_> = expressions.iter().map(String::as_str).collect();
        let conditions = reduced(&read(&expressions), "shop").into_iter();
        conditions
            .map(|it| it.fault.unwrap().why().into())
            .collect()
    };
    let too_long = vec![format!("'{}' == ''", "a".repeat(300)); 64];
    let found = messages(&too_long);
    assert!(found.iter().all(|why| why.contains("split the exception")));

    let mut one_typo = vec!["request.userinfo.username == ''".to_owned(); 63];
    one_typo.push("http.Get('a') == null".into());
    assert!(messages(&one_typo)[63].contains("http"));

    let long = |n| format!("duration('{n}{}') == null", "\u{1}".repeat(150));
    let found = messages(&Vec::from_iter((0..64).map(long)));
    assert!(found[0].contains("duration"), "{}", found[0]);
    assert!(found[63].starts_with("has a fault too"), "{}", found[63]);
}
