//! The unquoted scalars that kubectl and the YAML library read differently under any of the
//! library's options.

use crate::model::shortened;

#[derive(Debug, PartialEq)]
pub enum Reading {
    Same,
    /// Text to kubectl, such as the commit `5e73012`, which the library takes for something else.
    Text,
    /// A number to kubectl that its author probably meant as text.
    Ambiguous(String),
}

const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
const ACCOUNT_ID_DIGITS: usize = 12;

pub fn reading(plain: &str, is_key: bool) -> Reading {
    if plain.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return number(plain, is_key);
    }
    // kubectl knows `yes`, `Yes` and `YES`, and the library any mixture of cases.
    let is_keyword = KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(plain));
    if is_keyword
        && plain.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
        && plain.bytes().any(|byte| byte.is_ascii_lowercase())
    {
        return Reading::Text;
    }
    Reading::Same
}

fn number(plain: &str, is_key: bool) -> Reading {
    let bare = plain.replace('_', "");
    let unsigned = bare.strip_prefix(['+', '-']).unwrap_or(&bare);
    let ambiguous = || {
        let plain = shortened(plain, 40);
        Reading::Ambiguous(format!(
            "kubectl reads {plain} as a number, and sends it spelt another way; \
             quote it if it is text, or else write the number plainly"
        ))
    };
    let plain_underscores = || {
        let groups_hold_digits = || {
            plain
                .split('_')
                .all(|group| group.contains(char::is_numeric))
        };
        bare == plain || (!unsigned.starts_with('0') && groups_hold_digits())
    };
    let fits = |digits, radix| match u64::from_str_radix(digits, radix) {
        Ok(value) => unsigned == bare || i64::try_from(value).is_ok(),
        Err(_) => false,
    };

    if let Some((radix, digits)) = radix_and_digits(unsigned) {
        return if digits.starts_with(['+', '-']) || bare != plain {
            ambiguous()
        } else if fits(digits, radix) {
            Reading::Same
        } else {
            Reading::Text
        };
    }
    let Ok(value) = bare.parse::<f64>() else {
        return Reading::Same;
    };
    if !value.is_finite() {
        return Reading::Text;
    }
    let same = if !unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        bare == plain && !is_key
    } else if unsigned.starts_with('0') {
        bare == plain && unsigned.len() < ACCOUNT_ID_DIGITS && fits(unsigned, 8)
    } else {
        fits(unsigned, 10) && plain_underscores() || bare == plain && !is_key
    };
    if same { Reading::Same } else { ambiguous() }
}

fn radix_and_digits(unsigned: &str) -> Option<(u32, &str)> {
    match unsigned.split_at_checked(2)? {
        ("0x" | "0X", digits) => Some((16, digits)),
        ("0o" | "0O", digits) => Some((8, digits)),
        ("0b" | "0B", digits) => Some((2, digits)),
        _ => None,
    }
    .filter(|(_, digits)| {
        digits
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || b"+-".contains(&byte))
    })
}
