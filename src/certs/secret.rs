//! The stored form of the rotation's state.

use std::{collections::BTreeMap, time::SystemTime};

use jiff::Timestamp;
use k8s_openapi::ByteString;

use super::{
    material::{Authority, Certificate, Leaf},
    rotation::State,
};

pub const NAME: &str = "portreeve-certs";

const BUNDLE: &str = "ca.crt";
const SIGNER_KEY: &str = "ca.key";
const NEXT_KEY: &str = "next-ca.key";
const NEXT_TRUSTED_SINCE: &str = "next-ca-trusted-since";
const RETIRE_AT: &str = "retire-old-cas-at";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

pub type Data = BTreeMap<String, ByteString>;

/// Reads the valid entries. The rotation replaces those that are missing or damaged.
///
/// `injected` are the CAs that targets hold now. If the Secret has lost its signer, replicas still
/// present a certificate of one of those, so they stay in the bundle.
pub fn read(data: &Data, injected: &[Certificate], names: &[String]) -> State {
    let field = |key| data.get(key).map_or(&[][..], |value| &value.0);
    let time = |key| {
        let time: Timestamp = str::from_utf8(field(key)).ok()?.parse().ok()?;
        Some(SystemTime::from(time))
    };
    let mut candidates = Certificate::parse_bundle(field(BUNDLE));
    let has_key_for = |key, cas: &[Certificate]| Authority::find(field(key), cas).is_some();
    if !has_key_for(SIGNER_KEY, &candidates) && !has_key_for(NEXT_KEY, &candidates) {
        candidates.extend_from_slice(injected);
    }
    let mut trusted = Vec::new();
    for ca in candidates {
        if ca.is_ca && !trusted.contains(&ca) {
            trusted.push(ca);
        }
    }
    let signer = Authority::find(field(SIGNER_KEY), &trusted);
    let next = Authority::find(field(NEXT_KEY), &trusted);
    let leaf = Leaf::read(field(CERTIFICATE), field(KEY))
        .ok()
        .filter(|leaf| {
            let signed_by = |ca| leaf.certificate.is_signed_by(ca);
            leaf.certificate.covers(names)
                && match &signer {
                    Some(signer) => signed_by(&signer.certificate),
                    None => trusted.iter().any(signed_by),
                }
        });
    State {
        next_trusted_since: time(NEXT_TRUSTED_SINCE).filter(|_| next.is_some()),
        retire_at: time(RETIRE_AT),
        trusted,
        signer,
        next,
        leaf,
    }
}

pub fn write(state: &State) -> Data {
    let key = |ca: &Option<Authority>| ca.as_ref().map(|ca| ca.key_pem().into_bytes());
    let time = |time: Option<SystemTime>| Some(Timestamp::try_from(time?).ok()?.to_string().into());
    let leaf = state.leaf.as_ref();
    let fields = [
        (BUNDLE, Some(state.bundle().into_bytes())),
        (SIGNER_KEY, key(&state.signer)),
        (NEXT_KEY, key(&state.next)),
        (NEXT_TRUSTED_SINCE, time(state.next_trusted_since)),
        (RETIRE_AT, time(state.retire_at)),
        // Present even when empty: a Secret of type kubernetes.io/tls must have both.
        (
            CERTIFICATE,
            Some(
                leaf.map(|leaf| leaf.certificate.pem())
                    .unwrap_or_default()
                    .into(),
            ),
        ),
        (
            KEY,
            Some(leaf.map(|leaf| leaf.key_pem.clone()).unwrap_or_default()),
        ),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), ByteString(value?))))
        .collect()
}
