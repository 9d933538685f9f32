//! Numbers in conditions where text was meant. YAML reads an unquoted `012345678901` as
//! 12345678901 and `0123` as 83, and by the time Portreeve sees the value its spelling is lost.

use serde_json::Value;

use super::document::{one_or_many, statements};
use crate::model::{FieldPath, Finding, Rule};

const MOST_OF_EACH_EFFECT: usize = 5;

/// Refuses a number that cannot be the account ID that its key asks for, and warns of any other
/// number that is compared as text. Refusals come first.
pub fn unquoted(document: &Value, at: &FieldPath) -> Vec<Finding> {
    let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
    let in_list = |path: FieldPath, list: Option<&Value>, index| match list {
        Some(Value::Array(_)) => path.index(index),
        _ => path,
    };
    for (position, statement) in statements(document).iter().enumerate() {
        for (operator, keys) in members(statement.get("Condition")) {
            for (key, values) in members(Some(keys)) {
                for (index, value) in one_or_many(values).iter().enumerate() {
                    if !value.is_number() || is_account_id(value) {
                        continue;
                    }
                    let path = || {
                        let path =
                            in_list(at.key("Statement"), document.get("Statement"), position);
                        let path = path.key("Condition").key(operator.clone()).key(key.clone());
                        in_list(path, Some(values), index)
                    };
                    if holds_an_account(key) && refusals.len() < MOST_OF_EACH_EFFECT {
                        let why = format!(
                            "{value} is not a 12-digit account ID; put the ID in quotes, as YAML \
                             reads one with a leading zero as another number"
                        );
                        refusals.push(Finding::refusal(Rule::IamInvalid, path(), why));
                    } else if compares_text(operator)
                        && !holds_an_account(key)
                        && warnings.len() < MOST_OF_EACH_EFFECT
                    {
                        let why = format!(
                            "is a number, which IAM will compare as the text \"{value}\"; put it \
                             in quotes, as YAML drops zeros"
                        );
                        warnings.push(Finding::warning(Rule::IamInvalid, path(), why));
                    }
                }
            }
        }
    }
    refusals.extend(warnings);
    refusals
}

fn members(object: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    object.and_then(Value::as_object).into_iter().flatten()
}

fn is_account_id(number: &Value) -> bool {
    let twelve_digits = 100_000_000_000..=999_999_999_999;
    number
        .as_u64()
        .is_some_and(|id| twelve_digits.contains(&id))
}

/// Such as `aws:ResourceAccount`, `kms:CallerAccount` or `aws:SourceOwner`. What a tag holds is
/// not known, whatever its name.
fn holds_an_account(key: &str) -> bool {
    let ends_with = |suffix: &&str| {
        let end = key
            .len()
            .checked_sub(suffix.len())
            .and_then(|at| key.get(at..));
        end.is_some_and(|end| end.eq_ignore_ascii_case(suffix))
    };
    !key.contains('/') && ["Account", "AccountId", "Owner"].iter().any(ends_with)
}

fn compares_text(operator: &str) -> bool {
    let name = operator.split_once(':').map_or(operator, |(_, name)| name);
    name.starts_with("String")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn findings(operator: &str, key: &str, values: Value) -> Vec<Finding> {
        let document = json!({"Statement": [{"Condition": {operator: {key: values}}}]});
        unquoted(&document, &FieldPath::of("spec"))
    }

    #[test]
    fn an_account_id_that_lost_its_zero_is_refused() {
        for key in [
            "aws:ResourceAccount",
            "KMS:calleraccount",
            "aws:SourceOwner",
        ] {
            let values = json!(["012345678901", 111122223333_u64, 12345678901_u64, 1.5e10]);
            let found = findings("ForAnyValue:StringNotEquals", key, values);
            let paths = found.iter().filter(|finding| finding.refuses());
            let paths: Vec<_> = paths.map(|finding| finding.path.to_string()).collect();
            let at =
                format!("spec.Statement[0].Condition[\"ForAnyValue:StringNotEquals\"][{key:?}]");
            assert_eq!(paths, [format!("{at}[2]"), format!("{at}[3]")]);
        }
    }

    #[test]
    fn another_number_draws_a_warning_only_where_it_is_compared_as_text() {
        let found = findings("StringEquals", "aws:ResourceTag/account", json!(83));
        assert!(matches!(&found[..], [only] if !only.refuses()), "{found:?}");
        assert_eq!(findings("NumericLessThan", "s3:TlsVersion", json!(1.2)), []);
    }
}
