//! The variables and functions that Kyverno 1.19 gives an exception's conditions.

use ::cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue};

use super::{BREAKS_THE_POLICY, Fault, formula::dotted};
use crate::exceptions::{did_you_mean, quoted};

/// Variables, the objects that stand for Kyverno's libraries, and the names of types.
const VARIABLES: &str = "object oldObject request namespaceObject variables exceptions \
    globalContext http image json resource yaml \
    bool bytes double int list map null_type optional_type string type uint";

const FUNCTIONS: &str = "bool bytes double duration dyn int matches size string timestamp type uint \
    base64.decode base64.encode lists.range optional.none optional.of optional.ofNonZeroValue \
    optional.unwrap proto.getExt proto.hasExt regex.extract regex.extractAll regex.replace \
    sets.contains sets.equivalent sets.intersects strings.quote \
    math.abs math.bitAnd math.bitNot math.bitOr math.bitShiftLeft math.bitShiftRight math.bitXor \
    math.ceil math.floor math.greatest math.isFinite math.isInf math.isNaN math.least math.round \
    math.sign math.sqrt math.trunc \
    cidr ip ip.isCanonical isCIDR isIP isQuantity isSemver isURL quantity semver sign url \
    format.byte format.date format.datetime format.dns1035Label format.dns1035LabelPrefix \
    format.dns1123Label format.dns1123LabelPrefix format.dns1123Subdomain \
    format.dns1123SubdomainPrefix format.labelValue format.named format.qualifiedName format.uri \
    format.uuid \
    gzip.compress gzip.decompress hash.md5 hash.sha1 hash.sha256 image isImage listObjToMap md5 \
    parseImageReference parseServiceAccount random random.random sha1 sha256 time.now time.toCron \
    time.truncate transform.listObjToMap user.parseServiceAccount x509.decode";

const METHODS: &str = "contains endsWith matches size startsWith \
    getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours getMilliseconds getMinutes \
    getMonth getSeconds \
    hasValue or orValue unwrapOpt value \
    charAt find findAll format indexOf join lastIndexOf lowerAscii replace split substring trim \
    upperAscii \
    distinct first flatten isSorted last max min reverse slice sort sum \
    getEscapedPath getHost getHostname getPort getQuery getScheme \
    add asApproximateFloat asInteger compareTo isGreaterThan isInteger isLessThan sign sub \
    major minor patch validate \
    containsCIDR containsIP family ip isGlobalUnicast isLinkLocalMulticast isLinkLocalUnicast \
    isLoopback isUnspecified masked prefixLength \
    containsDigest digest identifier registry repository tag marshal parse unmarshal \
    Client Get GetMetadata List Post ToGVR client get getMetadata list post toGVR";

/// Macros that the parser leaves as calls, and how many variables each binds.
const BINDERS: [(&str, usize); 10] = [
    ("optFlatMap", 1),
    ("optMap", 1),
    ("sortBy", 1),
    ("all", 2),
    ("exists", 2),
    ("exists_one", 2),
    ("existsOne", 2),
    ("transformList", 2),
    ("transformMap", 2),
    ("transformMapEntry", 2),
];

/// The first reason, short of a type check, that Kyverno would not compile this condition.
pub fn fault(condition: &Expr) -> Option<Fault> {
    if is_never_typed_bool(condition) {
        let why = "is not of type bool, which Kyverno requires even of a field (add == true)";
        return Some(Fault::Invalid(format!("{why}; {BREAKS_THE_POLICY}")));
    }
    let unknown = check(condition, &[]).err()?;
    Some(Fault::UnknownName(format!(
        "{unknown}; {BREAKS_THE_POLICY}"
    )))
}

fn is_never_typed_bool(condition: &Expr) -> bool {
    match condition {
        Expr::Literal(literal) => !matches!(literal, LiteralValue::Boolean(_)),
        Expr::List(_) | Expr::Map(_) => true,
        other => matches!(dotted(other).as_deref(), Some(["object" | "oldObject", ..])),
    }
}

fn check<'a>(expression: &'a Expr, bound: &[&'a str]) -> Result<(), String> {
    match expression {
        Expr::Literal(_) | Expr::Unspecified => Ok(()),
        Expr::Ident(name) if bound.contains(&name.as_str()) => Ok(()),
        Expr::Ident(name) => listed("variable", name, VARIABLES),
        Expr::Select(select) => check(&select.operand.expr, bound),
        Expr::List(list) => check_each(&list.elements, bound),
        Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => check_each([&entry.key, &entry.value], bound),
            EntryExpr::StructField(field) => check(&field.value.expr, bound),
        }),
        Expr::Struct(message) => listed("type", &message.type_name, ""),
        Expr::Comprehension(each) => {
            check(&each.iter_range.expr, bound)?;
            let inner = [bound, &[&each.iter_var, &each.accu_var]].concat();
            check(&each.loop_step.expr, &inner)
        }
        Expr::Call(call) => check_call(call, bound),
    }
}

fn check_each<'a>(
    list: impl IntoIterator<Item = &'a IdedExpr>,
    bound: &[&'a str],
) -> Result<(), String> {
    list.into_iter()
        .try_for_each(|item| check(&item.expr, bound))
}

fn check_call<'a>(call: &'a CallExpr, bound: &[&'a str]) -> Result<(), String> {
    let name = call.func_name.as_str();
    let Some(target) = &call.target else {
        let is_operator =
            name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
        if !is_operator {
            listed("function", name, FUNCTIONS)?;
        }
        return check_each(&call.args, bound);
    };
    if let Expr::Ident(library) = &target.expr {
        let qualified = format!("{library}.{name}");
        if let ("cel.bind", [variable, value, body]) = (qualified.as_str(), call.args.as_slice()) {
            check(&value.expr, bound)?;
            return check(
                &body.expr,
                &with_variables(bound, std::slice::from_ref(variable))?,
            );
        }
        if FUNCTIONS.split(' ').any(|known| known == qualified) {
            return check_each(&call.args, bound);
        }
    }
    check(&target.expr, bound)?;
    let binder = BINDERS.iter().find(|(binder, _)| *binder == name);
    match binder.and_then(|(_, count)| call.args.split_at_checked(*count)) {
        Some((variables, body)) if !body.is_empty() => {
            check_each(body, &with_variables(bound, variables)?)
        }
        _ => listed("function", name, METHODS).and_then(|()| check_each(&call.args, bound)),
    }
}

fn with_variables<'a>(
    bound: &[&'a str],
    variables: &'a [IdedExpr],
) -> Result<Vec<&'a str>, String> {
    let names = variables.iter().map(|variable| match &variable.expr {
        Expr::Ident(name) => Ok(name.as_str()),
        _ => Err("a macro's variable must be a plain name".to_owned()),
    });
    bound.iter().copied().map(Ok).chain(names).collect()
}

fn listed(what: &str, name: &str, known: &str) -> Result<(), String> {
    let name = name.trim_start_matches('.');
    if known.split_whitespace().any(|known| known == name) {
        return Ok(());
    }
    let hint = did_you_mean(name, known.split_whitespace());
    Err(format!("Kyverno has no {what} {}{hint}", quoted(name)))
}
