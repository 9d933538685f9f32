//! The names that Kubernetes and IAM allow.

/// The most characters in the name of an IAM role.
pub const LONGEST_ROLE_NAME: usize = 64;

/// Whether Kubernetes allows this name for most objects, such as a ServiceAccount.
pub fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

pub fn is_namespace_name(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_object_name(name)
}

pub fn is_label_value(text: &str) -> bool {
    let inner = ['-', '_', '.'];
    text.len() <= 63
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || inner.contains(&c))
        && text.trim_matches(inner) == text
}

/// Whether the text can be a label's or an annotation's key.
pub fn is_qualified_name(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("none", text));
    is_object_name(domain) && !name.is_empty() && is_label_value(name)
}

#[cfg(test)]
#[test]
fn a_keys_domain_is_limited_only_as_a_whole_as_the_api_server_limits_it() {
    let key = |domain: usize, name: usize| format!("{}/{}", "d".repeat(domain), "n".repeat(name));
    assert!(is_qualified_name(&key(253, 63)));
    assert!(!is_qualified_name(&key(254, 63)) && !is_qualified_name(&key(253, 64)));
}
