//! Makes an ordinary object as costly as its size allows.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

/// The most that etcd stores, by default.
pub const LARGEST: usize = 3 << 19;

/// How much to add to an object.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub bytes: usize,
    pub values: usize,
}

/// Just under each of Portreeve's limits, where the most work is done, and as large as can be.
pub const ROOMS: [Room; 8] = [
    Room::new(9_000, 2_000),
    Room::new(60_000, 7_500),
    Room::new(250_000, 8_500),
    Room::new(LARGEST - 20_000, 800),
    Room::new(LARGEST - 20_000, 8_500),
    Room::new(300_000, 19_000),
    Room::new(LARGEST - 20_000, 19_000),
    Room::new(LARGEST - 20_000, usize::MAX),
];

impl Room {
    const fn new(bytes: usize, values: usize) -> Self {
        Self { bytes, values }
    }

    fn half(self) -> Self {
        Self::new(self.bytes / 2, self.values / 2)
    }

    fn copies_of(self, item: &Value, overhead: usize) -> usize {
        let fitting = self.bytes / (item.to_string().len() + overhead);
        fitting.min(self.values / pointers(item, "").len()).max(1)
    }
}

/// Inflates one place, or a place and something beside or above it, as their costs may multiply.
/// Also gives what was done.
pub fn inflate(object: &Value, room: Room, random: &mut StdRng) -> (Value, String) {
    let mut object = object.clone();
    let mut places = pointers(&object, "");
    places.retain(|place| is_the_authors(place));
    let first = places.choose(random).unwrap().clone();
    if random.random_bool(0.4) {
        let done = inflate_at(&mut object, &first, room, random);
        return (object, done);
    }
    let (parent, _) = first.rsplit_once('/').unwrap();
    let (above, _) = parent.rsplit_once('/').unwrap_or_default();
    places.retain(|place| place.starts_with(above) && !first.starts_with(place.as_str()));
    let mut done = inflate_at(&mut object, &first, room.half(), random);
    places.retain(|place| !place.starts_with(&first));
    if let Some(second) = places.choose(random) {
        done += &format!(", {}", inflate_at(&mut object, second, room.half(), random));
    }
    (object, done)
}

/// The API server checks the rest, or writes it.
fn is_the_authors(place: &str) -> bool {
    let fixed = ["", "/apiVersion", "/kind", "/metadata"];
    let fixed_metadata = ["/metadata/name", "/metadata/namespace", "/metadata/uid"];
    !fixed.contains(&place) && !fixed_metadata.contains(&place)
}

fn inflate_at(object: &mut Value, place: &str, room: Room, random: &mut StdRng) -> String {
    let value = object.pointer_mut(place).unwrap();
    // Metadata keeps its types, as the API server decodes it whatever the schema.
    let is_typed = place.starts_with("/metadata");
    let how = match value {
        _ if !is_typed && random.random_bool(0.25) => junk(value, room, random),
        Value::Array(items) if !items.is_empty() => {
            let (item, numbered) = (items[0].clone(), random.random_bool(0.5));
            let copies = 0..room.copies_of(&item, 8);
            items.extend(copies.map(|n| {
                if numbered {
                    number(&item, n)
                } else {
                    item.clone()
                }
            }));
            "many items"
        }
        Value::Object(fields) if !fields.is_empty() => {
            let (key, item) = fields
                .iter()
                .next()
                .map(|(k, v)| (k.clone(), v.clone()))
                .unwrap();
            if !is_typed && random.random_bool(0.5) {
                let odd = json!("\u{100}");
                let values = vec![odd.clone(); room.half().copies_of(&odd, 1)];
                fields.insert("k".repeat(room.bytes / 2), values.into());
                "a long key over many values"
            } else {
                let copies = 0..room.copies_of(&item, key.len() + 10);
                fields.extend(copies.map(|n| (format!("{key}{n}"), item.clone())));
                "many keys"
            }
        }
        Value::String(text) => {
            let units = [
                "x", " ", "*", "?", "*a", "a,", "a=b;;", ":", "${a}", "\u{100}", "\n", " || true",
                "(", text,
            ];
            let unit = units.choose(random).unwrap().to_string();
            text.push_str(
                &unit.repeat(room.bytes / json!(unit).to_string().len().saturating_sub(2).max(1)),
            );
            "a long text"
        }
        _ if is_typed => "nothing",
        _ => junk(value, room, random),
    };
    format!("{how} at {place}")
}

/// The values that take the most memory, once parsed, for their length.
fn junk(value: &mut Value, room: Room, random: &mut StdRng) -> &'static str {
    let chain = (0..40).fold(json!(0), |inner, _| json!({"": inner}));
    let items = [
        json!({"a": 0}),
        json!(0),
        json!([[]]),
        json!("?"),
        json!({}),
        chain,
    ];
    let item = items.choose(random).unwrap();
    *value = vec![item.clone(); room.copies_of(item, 1)].into();
    "many small values"
}

/// A copy whose first text ends in `n`.
fn number(item: &Value, n: usize) -> Value {
    let mut item = item.clone();
    let places = pointers(&item, "");
    let named = places
        .iter()
        .filter(|place| place.to_lowercase().ends_with("name"));
    let is_text = |place: &&String| item.pointer(place).is_some_and(Value::is_string);
    if let Some(place) = named.chain(&places).find(is_text)
        && let Some(Value::String(text)) = item.pointer_mut(place)
    {
        text.push_str(&n.to_string());
    }
    item
}

/// The JSON pointer of every value.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let mut all = vec![at.to_owned()];
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        all.extend(pointers(item, &format!("{at}/{index}")));
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        all.extend(pointers(field, &format!("{at}/{}", key.replace('/', "~1"))));
    }
    all
}
