//! What the process's variables say about AWS.

use aws_config::{meta::region::ProvideRegion, profile::ProfileFileRegionProvider};

use super::connection::CredentialSource;

#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub region: Option<String>,
    /// The region in the shared AWS configuration file, as on a laptop.
    pub profile_region: Option<String>,
    pub credentials: Option<CredentialSource>,
    /// IRSA's role.
    pub web_identity_role: Option<String>,
    /// `ROLEARN`: the role that an administrator made for Portreeve on OpenShift with STS.
    pub sts_role: Option<String>,
}

impl Environment {
    pub async fn load() -> Self {
        let profile_region = ProfileFileRegionProvider::new().region().await;
        Self {
            profile_region: profile_region.map(|region| region.to_string()),
            ..Self::variables()
        }
    }

    pub fn variables() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }

    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name| Some(lookup(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        // The SDK tries the sources in this order.
        let sources = [
            ("AWS_ACCESS_KEY_ID", CredentialSource::Environment),
            ("AWS_PROFILE", CredentialSource::Profile),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", CredentialSource::WebIdentity),
            (
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                CredentialSource::Container,
            ),
            (
                "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                CredentialSource::Container,
            ),
        ];
        Self {
            region: get("AWS_REGION").or_else(|| get("AWS_DEFAULT_REGION")),
            profile_region: None,
            credentials: sources
                .into_iter()
                .find_map(|(name, source)| get(name).map(|_| source)),
            web_identity_role: get("AWS_ROLE_ARN"),
            sts_role: get("ROLEARN"),
        }
    }
}
