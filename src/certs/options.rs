//! The flags that `serve` and `certs` share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::ServerName;

use super::targets::TargetName;
use crate::cluster::{self, NAME};

/// A thousand years. A certificate cannot state a time past the year 9999.
const LONGEST_LIFETIME_HOURS: u64 = 8_760_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The webhooks' URL when Portreeve runs outside the cluster; the certificate covers its host
    #[arg(
        long = "webhook-url",
        value_name = "URL",
        env = "PORTREEVE_WEBHOOK_URL"
    )]
    #[arg(value_parser = host)]
    webhook_host: Option<String>,
    /// How long a new CA lasts; it is replaced halfway through
    #[arg(long, env = "PORTREEVE_CA_LIFETIME", default_value = "8760h", value_parser = lifetime)]
    pub(super) ca_lifetime: Duration,
    /// How long a new serving certificate lasts; it is renewed halfway through
    #[arg(long, env = "PORTREEVE_CERT_LIFETIME", default_value = "720h", value_parser = lifetime)]
    pub(super) cert_lifetime: Duration,
    /// Serve tls.crt and tls.key from this folder, and make and inject nothing
    #[arg(long, env = "PORTREEVE_CERT_DIR", conflicts_with = "inject")]
    pub cert_dir: Option<PathBuf>,
    /// Also give the CA bundle to this webhook configuration or CRD, labelled or not
    #[arg(
        long,
        env = "PORTREEVE_INJECT",
        value_name = "KIND/NAME",
        value_delimiter = ','
    )]
    pub(super) inject: Vec<TargetName>,
}

impl Options {
    /// The names that the serving certificate must cover.
    pub(super) fn names(&self, namespace: &str) -> Vec<String> {
        let service = format!("{NAME}.{namespace}.svc");
        [service]
            .into_iter()
            .chain(self.webhook_host.clone())
            .collect()
    }
}

fn host(url: &str) -> anyhow::Result<String> {
    let url: hyper::Uri = url.parse()?;
    let host = url.host().filter(|_| url.scheme_str() == Some("https"));
    let host = host.context("write it like https://portreeve.example.com:9443")?;
    let host = host.trim_matches(['[', ']']);
    ServerName::try_from(host).map_err(|_| anyhow!("{host} is no DNS name or IP address"))?;
    Ok(host.to_owned())
}

fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = cluster::duration(text)?;
    ensure!(
        lifetime.as_secs() >= 2,
        "it must be 2s or more, as certificates count in whole seconds"
    );
    ensure!(
        lifetime <= Duration::from_hours(LONGEST_LIFETIME_HOURS),
        "it must be {LONGEST_LIFETIME_HOURS}h or less"
    );
    Ok(lifetime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_must_fit_in_a_certificate() {
        assert_eq!(lifetime("876000h").unwrap(), Duration::from_hours(876_000));
        for (text, why) in [("1s", "2s or more"), ("99999999h", "8760000h or less")] {
            let error = lifetime(text).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }

    #[test]
    fn a_webhook_url_gives_its_host() {
        assert_eq!(
            host("https://hook.example.com:9443/").unwrap(),
            "hook.example.com"
        );
        assert_eq!(host("https://[::1]:9443").unwrap(), "::1");
        assert!(
            host("http://127.0.0.1")
                .unwrap_err()
                .to_string()
                .contains("https://")
        );
        assert!(
            host("localhost:9443")
                .unwrap_err()
                .to_string()
                .contains("https://")
        );
    }
}
