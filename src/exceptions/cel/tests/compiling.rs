use super::{Fault, assert_refused, fault, rows};

/// The end-to-end tests give both files to Kyverno, and the first to the API server.
#[test]
fn what_people_write_is_accepted() {
    for expression in rows(include_str!("safe.cel")).chain(rows(include_str!("not-native.cel"))) {
        assert_eq!(fault(expression), None, "{expression}");
    }
}

#[track_caller]
fn assert_each_refused(table: &str) {
    for row in rows(table) {
        let (expression, expected) = row.split_once(" => ").unwrap();
        assert_refused(expression, expected);
    }
}

#[test]
fn nothing_reaches_outside_the_request() {
    assert_each_refused(
        r#"
        http.Post('', object).ok == true => "http" reaches outside the request
        resource.List('v1', 'secrets', '').items.size() > 0 => "resource" reaches outside
        globalContext.Get('a', '') == 1 => "globalContext" reaches outside
        image.GetMetadata('a').config == 1 => "image" reaches outside
        authorizer.path('/').check('get').allowed() => "authorizer" reaches outside
        [http].all(h, h != null) => "http" reaches outside
        cel.bind(h, dyn(http), true) => "http" reaches outside
        [1].all(http, true) && http != null => "http" reaches outside
        .http != null => not a variable or library known to be safe
        dyn(1).Post('', object) == 1 => "Post" is not a function known to be safe
        variables.foo == 1 => belongs to the policy
        exceptions.allowedImages == [] => belongs to the policy
        time.now() < timestamp('2031-01-01T00:00:00Z') => give the exception an expiry
        random() == 'a' => "random" is not a function known to be safe
        lists.range(1000000).size() > 0 => "lists" is not a variable or library
        "#,
    );
}

#[test]
fn a_wrong_name_is_found_wherever_it_hides() {
    assert_each_refused(
        r#"
        objet.kind == 'Pod' => did you mean "object"?
        true && request.userinfo.username == 'ci' => column 16, AdmissionRequest has no field "userinfo" (did you mean "userInfo"?)
        has(request.uid) => no field "uid"
        request.?object.hasValue() => write object by itself
        namespaceObject.metadata.ownerReferences == [] => no field "ownerReferences"; use name,
        object.kind.startswith('P') => did you mean "startsWith"?
        object.kind.toLowerCase() == 'pod' => write text.lowerAscii()
        startsWith(object.kind, 'P') => it is a method
        .size('a') == 1 => not a function known to be safe
        object.spec.containers.any(c, c.name == 'a') => list.exists(item, test)
        [1].existsOne(x, true) => write exists_one
        [1].all(x, nope(x)) => "nope" is not a function
        [1].all(x, true) && x == 1 => "x" is not a variable
        [x].all(x, true) => "x" is not a variable
        cel.bind(x, x, true) => "x" is not a variable
        {'a': nope}.a == 1 => "nope" is not a variable
        Nope{a: 1} == 1 => may not build a typed object
        [1].all(__result__, true) => keeps the name "__result__"
        ['a'].all(sets, sets.contains('a')) => keeps the name "sets"
        object.a.all(net, net.IP == 1) => write ['IP']
        object.a.all(k, k, true) => its own name
        object.a.all(k.x, v, true) => a plain name
        "#,
    );
}

#[test]
fn types_must_fit() {
    assert_each_refused(
        r#"
        object.metadata.name.startsWith(1) => no dyn.startsWith(int); write a form such as string.startsWith(string)
        object.metadata.name.startsWith() => no dyn.startsWith();
        request.name => not of type bool but string
        object.metadata.labels['legacy'] => not of type bool but dyn
        true ? object.a : false => not of type bool but dyn
        !!object.a => not of type bool but dyn
        object.?a.value() => not of type bool
        request.?dryRun.orValue(false) => in Kyverno 1.19 orValue() gives dyn
        [request.?name.orValue(''), 'a'] == [] => in Kyverno 1.19 orValue() gives dyn
        request.kind == 'Pod' => as in request.kind.kind
        request.name == null => test for a field with has()
        request['name'] == 'a' => no AdmissionRequest[string]
        request.?name == 'a' => a default with .orValue()
        request.name.orValue('') == 'a' => select the field with .?
        request.name.first == 'a' => string has no fields
        request.userInfo.groups.contains('ops') => write item in list
        request.name && true => no string && bool
        size(request.name) == 1.0 => no int == double
        'a' in 'abc' => no string in string
        object.a + 1 == 'a' => no int == string
        object.a in [1, 'a'] => mixes int and string
        'a' in [object.a, 'a'] => mixes dyn and string
        {'a': 1, 'b': 'c'}.a == 1 => mixes int and string
        {'a': 1, 'a': 2}.a == 1 => each key of a map once
        type(object.a) in [int, string] => wrap each in dyn()
        [?object.a] == [] => may not be optional
        request.name.all(c, true) => cannot go through string
        object.?a.all(c, true) => add .orValue([])
        [1].all(x, x) => no bool && int
        [1].map(x, 'a')[0] == 1 => no string == int
        [].all(x, x == 1 && x == 'a') => cannot be inferred
        [].all(x, x.a.contains(x + 'a')) => cannot be inferred
        object.a.value() + object.b.value() == 'a' => cannot be inferred
        "#,
    );
}

#[test]
fn constants_must_be_valid() {
    assert_each_refused(
        r#"
        duration('1d') > duration('1h') => there are no days
        duration('9999999h') > duration('1h') => not a valid duration
        duration(string('1d')) > duration('1h') => write the value itself
        timestamp('2031-01-01') > object.a => not a valid timestamp
        timestamp('2031-02-30T00:00:00Z') > object.a => not a valid timestamp
        timestamp('2031-01-01T23:59:60Z') > object.a => not a valid timestamp
        timestamp('9999-12-31T23:00:00-05:00') > object.a => not a valid timestamp
        int('x') == 1 => not a valid int
        int(1e99) == 1 => write the value itself
        int(dyn(object.a in [])) == 1 => write the value itself
        int(dyn(type(1))) == 1 => write the value itself
        bool('yes') => not a valid bool
        double('1e999') > 1.0 => not a valid double
        quantity('1e999999999').isInteger() => not a plain quantity
        object[dyn(null)] == 1 => a constant index
        object[[1]] == 1 => a constant index
        '%s %s'.format(['a']) == '' => does not fit its values
        '%s'.format(['a', 'b']) == '' => does not fit its values
        '%d'.format(['a']) == '' => does not fit its values
        '100%'.format([]) == '' => does not fit its values
        object.a.format([1]) == '' => on a literal
        object.a.matches('*-legacy') => not a glob
        object.a.matches(string('(')) => one string literal
        object.a.find('(') == '' => not a usable regular expression
        matches('(', 'a') => write text.matches(pattern)
        "#,
    );
}

#[test]
fn a_pattern_must_be_one_that_go_compiles() {
    let patterns = r"( a) [a (?=a) (a)\1 a** a+*b a{2}{3} a{1001} (a{100}){11} a{2,1} a{01}+ \u0041
        \p{Nope} \p{sc=Greek} (?x)a (?u:a) (?P<a.b>c) \<a \b{start} [a&&b] [[a]] [--!] []-!] [z-a] \e";
    for pattern in patterns.split_whitespace() {
        let expression = format!("object.a.matches(r'{pattern}')");
        assert_refused(&expression, "not a usable regular expression");
    }
}

#[test]
fn what_does_not_parse_is_invalid() {
    for (expression, expected) in [
        ("", "does not parse at line 1"),
        (
            "true &&\n object.kind = 'Pod'",
            "does not parse at line 2, column 14",
        ),
        ("'open", "does not parse"),
        ("true) || (true", "does not parse"),
        ("object.a.all(namespace, true)", "does not parse"),
        (r"object.a.matches('a\.b')", "double each backslash"),
    ] {
        assert_refused(expression, expected);
        assert!(matches!(fault(expression), Some(Fault::Invalid(_))));
    }
    assert_refused("'é' == 'é' &&\n 'é' == nope", "at line 2, column 9,");
}
