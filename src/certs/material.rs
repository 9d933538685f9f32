//! Certificates and keys: making, reading and checking them.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::{
    client::verify_server_name,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate};

/// An API server whose clock is behind ours would refuse a certificate that starts now.
const BACKDATE: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("tls.crt holds no PEM certificate")]
    NoCertificate,
    #[error("tls.key holds no PEM private key")]
    NoKey,
    #[error("tls.key does not go with tls.crt: {0}")]
    Mismatch(#[from] rustls::Error),
    #[error("cannot make a certificate: {0}")]
    Make(#[from] rcgen::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    der: CertificateDer<'static>,
    pub expires: SystemTime,
    pub is_ca: bool,
}

impl Certificate {
    /// The certificates in a PEM bundle. Blocks that cannot be parsed are skipped.
    pub fn parse_bundle(pem: &[u8]) -> Vec<Self> {
        let blocks = CertificateDer::pem_slice_iter(pem).flatten();
        blocks.filter_map(Self::from_der).collect()
    }

    fn from_der(der: CertificateDer<'static>) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(&der).ok()?;
        let seconds = u64::try_from(parsed.validity().not_after.timestamp()).ok()?;
        Some(Self {
            expires: UNIX_EPOCH + Duration::from_secs(seconds),
            is_ca: parsed.is_ca(),
            der,
        })
    }

    pub fn pem(&self) -> String {
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        pem::encode_config(&Pem::new("CERTIFICATE", self.der.to_vec()), config)
    }

    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        let (Some(own), Some(issuer)) = (self.parsed(), issuer.parsed()) else {
            return false;
        };
        own.issuer() == issuer.subject() && own.verify_signature(Some(issuer.public_key())).is_ok()
    }

    pub fn covers(&self, names: &[String]) -> bool {
        ParsedCertificate::try_from(&self.der).is_ok_and(|parsed| {
            names.iter().all(|name| {
                ServerName::try_from(name.as_str())
                    .is_ok_and(|name| verify_server_name(&parsed, &name).is_ok())
            })
        })
    }

    fn parsed(&self) -> Option<X509Certificate<'_>> {
        Some(parse_x509_certificate(&self.der).ok()?.1)
    }
}

/// A CA whose key we hold.
#[derive(Clone)]
pub struct Authority {
    pub certificate: Certificate,
    key: Arc<KeyPair>,
}

impl Authority {
    pub fn generate(now: SystemTime, lifetime: Duration) -> Result<Self, Error> {
        let name = format!("portreeve-ca-{:08x}", rand::random::<u32>());
        let mut params = params(&name, &[], now, whole_second(now + lifetime))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let certificate = Certificate::from_der(params.self_signed(&key)?.into());
        Ok(Self {
            certificate: certificate.ok_or(Error::NoCertificate)?,
            key: key.into(),
        })
    }

    /// The one of `candidates` that this key belongs to, if it can sign.
    pub fn find(key_pem: &[u8], candidates: &[Certificate]) -> Option<Self> {
        let key = KeyPair::from_pem(str::from_utf8(key_pem).ok()?).ok()?;
        let public = key.subject_public_key_info();
        let certificate = candidates.iter().find(|candidate| {
            candidate
                .parsed()
                .is_some_and(|parsed| parsed.public_key().raw == public)
        })?;
        Issuer::from_ca_cert_der(&certificate.der, &key).ok()?;
        Some(Self {
            certificate: certificate.clone(),
            key: key.into(),
        })
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// The certificate expires no later than the CA, since it cannot be verified after that.
    pub fn issue(
        &self,
        names: &[String],
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<Leaf, Error> {
        let expires = whole_second(now + lifetime).min(self.certificate.expires);
        let mut params = params("portreeve", names, now, expires)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der, &*self.key)?;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &issuer)?;
        Leaf::read(certificate.pem().as_bytes(), key.serialize_pem().as_bytes())
    }
}

/// A serving certificate, and the key that goes with it.
#[derive(Clone)]
pub struct Leaf {
    pub certificate: Certificate,
    pub key_pem: Vec<u8>,
    pub tls: Arc<CertifiedKey>,
}

impl Leaf {
    /// Intermediate certificates may follow the first.
    pub fn read(chain_pem: &[u8], key_pem: &[u8]) -> Result<Self, Error> {
        let chain = Certificate::parse_bundle(chain_pem);
        let certificate = chain.first().ok_or(Error::NoCertificate)?.clone();
        // The parser's own message can quote the key.
        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| Error::NoKey)?;
        let chain = chain.into_iter().map(|link| link.der).collect();
        Ok(Self {
            certificate,
            key_pem: key_pem.to_vec(),
            tls: CertifiedKey::from_der(chain, key, &default_provider())?.into(),
        })
    }
}

fn params(
    subject: &str,
    names: &[String],
    now: SystemTime,
    expires: SystemTime,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (now - BACKDATE).into();
    params.not_after = expires.into();
    Ok(params)
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

/// Rounds up, so that a lifetime of seconds is not cut short.
fn whole_second(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(unix_seconds(time) + 1)
}
