//! The reasons why part of a role's policy could mean more than one thing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ambiguity {
    UnknownKeyType,
    EmptyOperator,
    WildcardInDefault,
    VariableWithoutValue,
    SingleValueOperatorOnSet,
    ForAnyValueIfExists,
    VariableUnderBool,
    ShortArnInCondition,
    EmptyString,
    ShortResource,
    InnerWildcard,
}

impl Ambiguity {
    /// Completes "because ...".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::UnknownKeyType => {
                "the guardrail does not compare this key, so its type is not known"
            }
            Self::EmptyOperator => "AWS does not define an operator with no keys",
            Self::WildcardInDefault => {
                "AWS does not say whether a wildcard in a variable's default is one"
            }
            Self::VariableWithoutValue => {
                "AWS may void the whole statement when a variable has no value"
            }
            Self::SingleValueOperatorOnSet => {
                "AWS does not define an operator without ForAllValues or ForAnyValue on a set"
            }
            Self::ForAnyValueIfExists => "AWS does not define ForAnyValue together with IfExists",
            Self::VariableUnderBool => "AWS may not replace a variable under Bool",
            Self::ShortArnInCondition => {
                "AWS does not say how an ARN of fewer than six fields is matched"
            }
            Self::EmptyString => "AWS may take the empty string for no value",
            Self::ShortResource => {
                "AWS may complete an ARN of fewer than six fields by adding wildcards at its end"
            }
            Self::InnerWildcard => "AWS says only of a * that ends a field that it matches a colon",
        }
    }
}
