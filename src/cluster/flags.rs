//! Flag values that several commands share.

use std::time::Duration;

use anyhow::{anyhow, ensure};

pub const DEFAULT_NAMESPACE: &str = "portreeve-system";

/// Portreeve's own namespace: the flag, else the pod's, else the default.
pub fn own_namespace(flag: Option<&str>) -> String {
    let chosen = flag
        .map(str::to_owned)
        .or_else(|| std::env::var("POD_NAMESPACE").ok());
    chosen.unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned())
}

/// A duration as Kubernetes writes them.
pub fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration: kube::core::Duration = text
        .parse()
        .map_err(|error| anyhow!("{error}; write it like 90s, 30m or 720h"))?;
    ensure!(!duration.is_negative(), "it must not be negative");
    Ok(duration.into())
}

pub fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = duration(text)?;
    ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}
