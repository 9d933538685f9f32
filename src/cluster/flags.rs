//! Flag values that several commands share.

use std::time::Duration;

pub const DEFAULT_NAMESPACE: &str = "portreeve-system";

/// Portreeve's own namespace: the flag, else the pod's, else the default.
pub fn own_namespace(flag: Option<&str>) -> String {
    let chosen = flag
        .map(str::to_owned)
        .or_else(|| std::env::var("POD_NAMESPACE").ok());
    chosen.unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned())
}

/// A duration as Kubernetes writes them.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.parse::<kube::core::Duration>() {
        Ok(duration) if duration.is_negative() => Err("it must not be negative".into()),
        Ok(duration) => Ok(duration.into()),
        Err(error) => Err(format!("{error}; write it like 90s, 30m or 720h")),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|d| !d.is_zero())
        .ok_or_else(|| "it must be more than zero".into())
}
