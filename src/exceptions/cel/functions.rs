//! The functions and operators that a condition may call. Each depends on its arguments alone.

use std::{collections::BTreeMap, sync::LazyLock};

use ::cel::common::ast::operators;
use anyhow::anyhow;

use super::{Feature, does_not_compile, types::Type};
use crate::{
    exceptions::{did_you_mean, quoted},
    model::shortened,
};

/// The receiver of a method is its first parameter.
struct Overload {
    parameters: Vec<Type>,
    result: Type,
}

/// Where overloads give different types, cel-go types a call that fits several as `dyn`. So those
/// of the operators are complete, but for bytes.
static OVERLOADS: LazyLock<BTreeMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let mut table = Table::default();
    table.operators();
    table.conversions();
    table.strings();
    table.collections();
    table.libraries();
    table.0
});

const A: Type = Type::Parameter(0);
const B: Type = Type::Parameter(1);
const NUMBERS: [Type; 3] = [Type::Int, Type::Uint, Type::Double];

#[derive(Default)]
struct Table(BTreeMap<&'static str, Vec<Overload>>);

impl Table {
    fn add(&mut self, names: &'static str, parameters: &[Type], result: Type) {
        for name in names.split_whitespace() {
            self.0.entry(name).or_default().push(Overload {
                parameters: parameters.to_vec(),
                result: result.clone(),
            });
        }
    }

    fn operators(&mut self) {
        use Type::{Bool, Double, Duration, Int, String, Timestamp, Uint};
        const ORDER: &str = "_<_ _<=_ _>_ _>=_";
        self.add("_&&_ _||_", &[Bool, Bool], Bool);
        self.add("!_", &[Bool], Bool);
        self.add("_?_:_", &[Bool, A, A], A);
        self.add("_==_ _!=_", &[A, A], Bool);
        for number in NUMBERS {
            let pair = [number.clone(), number.clone()];
            self.add("_+_ _-_ _*_ _/_", &pair, number.clone());
            for other in NUMBERS {
                self.add(ORDER, &[number.clone(), other], Bool);
            }
        }
        for ordered in [Bool, String, Duration, Timestamp] {
            self.add(ORDER, &[ordered.clone(), ordered], Bool);
        }
        self.add("_%_", &[Int, Int], Int);
        self.add("_%_", &[Uint, Uint], Uint);
        self.add("-_", &[Int], Int);
        self.add("-_", &[Double], Double);
        self.add("_+_", &[String, String], String);
        self.add("_+_", &[A.list(), A.list()], A.list());
        self.add("_+_ _-_", &[Duration, Duration], Duration);
        self.add("_+_ _-_", &[Timestamp, Duration], Timestamp);
        self.add("_+_", &[Duration, Timestamp], Timestamp);
        self.add("_-_", &[Timestamp, Timestamp], Duration);
    }

    fn conversions(&mut self) {
        use Type::{Bool, Double, Duration, Dyn, Int, String, Timestamp, Typeof};
        for from in NUMBERS.into_iter().chain([String]) {
            let from = [from];
            self.add("int", &from, Int);
            self.add("double", &from, Double);
            self.add("string", &from, String);
        }
        for from in [Bool, Duration, Timestamp] {
            self.add("string", &[from], String);
        }
        self.add("bool", &[String], Bool);
        self.add("bool", &[Bool], Bool);
        self.add("duration", &[String], Duration);
        self.add("timestamp", &[String], Timestamp);
        self.add("dyn", &[A], Dyn);
        self.add("type", &[A], Typeof);

        const CLOCK: &str = ".getHours .getMinutes .getSeconds";
        const CALENDAR: &str = ".getFullYear .getMonth .getDate .getDayOfMonth .getDayOfWeek";
        self.add(CLOCK, &[Duration], Int);
        for names in [CLOCK, CALENDAR] {
            self.add(names, &[Timestamp], Int);
            self.add(names, &[Timestamp, String], Int);
        }
        self.add("int", &[Timestamp], Int);
    }

    fn strings(&mut self) {
        use Type::{Bool, Int, String};
        self.add("size .size", &[String], Int);
        let tests = ".startsWith .endsWith .contains .matches matches";
        self.add(tests, &[String, String], Bool);
        self.add(".lowerAscii .upperAscii .trim", &[String], String);
        self.add(".charAt .substring", &[String, Int], String);
        self.add(".substring", &[String, Int, Int], String);
        self.add(".indexOf .lastIndexOf", &[String, String], Int);
        self.add(".indexOf .lastIndexOf", &[String, String, Int], Int);
        self.add(".find", &[String, String], String);
        self.add(".split .findAll", &[String, String], String.list());
        self.add(".split .findAll", &[String, String, Int], String.list());
        self.add(".replace", &[String, String, String], String);
        self.add(".replace", &[String, String, String, Int], String);
        self.add(".join", &[String.list()], String);
        self.add(".join", &[String.list(), String], String);
        self.add(".format", &[String, A.list()], String);
    }

    fn collections(&mut self) {
        use Type::{Bool, Int, String};
        self.add("size .size", &[A.list()], Int);
        self.add("size .size", &[A.map_to(B)], Int);
        self.add("@in", &[A, A.list()], Bool);
        self.add("@in", &[A, A.map_to(B)], Bool);
        for (whole, key) in [(B.list(), Int), (A.map_to(B), A)] {
            self.add("_[_]", &[whole.clone(), key.clone()], B);
            self.add("_[?_]", &[whole.clone(), key.clone()], B.optional());
            self.add("_[_] _[?_]", &[whole.optional(), key], B.optional());
        }
        self.add(".indexOf .lastIndexOf", &[A.list(), A], Int);
        for number in NUMBERS {
            self.add(".sum .min .max", &[number.clone().list()], number);
        }
        self.add(".min .max", &[String.list()], String);
        let sets = "sets.contains sets.equivalent sets.intersects";
        self.add(sets, &[A.list(), A.list()], Bool);

        self.add("optional.of optional.ofNonZeroValue", &[A], A.optional());
        self.add("optional.none", &[], A.optional());
        self.add(".hasValue", &[A.optional()], Bool);
        self.add(".value", &[A.optional()], A);
        self.add(".orValue", &[A.optional(), A], A);
        self.add(".or", &[A.optional(), A.optional()], A.optional());
    }

    fn libraries(&mut self) {
        use Type::{Bool, Double, Int, Opaque, String};
        const QUANTITY: Type = Opaque("Quantity");
        const URL: Type = Opaque("URL");
        const IP: Type = Opaque("IP");
        const CIDR: Type = Opaque("CIDR");
        const IMAGE: Type = Opaque("Image");
        self.add("isQuantity isURL isIP isCIDR isImage", &[String], Bool);

        self.add("quantity", &[String], QUANTITY);
        self.add(".isLessThan .isGreaterThan", &[QUANTITY, QUANTITY], Bool);
        self.add(".compareTo", &[QUANTITY, QUANTITY], Int);
        self.add(".add .sub", &[QUANTITY, QUANTITY], QUANTITY);
        self.add(".add .sub", &[QUANTITY, Int], QUANTITY);
        self.add(".isInteger", &[QUANTITY], Bool);
        self.add(".asInteger", &[QUANTITY], Int);
        self.add(".asApproximateFloat", &[QUANTITY], Double);

        self.add("url", &[String], URL);
        let parts = ".getScheme .getHost .getHostname .getPort .getEscapedPath";
        self.add(parts, &[URL], String);

        self.add("ip", &[String], IP);
        self.add("cidr", &[String], CIDR);
        self.add(".containsIP", &[CIDR, IP], Bool);
        self.add(".containsCIDR", &[CIDR, CIDR], Bool);
        self.add(".containsIP .containsCIDR", &[CIDR, String], Bool);

        self.add("image parseImageReference", &[String], IMAGE);
        let parts = ".registry .repository .identifier .tag .digest";
        self.add(parts, &[IMAGE], String);
        self.add(".containsDigest", &[IMAGE], Bool);
    }
}

pub fn is_listed(name: &str) -> bool {
    OVERLOADS.contains_key(name)
}

/// The library that a function belongs to, if not every policy has it.
pub fn feature(name: &str) -> Option<Feature> {
    match name {
        "image" | "parseImageReference" | "isImage" | ".containsDigest" => Some(Feature::Images),
        ".registry" | ".repository" | ".identifier" | ".tag" | ".digest" => Some(Feature::Images),
        "ip" | "cidr" | "isIP" | "isCIDR" => Some(Feature::Addresses),
        ".containsIP" | ".containsCIDR" => Some(Feature::Addresses),
        _ => None,
    }
}

pub fn result(name: &str, args: &[Type]) -> anyhow::Result<Type> {
    let overloads = OVERLOADS.get(name).ok_or_else(|| anyhow!(unlisted(name)))?;
    if let (
        operators::EQUALS | operators::NOT_EQUALS,
        [Type::Null, Type::Record(_)] | [Type::Record(_), Type::Null],
    ) = (name, args)
    {
        return Ok(Type::Bool);
    }
    let results: Vec<_> = overloads.iter().filter_map(|o| o.apply(args)).collect();
    let is_open = |ty: &Type| ty.holds(&Type::Open);
    match results.as_slice() {
        [] => Err(does_not_compile(mismatch(name, args, overloads))),
        [only] => Ok(only.clone()),
        [first, rest @ ..] if !is_open(first) && rest.iter().all(|other| other == first) => {
            Ok(first.clone())
        }
        // cel-go would settle the type by whichever overload it tried first.
        _ if args.iter().any(is_open) => Err(anyhow!(
            "the types in {} cannot be inferred; wrap each operand in dyn()",
            written(name, args)
        )),
        _ => Ok(Type::Dyn),
    }
}

impl Overload {
    fn apply(&self, args: &[Type]) -> Option<Type> {
        let mut bound = [Type::Open, Type::Open];
        let mut pairs = self.parameters.iter().zip(args);
        let fit = args.len() == self.parameters.len()
            && pairs.all(|(parameter, arg)| fits(parameter, arg, &mut bound).is_some());
        fit.then(|| filled(&self.result, &bound))
    }
}

fn fits(parameter: &Type, arg: &Type, bound: &mut [Type; 2]) -> Option<()> {
    match (parameter, arg) {
        (Type::Parameter(index), _) => {
            let so_far = bound.get_mut(*index)?;
            *so_far = so_far.join(arg)?;
            Some(())
        }
        (_, Type::Dyn | Type::Open) => Some(()),
        (Type::List(a), Type::List(b)) | (Type::Optional(a), Type::Optional(b)) => {
            fits(a, b, bound)
        }
        (Type::Map(key, a), Type::Map(other, b)) => {
            fits(key, other, bound).and_then(|()| fits(a, b, bound))
        }
        _ => (parameter == arg).then_some(()),
    }
}

fn filled(result: &Type, bound: &[Type; 2]) -> Type {
    match result {
        Type::Parameter(index) => bound.get(*index).cloned().unwrap_or(Type::Open),
        Type::List(inner) => filled(inner, bound).list(),
        Type::Optional(inner) => filled(inner, bound).optional(),
        plain => plain.clone(),
    }
}

fn unlisted(name: &str) -> String {
    let bare = name.trim_start_matches('.');
    let advice = match bare {
        "toLowerCase" | "toLower" | "lower" => "write text.lowerAscii()",
        "toUpperCase" | "toUpper" | "upper" => "write text.upperAscii()",
        "len" | "length" => "write size(value)",
        "includes" => "write item in list, or text.contains(part)",
        "has" => "write has(value.field), or 'key' in map",
        "all" | "exists" | "exists_one" | "filter" | "map" | "any" | "some" => {
            "write a macro as list.exists(item, test) or list.all(item, test)"
        }
        _ if OVERLOADS.contains_key(bare) => "it is a function, so put the value in its brackets",
        _ if OVERLOADS.contains_key(&*format!(".{bare}")) => {
            "it is a method, so put the value and a dot before it"
        }
        _ => "use one from the list in Portreeve's docs/cel-exceptions.md",
    };
    let names = OVERLOADS.keys().map(|known| known.trim_start_matches('.'));
    let names = names.filter(|known| known.starts_with(char::is_alphabetic) && *known != bare);
    format!(
        "{} is not a function known to be safe{}; {advice}",
        quoted(bare),
        did_you_mean(&shortened(bare, 64), names)
    )
}

fn mismatch(name: &str, args: &[Type], overloads: &[Overload]) -> String {
    let has = |wanted: fn(&Type) -> bool| args.iter().any(wanted);
    let advice = match (name, args) {
        (".contains", [Type::List(_) | Type::Map(..), _]) => "write item in list".into(),
        (".orValue" | ".or" | ".value" | ".hasValue", [receiver, ..])
            if !matches!(receiver, Type::Optional(_) | Type::Dyn) =>
        {
            "select the field with .? to make it optional".into()
        }
        (operators::EQUALS | operators::NOT_EQUALS, _) if has(|ty| *ty == Type::Null) => {
            "test for a field with has()".into()
        }
        (operators::EQUALS | operators::NOT_EQUALS | operators::IN, _)
            if has(|ty| matches!(ty, Type::Optional(_))) =>
        {
            "give the optional value a default with .orValue()".into()
        }
        (operators::EQUALS | operators::NOT_EQUALS, _)
            if has(|ty| matches!(ty, Type::Record(_))) =>
        {
            "compare one of its fields, as in request.kind.kind".into()
        }
        (operators::EQUALS | operators::NOT_EQUALS, _) => "compare values of one type".into(),
        _ => {
            let forms = overloads.iter().take(4);
            let forms: Vec<_> = forms.map(|form| written(name, &form.parameters)).collect();
            format!("write a form such as {}", forms.join(" or "))
        }
    };
    format!("there is no {}; {advice}", written(name, args))
}

/// A call as CEL spells it, with types in place of values.
fn written(name: &str, args: &[Type]) -> String {
    let args: Vec<_> = args.iter().take(6).map(Type::to_string).collect();
    match (name, args.as_slice()) {
        (operators::CONDITIONAL, [test, yes, no]) => format!("{test} ? {yes} : {no}"),
        (operators::INDEX | operators::OPT_INDEX, [whole, key]) => format!("{whole}[{key}]"),
        (operators::LOGICAL_NOT | operators::NEGATE, [operand]) => name.replace('_', operand),
        (_, [left, right]) if name.starts_with(['_', '@']) => {
            format!("{left} {} {right}", name.trim_matches(['_', '@']))
        }
        (_, [receiver, rest @ ..]) if name.starts_with('.') => {
            format!("{receiver}{name}({})", rest.join(", "))
        }
        _ => format!("{name}({})", args.join(", ")),
    }
}
