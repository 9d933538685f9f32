//! An estimate of what an expression costs to run, in about the units of Kubernetes' CEL limits.

use ::cel::common::ast::{ComprehensionExpr, EntryExpr, Expr, IdedExpr, operators};

use super::{
    pattern,
    tree::{self, Call, RESULT, Step, TWO_VARIABLE_MACROS},
};

/// What is assumed of the request. No estimate holds for every object that can be stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectSize {
    Ordinary,
    Large,
}

/// How many times longer than the request a string may be made in one call. The limit that
/// Kubernetes enforces is charged only after the call has taken its memory.
const MOST_GROWTH: u64 = 16;

/// How many items an ordinary object lists in one string, with separators between.
const ITEMS_IN_TEXT: u64 = 64;

/// Fields that Kubernetes keeps short.
const SHORT: &str = "apiVersion generateName image kind labels name namespace operation resource \
    serviceAccountName subResource userInfo";

/// Bounds on a value, which hold for each of its fields too.
#[derive(Clone, Copy, Default)]
struct Size {
    items: u64,
    bytes: u64,
    /// The same for any one of its items.
    inner_items: u64,
    inner_bytes: u64,
    /// The bytes in a field that is one of [`SHORT`].
    short_bytes: u64,
    /// How many copies of the request it may hold.
    growth: u64,
}

impl Size {
    fn for_request(object_size: ObjectSize) -> Self {
        let (items, bytes, inner_items, inner_bytes, short_bytes) = match object_size {
            ObjectSize::Ordinary => (16, 4096, 8, 256, 64),
            ObjectSize::Large => (128, 65536, 16, 512, 256),
        };
        Self {
            items,
            bytes,
            inner_items,
            inner_bytes,
            short_bytes,
            growth: 1,
        }
    }

    fn either(self, other: Self) -> Self {
        Self {
            items: self.items.max(other.items),
            bytes: self.bytes.max(other.bytes),
            inner_items: self.inner_items.max(other.inner_items),
            inner_bytes: self.inner_bytes.max(other.inner_bytes),
            short_bytes: self.short_bytes.max(other.short_bytes),
            growth: self.growth.max(other.growth),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            items: self.items.saturating_add(other.items),
            bytes: self.bytes.saturating_add(other.bytes),
            growth: self.growth.saturating_add(other.growth),
            ..self.either(other)
        }
    }

    fn holding(parts: &[Self]) -> Self {
        let largest = parts.iter().copied().fold(Self::default(), Self::either);
        let all = parts.iter().copied().fold(Self::default(), Self::plus);
        Self {
            items: largest.items.max(parts.len() as u64),
            bytes: all.bytes.saturating_add(parts.len() as u64),
            inner_items: largest.items,
            inner_bytes: largest.bytes,
            ..all
        }
    }

    fn item(self) -> Self {
        Self {
            items: self.inner_items,
            bytes: self.inner_bytes,
            ..self
        }
    }

    fn field(self, name: &str) -> Self {
        if !SHORT.split_whitespace().any(|short| short == name) {
            return self;
        }
        Self {
            bytes: self.bytes.min(self.short_bytes),
            inner_bytes: self.inner_bytes.min(self.short_bytes),
            ..self
        }
    }

    /// What one pass over it costs.
    fn scan_cost(self) -> u64 {
        self.bytes.div_ceil(10).max(1)
    }
}

/// The expression must have passed the type checker.
pub fn estimate(expression: &IdedExpr, object_size: ObjectSize) -> u64 {
    let mut estimator = Estimator {
        object_size,
        variables: Vec::new(),
        names_read: Vec::new(),
        literal_bytes: 0,
        times: 1,
        spent: 0,
    };
    estimator.size(expression);
    estimator.spent
}

struct Estimator<'a> {
    object_size: ObjectSize,
    variables: Vec<(&'a str, Size)>,
    /// Each use of a variable so far, and the length of all strings that were written out.
    names_read: Vec<&'a str>,
    literal_bytes: u64,
    /// How many times the enclosing loops run the current node.
    times: u64,
    spent: u64,
}

impl<'a> Estimator<'a> {
    fn spend(&mut self, cost: u64) {
        self.spent = self.spent.saturating_add(cost.saturating_mul(self.times));
    }

    fn sizes(&mut self, nodes: impl IntoIterator<Item = &'a IdedExpr>) -> Vec<Size> {
        nodes.into_iter().map(|node| self.size(node)).collect()
    }

    fn size(&mut self, node: &'a IdedExpr) -> Size {
        self.spend(1);
        if let Some(step) = Step::from_expr(node) {
            return self.size(step.operand).field(step.field);
        }
        self.names_read.extend(tree::name(node));
        self.literal_bytes += tree::text(node).map_or(0, |text| text.len() as u64);
        match &node.expr {
            Expr::Ident(name) => match self.variables.iter().rfind(|(bound, _)| bound == name) {
                Some((_, size)) => *size,
                None if name == RESULT => Size::default(),
                None => Size::for_request(self.object_size),
            },
            Expr::Select(test) => {
                self.size(&test.operand);
                Size::default()
            }
            Expr::List(list) => {
                self.spend(10);
                Size::holding(&self.sizes(&list.elements))
            }
            Expr::Map(map) => {
                self.spend(30);
                let parts = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some([&entry.key, &entry.value]),
                    EntryExpr::StructField(_) => None,
                });
                let size = Size::holding(&self.sizes(parts.flatten()));
                Size {
                    short_bytes: size.bytes,
                    ..size
                }
            }
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(&Call::new(call)),
            _ => Size {
                bytes: tree::text(node).map_or(8, |text| text.len() as u64),
                ..Size::default()
            },
        }
    }

    /// Runs `body` so many times, with each name standing for a value of that size.
    fn repeat(&mut self, times: u64, names: &[&'a str], size: Size, body: &'a IdedExpr) -> Size {
        let (outer, outer_times) = (self.variables.len(), self.times);
        self.variables
            .extend(names.iter().map(|name| (*name, size)));
        self.times = self.times.saturating_mul(times.max(1));
        self.spend(3);
        let result = self.size(body);
        self.variables.truncate(outer);
        self.times = outer_times;
        result
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Size {
        let range = self.size(&each.iter_range);
        let (names_before, bytes_before) = (self.names_read.len(), self.literal_bytes);
        let step = self.repeat(
            range.items,
            &[&each.iter_var],
            range.item(),
            &each.loop_step,
        );
        let Some(item) = gathered(&each.loop_step) else {
            return Size::default();
        };
        let is_a_part = tree::name(tree::path(item).0) == Some(&each.iter_var);
        let mut names = self.names_read.iter().skip(names_before);
        let growth = if is_a_part {
            range.growth
        } else if names.all(|name| *name == each.iter_var || *name == RESULT) {
            // An item may be a single byte, so each byte that is added to it counts as a copy.
            (step.growth).saturating_add(self.literal_bytes - bytes_before)
        } else {
            u64::MAX
        };
        Size {
            items: step.items.max(range.items),
            bytes: step.bytes.saturating_mul(range.items),
            growth,
            ..step
        }
    }

    fn call(&mut self, call: &Call<'a>) -> Size {
        let name = |variable| tree::name(variable).unwrap_or_default();
        match *call.args.as_slice() {
            [variable, value, body] if call.name == "cel.bind" => {
                let value = self.size(value);
                self.repeat(1, &[name(variable)], value, body)
            }
            [value, variable, body] if matches!(&*call.name, ".optMap" | ".optFlatMap") => {
                let value = self.repeat(2, &[], Size::default(), value);
                self.repeat(1, &[name(variable)], value, body)
            }
            [range, key, value, body] if TWO_VARIABLE_MACROS.contains(&&*call.name) => {
                let range = self.size(range);
                self.repeat(range.items, &[name(key), name(value)], range.item(), body);
                Size::default()
            }
            _ => {
                let sizes = self.sizes(call.args.iter().copied());
                let (cost, size) = function(call, &sizes, self.object_size);
                self.spend(cost);
                size
            }
        }
    }
}

/// What `map` or `filter` adds to its result in each step.
fn gathered(step: &IdedExpr) -> Option<&IdedExpr> {
    match Call::from_expr(step)?.parts() {
        (operators::CONDITIONAL, [_, kept, _]) => gathered(kept),
        (operators::ADD, [_, added]) => tree::elements(added)?.first(),
        _ => None,
    }
}

/// The cost of one call, without that of its arguments, and the size of its result.
fn function(call: &Call, sizes: &[Size], object_size: ObjectSize) -> (u64, Size) {
    let size = |index| sizes.get(index).copied().unwrap_or_default();
    let text = |index| {
        call.args
            .get(index)
            .and_then(|arg: &&IdedExpr| tree::text(arg))
    };
    let length = |index| text(index).map(|text| text.len() as u64);
    let (first, second, scalar): (Size, Size, _) = (size(0), size(1), Size::default());
    let search = || {
        let pattern = text(1).unwrap_or_default();
        let size = pattern::size(pattern).unwrap_or(u64::MAX);
        let size = size.max(pattern.len() as u64).max(1);
        first.scan_cost().saturating_mul(size.div_ceil(4))
    };
    let grown = |size: Size, factor: Option<u64>| {
        let factor = factor.unwrap_or(u64::MAX).max(1);
        let size = Size {
            bytes: size.bytes.saturating_mul(factor),
            growth: size.growth.max(1).saturating_mul(factor),
            ..size
        };
        if size.growth > MOST_GROWTH {
            (u64::MAX, size)
        } else {
            (size.scan_cost(), size)
        }
    };
    let pieces = Size {
        items: first.bytes.saturating_add(1),
        inner_bytes: first.bytes.min(Size::for_request(object_size).short_bytes),
        ..first
    };
    match &*call.name {
        "_&&_" | "_||_" | "!_" | "size" | ".size" | ".hasValue" | "type" => (0, scalar),
        "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_" => {
            (first.scan_cost().min(second.scan_cost()), scalar)
        }
        "_?_:_" => (0, second.either(size(2))),
        "_[_]" | "_[?_]" | ".value" | "dyn" | "optional.of" => (0, first),
        ".orValue" | ".or" => (0, first.either(second)),
        "_+_" => (first.plus(second).scan_cost(), first.plus(second)),
        "@in" => {
            let comparison = first.scan_cost().min(second.item().scan_cost());
            (second.items.saturating_mul(comparison), scalar)
        }
        ".startsWith" | ".endsWith" => (first.scan_cost(), scalar),
        ".contains" | ".indexOf" | ".lastIndexOf" => {
            (first.scan_cost().saturating_mul(second.scan_cost()), scalar)
        }
        "sets.contains" | "sets.equivalent" | "sets.intersects" => {
            let pairs = first.items.saturating_mul(second.items);
            let comparison = first.item().scan_cost().min(second.item().scan_cost());
            (pairs.saturating_mul(2).saturating_mul(comparison), scalar)
        }
        ".matches" | "matches" => (search(), scalar),
        ".find" => (search(), first),
        // Each match can search on to the end of the text.
        ".findAll" => (search().saturating_mul(first.bytes.max(1)), pieces),
        ".split" => {
            let is_a_list =
                object_size == ObjectSize::Ordinary && first.growth > 0 && length(1) > Some(0);
            let most = if is_a_list { ITEMS_IN_TEXT } else { u64::MAX };
            let items = pieces.items.min(most);
            (
                first.scan_cost().saturating_mul(2),
                Size { items, ..pieces },
            )
        }
        ".replace" => {
            let factor = length(2).map(|new| match length(1) {
                Some(old @ 1..) => new.div_ceil(old),
                _ => new + 1,
            });
            grown(first, factor)
        }
        ".join" if sizes.len() == 1 => grown(first, Some(1)),
        ".join" => grown(first, length(1).map(|separator| separator + 1)),
        ".format" => grown(first.plus(second), Some(1)),
        // A short text with a long exponent keeps Kubernetes busy, whatever it charges for it.
        "quantity" | "isQuantity" if text(0).is_none() && object_size == ObjectSize::Large => {
            (u64::MAX, scalar)
        }
        "int" | "double" | "bool" | "quantity" | "duration" | "timestamp" => {
            (first.scan_cost(), scalar)
        }
        // A number as text is longer than the number.
        _ => {
            let bytes = first.bytes.max(32);
            (first.scan_cost(), Size { bytes, ..first })
        }
    }
}
