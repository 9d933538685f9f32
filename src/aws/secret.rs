//! The Secret that OpenShift's Cloud Credential Operator, or an administrator, provides.
//!
//! Its profile is read here, not by the SDK, whose reader would run a `credential_process` from
//! it or fall back to the node's role. No error repeats any of the Secret's text.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use k8s_openapi::ByteString;

pub const SECRET_NAME: &str = "portreeve-aws";

/// What the Secret holds.
#[derive(Clone, Debug, PartialEq)]
pub enum SecretCredentials {
    Keys(Keys),
    WebIdentity {
        role_arn: String,
        token_file: PathBuf,
    },
}

#[derive(Clone, PartialEq)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error("the Secret {SECRET_NAME} is unreadable")]
    Unreadable,
    #[error(
        "the Secret {SECRET_NAME} holds no credentials; it needs aws_access_key_id and \
         aws_secret_access_key, or under credentials a [default] profile with those or \
         with role_arn and web_identity_token_file"
    )]
    NoCredentials,
}

type Settings<'a> = BTreeMap<String, &'a str>;

impl SecretCredentials {
    /// Reads a Secret's data: its own keys if it has them, or else the profile in `credentials`.
    pub fn read(data: &BTreeMap<String, ByteString>) -> Result<Self, SecretError> {
        let own: Settings = data
            .iter()
            .filter_map(|(key, value)| Some((key.clone(), str::from_utf8(&value.0).ok()?.trim())))
            .collect();
        let profile = default_profile(own.get("credentials").copied().unwrap_or_default());
        Self::from_settings(&own)
            .or_else(|| Self::from_settings(&profile))
            .ok_or(SecretError::NoCredentials)
    }

    fn from_settings(settings: &Settings) -> Option<Self> {
        let get = |key| {
            settings
                .get(key)
                .filter(|value| !value.is_empty())
                .map(|&v| v.to_owned())
        };
        // Beside a role_arn, keys are meant only for assuming the role, so they are not used.
        if let Some(role_arn) = get("role_arn") {
            let token_file = get("web_identity_token_file")?.into();
            return Some(Self::WebIdentity {
                role_arn,
                token_file,
            });
        }
        Some(Self::Keys(Keys {
            id: get("aws_access_key_id")?,
            secret: get("aws_secret_access_key")?,
            session_token: get("aws_session_token"),
        }))
    }
}

fn default_profile(text: &str) -> Settings<'_> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines
        .skip_while(|line| !line.starts_with("[default]"))
        .skip(1)
        .take_while(|line| !line.starts_with('['))
        .filter_map(|line| line.split_once('='))
        // No value that is read holds a space, so what follows one is a comment.
        .filter_map(|(key, rest)| {
            Some((key.trim().to_lowercase(), rest.split_whitespace().next()?))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(data: &[(&str, &str)]) -> Result<SecretCredentials, SecretError> {
        let entry = |&(key, value): &(&str, &str)| (key.into(), ByteString(value.into()));
        SecretCredentials::read(&data.iter().map(entry).collect())
    }

    fn keys() -> SecretCredentials {
        SecretCredentials::Keys(Keys {
            id: "AKID".into(),
            secret: "s3/cr=t".into(),
            session_token: None,
        })
    }

    #[test]
    fn keys_are_read_however_they_were_saved() {
        let own = [
            ("aws_access_key_id", "AKID\n"),
            ("aws_secret_access_key", "s3/cr=t\r\n"),
        ];
        assert_eq!(read(&own), Ok(keys()));
        for profile in [
            "[default]\naws_access_key_id = AKID\naws_secret_access_key = s3/cr=t",
            "\u{feff}[default]\r\nAWS_ACCESS_KEY_ID=AKID # old\r\n# aws_access_key_id = X\r\n\r\n\
             aws_secret_access_key=s3/cr=t\r\n[other]\r\naws_access_key_id = OTHER\r\n",
        ] {
            assert_eq!(read(&[("credentials", profile)]), Ok(keys()));
        }
    }

    #[test]
    fn an_sts_profile_names_a_role_and_a_token() {
        let profile = "[default]\nsts_regional_endpoints = regional\n\
            role_arn = arn:aws:iam::111122223333:role/p\nweb_identity_token_file = /run/token";
        let role_arn = "arn:aws:iam::111122223333:role/p".into();
        let expected = SecretCredentials::WebIdentity {
            role_arn,
            token_file: "/run/token".into(),
        };
        assert_eq!(read(&[("credentials", profile)]), Ok(expected));
    }

    #[test]
    fn anything_else_is_an_error_that_repeats_none_of_it() {
        for profile in [
            "",
            "[default]\naws_access_key_id = s3cret",
            "[other]\naws_access_key_id = s3cret\naws_secret_access_key = s3cret",
            "[default]\ncredential_process = s3cret",
            "[default]\nrole_arn = s3cret\naws_access_key_id = a\naws_secret_access_key = b",
        ] {
            let error = read(&[("credentials", profile)]).unwrap_err().to_string();
            assert!(error.contains("holds no credentials") && !error.contains("s3cret"));
        }
        assert_eq!(format!("{:?}", keys()), "Keys(Keys { .. })");
    }
}
