//! Conditions that are mostly well typed, with the slips that people make and some that they do not.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

/// For each sort of value its letter, its simplest forms and its compound ones, with `;` between.
/// `$s` stands for a string and so on, `$r` for a pattern, and `$x` for a macro's variable.
const SORTS: [(char, &str, &str); 8] = [
    (
        'b',
        "true; false; request.dryRun; has(object.spec); has(object.metadata.labels.team);
         oldObject == null; object.kind == 'Pod'; request.operation != 'DELETE'",
        "$b && $b; ($b || $b); !($b); ($b ? $b : $b); $s == $s; $s != $d; $d == $d; $i < $i; $i >= 1.5;
         $s in $l; $s in $m; $d in $d; $s.startsWith($s); $d.endsWith($s); $s.contains($s);
         $s.matches($r); $d.matches($r); matches($d, $r); $o.hasValue(); $o == $o; has($d.name);
         has($o.name); $l.all(x, $b); $l.exists(x, $x == $s); $m.exists_one(x, $b); $d.all(x, $b);
         $d.exists(x, x.name == $s); $m.all(k, x, k != x); $d.exists(k, x, $b); $l.existsOne(x, $b);
         sets.intersects($l, ['a']); $t < $t; $t - $t > duration('90m'); type($d) == string;
         quantity($s).isLessThan(quantity('1Gi')); isURL($s); cidr('10.0.0.0/8').containsIP($s);
         cel.bind(x, $s, $b); image($s).tag() == $s; bool($s); [$d, $d] == $l; $o.orValue($s) == $s",
    ),
    (
        's',
        "'shop'; \"web\"; ''; r'a\\b'; '\\x41\\u00e9'; '''it's'''; '12'; request.name; request.kind.kind;
         request.userInfo.username; namespaceObject.metadata.name",
        "($s + $s); ($d + $s); $s.lowerAscii(); $d.trim(); $s.replace('-', '_'); $s.substring($i);
         $l.join('/'); $l[$i]; $m[$s]; $m.team; string($i); string($d); $s.find($r); ($b ? $s : $s);
         '%s-%d'.format([$s, $i]); '%s%%'.format([$d]); $o.value(); $o.orValue($s); url($s).getHost()",
    ),
    (
        'i',
        "0; 1; 0x10; -3; 9223372036854775807",
        "size($s); $l.size(); $d.size(); ($i + $i); ($d * $i); ($i % 2); -($i); int($s); int($d);
         $s.indexOf('-'); $t.getHours(); [$i, $i].max(); $l.map(x, $i).sum()",
    ),
    (
        'd',
        "object.metadata.name; object.spec.containers; object.metadata.labels; object.spec; oldObject;
         object.metadata['name']; request.options; $x",
        "$d.name; $d[$s]; $d[$i]; $d[$d]; $d[?$s]; dyn($s); ($d + $d); ($b ? $d : $s); $d.value();
         $d.?spec.orValue($m); $d[?'a'].orValue($l); $d.max(); $d.?a[$s].value()",
    ),
    (
        'l',
        "['a', 'b']; []; ['shop',]; request.userInfo.groups",
        "[$s]; [$s, $s]; ($l + $l); ($d + $l); $s.split('-'); $s.findAll($r); $l.filter(x, $b);
         $d.filter(x, $b); $d.map(x, $s); $m.map(x, $b, x); ($b ? $l : [])",
    ),
    (
        'm',
        "{'a': 'b'}; {}; object.metadata.labels",
        "{'team': $s}; {'a': $s, 'b': $s}; {'a': $d}; ($b ? $m : $m)",
    ),
    (
        'o',
        "request.?name; object.metadata.?name; optional.none(); object.?metadata.labels['a']",
        "optional.of($s); $m[?$s]; $l[?$i]; $m.?team; $o.or($o); $o.optMap(x, $s); $d.optFlatMap(x, $o)",
    ),
    (
        't',
        "timestamp('2031-01-01T00:00:00Z'); timestamp('2031-06-30T23:59:59.5+02:00')",
        "timestamp($d); ($t + duration('1h30m')); ($t - duration('-1.5s'))",
    ),
];

const SLIPS: &str = "null; 1.5; 1u; b'a'; request; request.userinfo; request.uid; request.object; self;
    variables.a; params; object.a.length(); duration('1d'); timestamp('2031-02-30T00:00:00Z');
    int('x'); [1, 'a']; {'a': 1, 2: 1}; [?object.a]; dyn(null); math.abs(1); 'a'.reverse(); [1].first()";

const PATTERN_PARTS: &str =
    r"a web - [a-z] [^/] . \d \. \w+ .* ^ $ (a|b) (?i) x{2,3} \b [[:alpha:]] \pL";
const PATTERN_SLIPS: &str = r"* + ? ( ) [ ] [^ { } {2} {999} {01} | \ \1 \z \Z \_ \x7f \x{e9} \u00e9
    (?= (?: (?P<n> (?<n> (?-s) (?x) && -- ~~ - [: :] \p{Lu} \p{Han} \<";

const NAMESPACE_TESTS: &str = "request.?namespace.orValue('') == 'shop';
    request.?namespace.orValue('') == 'shop'; request.?namespace.orValue('-') in ['shop'];
    request.?namespace == optional.of('shop'); request.namespace == 'shop';
    has(request.namespace) && 'shop' == request.namespace;
    (has(request.namespace) ? request.namespace : '') == 'shop';
    object.metadata.namespace == 'shop'; object.metadata['namespace'] == 'shop';
    object.metadata.?namespace.orValue('') == 'shop'; object.?metadata.?namespace.orValue('') == 'shop';
    object[?'metadata']['namespace'].orValue('') == 'shop';
    has(object.?metadata.namespace) && object.metadata.namespace == 'shop';
    object.?metadata.namespace.or(oldObject.?metadata.namespace).orValue('') == 'shop';
    (object == null ? oldObject : object).?metadata.?namespace.orValue('') == 'shop';
    has(object.metadata) && 'namespace' in object.metadata && object.metadata.namespace == 'shop';
    object != null && object.metadata.namespace == 'shop'; oldObject.metadata.namespace == 'shop';
    namespaceObject.metadata.name == 'shop'; request.?namespace.orValue('shop') == 'shop'";

const SHAPES: &str = "$n && $b; $n && $b; $n && $b; $n && $b; $n && ($b); $b && $n; $n && $b || $n;
    $n ? $b : false; $n; $n || $b; $n && $b // why; $n && $d";

pub struct Conditions {
    random: StdRng,
    in_macro: bool,
}

impl Conditions {
    pub fn seeded() -> Self {
        Self {
            random: StdRng::seed_from_u64(12),
            in_macro: false,
        }
    }

    /// The conditions of one exception in the namespace `shop`.
    pub fn of_an_exception(&mut self) -> Vec<String> {
        let shapes = match self.random.random_range(0..10) {
            0 => vec!["$n", "$b"],
            1 => vec!["$b", "$n"],
            _ => vec![self.one(SHAPES)],
        };
        let condition = |shape| {
            let depth = self.random.random_range(1..4);
            let text = self.filled(shape, depth);
            self.mistyped(text)
        };
        shapes.into_iter().map(condition).collect()
    }

    fn one(&mut self, forms: &'static str) -> &'static str {
        let forms: Vec<_> = forms.split(';').collect();
        forms.choose(&mut self.random).unwrap().trim()
    }

    fn filled(&mut self, form: &str, depth: u8) -> String {
        let outer = self.in_macro;
        let mut pieces = form.split('$');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            self.in_macro |= text.contains("x, ");
            let (sort, rest) = piece.split_at(1);
            text += &self.value(sort.parse().unwrap(), depth);
            text += rest;
        }
        self.in_macro = outer;
        text
    }

    fn value(&mut self, sort: char, depth: u8) -> String {
        let sort = match (sort, self.random.random_range(0..100)) {
            ('n', _) => return self.one(NAMESPACE_TESTS).into(),
            ('r', _) => return self.pattern(),
            ('x', _) | ('s' | 'd', 80..) if self.in_macro => return "x".into(),
            ('x', _) => return "object".into(),
            (_, 0) => return self.one(SLIPS).into(),
            (_, 1..4) => SORTS.choose(&mut self.random).unwrap().0,
            _ => sort,
        };
        let (_, simple, compound) = SORTS.iter().find(|(name, ..)| *name == sort).unwrap();
        let is_simple = depth == 0 || sort != 'b' && self.random.random_bool(0.3);
        let form = self.one(if is_simple { simple } else { compound });
        self.filled(form, depth.saturating_sub(1))
    }

    fn pattern(&mut self) -> String {
        let slips = if self.random.random() { 0.0 } else { 0.6 };
        let parts = (0..self.random.random_range(1..7)).map(|_| {
            let from = match self.random.random_bool(slips) {
                true => PATTERN_SLIPS,
                false => PATTERN_PARTS,
            };
            let from: Vec<_> = from.split_whitespace().collect();
            *from.choose(&mut self.random).unwrap()
        });
        format!("r'{}'", parts.collect::<String>())
    }

    /// Now and then loses a character, or gains one.
    fn mistyped(&mut self, mut text: String) -> String {
        let at = self.random.random_range(0..text.len());
        match self.random.random_range(0..30) {
            0 => _ = text.remove(at),
            1 => {
                let extra = b" .?!-,'\"()[]\\`\n0_".choose(&mut self.random).unwrap();
                text.insert(at, char::from(*extra));
            }
            _ => {}
        }
        text
    }
}
