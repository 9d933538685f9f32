//! The two servers that Portreeve is measured beside.

use std::{process::Command, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{
    load::Subject,
    support::{Identity, Port, Process, Scratch, Stack, eventually, repository, tool},
};

/// The first argument with which this program becomes the limit's server.
pub const AS_LIMIT: &str = "serve-limit";
const TO_LIMIT: &str = "judged-by-the-limit";

pub struct Reference {
    pub subject: Subject,
    _running: (Process, Port, Scratch),
}

pub fn serve_limit(address: &str, certificate: &str, key: &str) {
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let key = CertifiedKey::from_der(chain, key, &default_provider()).unwrap();
    let resolver = Arc::new(SingleCertAndKey::from(key));
    portreeve::unstable::allow_everything(address.parse().unwrap(), resolver).unwrap();
}

impl Reference {
    pub async fn limit() -> Self {
        Self::start(false, |address, certificate, key| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([AS_LIMIT, address, certificate, key]);
            command
        })
        .await
    }

    pub async fn opa() -> Self {
        Self::start(true, |address, certificate, key| {
            let mut command = tool("opa");
            command
                .args([
                    "run",
                    "--server",
                    "--skip-version-check",
                    "--log-level=error",
                ])
                .args(["--addr", address, "--tls-cert-file", certificate])
                .args(["--tls-private-key-file", key])
                .arg(repository("benches/admission/peer.rego"));
            command
        })
        .await
    }

    async fn start(judges: bool, command: impl Fn(&str, &str, &str) -> Command) -> Self {
        let (port, folder, identity) = (Port::reserve(), Scratch::create(), Identity::generate());
        let file = |name, content| folder.write(name, content).display().to_string();
        let (certificate, key) = (
            file("tls.crt", &identity.certificate),
            file("tls.key", &identity.key),
        );
        let process = Process::spawn(
            &command(&port.to_string(), &certificate, &key),
            folder.join("log"),
        );
        eventually("a reference server to listen", || {
            process.assert_running();
            TcpStream::connect(port.address())
        })
        .await;
        let subject = Subject {
            address: port.address(),
            path: "/",
            authority: identity.authority,
            pid: process.id(),
            judges,
        };
        Self {
            subject,
            _running: (process, port, folder),
        }
    }

    /// From now on the API server sends objects marked by [`for_the_limit`] here instead, through
    /// copies of Portreeve's webhooks.
    pub async fn take_marked_objects(&self, stack: &Stack) {
        let selector =
            |operator| json!({"matchExpressions": [{"key": TO_LIMIT, "operator": operator}]});
        for kind in [
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
        ] {
            let mut own = stack.get(kind, "", "portreeve").await.unwrap();
            let mut copy = own.clone();
            copy["metadata"] = json!({"name": "limit"});
            for webhook in own["webhooks"].as_array_mut().unwrap() {
                webhook["objectSelector"] = selector("DoesNotExist");
            }
            for webhook in copy["webhooks"].as_array_mut().unwrap() {
                webhook["objectSelector"] = selector("Exists");
                webhook["clientConfig"] = json!({
                    "url": format!("https://{}/", self.subject.address),
                    "caBundle": BASE64_STANDARD.encode(&self.subject.authority),
                });
            }
            stack.replace(own).await.unwrap();
            stack.create(copy).await.unwrap();
        }
        let greedy = for_the_limit(crate::objects::role("team-0", "probe", true));
        eventually("the limit to be asked", || stack.dry_run(&greedy)).await;
    }
}

pub fn for_the_limit(mut object: Value) -> Value {
    object["metadata"]["labels"][TO_LIMIT] = json!("true");
    object
}
