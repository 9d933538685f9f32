//! Questions that are near the one asked, and more likely to be what was meant.

use crate::model::arn::Arn;

/// Another resource to ask about, and why.
pub fn near_miss(action: &str, resource: &str) -> Option<(String, &'static str)> {
    let arn = Arn::parse(resource).filter(|_| !resource.ends_with('*'))?;
    let is_on_objects = action.to_lowercase().contains("object") || action.contains(['*', '?']);
    let (suffix, why) = match arn.service {
        "s3" if is_on_objects && resource.ends_with('/') => ("*", "A folder's objects end in *"),
        "s3" if is_on_objects && !arn.resource.contains('/') => {
            ("/*", "A bucket's objects end in /*")
        }
        "secretsmanager" if !has_secret_suffix(resource) => {
            ("-??????", "A secret's ARN ends in six random characters")
        }
        "logs" if arn.resource.starts_with("log-group:") => {
            (":*", "A log group's streams end in :*")
        }
        _ => return None,
    };
    Some((format!("{resource}{suffix}"), why))
}

/// A name such as `shop-secret` has the same shape, but the random one nearly always has a capital.
fn has_secret_suffix(arn: &str) -> bool {
    let (_, suffix) = arn.rsplit_once('-').unwrap_or_default();
    suffix.len() == 6 && !suffix.bytes().all(|byte| byte.is_ascii_lowercase())
}
