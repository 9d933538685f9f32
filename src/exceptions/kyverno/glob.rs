//! Kyverno's globs: `*` is any run of characters and `?` is one, with no escapes or classes.

use crate::model::Budget;

/// The steps that the globs of one exception may take to compare. Once they are spent, every
/// comparison answers "they may overlap", which only ever widens a reach.
pub const GLOB_STEPS: usize = 2_000_000;

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// What comes before the first wildcard.
pub fn literal_prefix(glob: &str) -> &str {
    glob.split(['*', '?']).next().unwrap_or_default()
}

/// Whether some text matches both globs. A plain name is the glob that matches only itself.
pub fn overlap(left: &str, right: &str, budget: &Budget) -> bool {
    // Looking for a star is vectorised, so it costs far less than a step a byte.
    if !budget.spend(1 + (left.len() + right.len()) / 64) {
        return true;
    }
    match (left.contains('*'), right.contains('*')) {
        // Each star can swallow the other's middle, so only the two ends can disagree.
        (true, true) => {
            agree_up_to_a_star(left.chars(), right.chars(), budget)
                && agree_up_to_a_star(left.chars().rev(), right.chars().rev(), budget)
        }
        (true, false) => fits(left, right, budget),
        (false, _) => fits(right, left, budget),
    }
}

/// Whether some text matches the glob and one of the list.
pub fn overlaps_any(glob: &str, list: &[String], budget: &Budget) -> bool {
    list.iter().any(|other| overlap(glob, other, budget))
}

fn agree(left: char, right: char) -> bool {
    left == right || left == '?' || right == '?'
}

fn agree_up_to_a_star(
    left: impl Iterator<Item = char>,
    right: impl Iterator<Item = char>,
    budget: &Budget,
) -> bool {
    left.zip(right)
        .take_while(|(left, right)| *left != '*' && *right != '*' && budget.spend(1))
        .all(|(left, right)| agree(left, right))
}

/// Whether `glob` matches some reading of `fixed`, which has no star.
fn fits(glob: &str, fixed: &str, budget: &Budget) -> bool {
    let (mut glob, mut fixed) = (glob.chars(), fixed.chars());
    let mut last_star = None;
    while budget.spend(1) {
        let before = fixed.clone();
        match (glob.next(), fixed.next()) {
            (Some('*'), _) => {
                fixed = before;
                last_star = Some((glob.clone(), fixed.clone()));
            }
            (None, None) => return true,
            (Some(wanted), Some(found)) if agree(wanted, found) => {}
            _ => {
                let Some((after_star, swallowed)) = &mut last_star else {
                    return false;
                };
                if swallowed.next().is_none() {
                    return false;
                }
                (glob, fixed) = (after_star.clone(), swallowed.clone());
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use wildmatch::WildMatch;

    use super::*;

    fn words(alphabet: &str, longest: usize) -> Vec<String> {
        let mut all = vec![String::new()];
        for length in 0..longest {
            let shorter = all.iter().filter(|word| word.chars().count() == length);
            let longer: Vec<_> = shorter
                .flat_map(|word| alphabet.chars().map(move |last| format!("{word}{last}")))
                .collect();
            all.extend(longer);
        }
        all
    }

    #[test]
    fn two_globs_overlap_exactly_when_a_text_matches_both() {
        let texts = words("aé", 6);
        let matched = |glob: &String| -> u128 {
            let glob = WildMatch::new(glob);
            let bits = texts.iter().map(|text| u128::from(glob.matches(text)));
            bits.fold(0, |set, bit| set << 1 | bit)
        };
        let globs: Vec<_> = words("aé*?", 4)
            .into_iter()
            .map(|glob| (matched(&glob), glob))
            .collect();
        let budget = Budget::unlimited();
        for (left_texts, left) in &globs {
            for (right_texts, right) in &globs {
                let expected = left_texts & right_texts != 0;
                assert_eq!(
                    overlap(left, right, &budget),
                    expected,
                    "{left:?} {right:?}"
                );
            }
        }
    }

    #[test]
    fn a_costly_comparison_stops_and_answers_maybe() {
        let budget = Budget::of(GLOB_STEPS);
        let glob = format!("*{}b", "a".repeat(100_000));
        assert!(overlap(&glob, &"a".repeat(200_000), &budget));
        assert!(budget.is_spent());
    }
}
