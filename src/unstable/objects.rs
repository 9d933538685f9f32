//! What a replica does with one object, without a cluster, so that its memory can be measured.

use std::any::Any;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    audit, exceptions, iam_sync,
    inventory::Inventory,
    kinds,
    kinds::InventoryJudges,
    model::{ClusterIdentity, Raw},
    role::objects::RoleObject,
    server::{
        self,
        admission::{Answer, request},
    },
};

/// Answers an AdmissionReview under the guardrails and policies in `context`. True if admitted.
pub fn admit(review: &[u8], context: &[&Value]) -> anyhow::Result<bool> {
    let request = request::read(review)?;
    let (object, now) = (&request.review.object, Timestamp::now());
    let identity = ClusterIdentity {
        cluster: Some("test".into()),
        account: Some("123456789012".into()),
        region: Some("us-west-2".into()),
        oidc_issuer: Some("https://oidc.example.com/id/TEST".into()),
    };
    let inventory = Inventory::from_iter(context.iter().copied());
    let findings = (request.problem.map(|problem| vec![problem]))
        .or_else(|| kinds::judge_alone(object))
        .or_else(|| InventoryJudges::new(&inventory, identity, now).admit(object))
        .context("no webhook judges this kind")?;
    Ok(Answer::new(request.review.uid, &findings).allows())
}

/// Answers a ConversionReview.
pub fn convert(review: &[u8]) -> anyhow::Result<Vec<u8>> {
    let answer = server::conversion::answer(review).map_err(|(_, why)| anyhow!(why))?;
    Ok(serde_json::to_vec(&answer)?)
}

/// Takes an object as its watch does, audits it if its kind is audited, and gives what the cache
/// keeps of it.
pub fn watch(kind: &str, json: &str) -> anyhow::Result<Box<dyn Any>> {
    let raw: Raw = serde_json::from_str(json)?;
    if let Some(summary) = RoleObject::from_raw(&raw) {
        return Ok(Box::new(summary));
    }
    Ok(match kind {
        "Iamrole" => Box::new(iam_sync::fuzz::reduce_role(&raw)),
        "ServiceAccount" => Box::new(iam_sync::fuzz::reduce_service_account(&raw)),
        "PolicyException" => Box::new(exceptions::reduce_exception(&raw)),
        "Policy" => Box::new(exceptions::reduce_policy(&raw)),
        _ => audit::fuzz::reduce_and_scan(kind, &raw).context("no cache holds this kind")?,
    })
}

/// Reads one of the platform's objects into the rules that verdicts use.
pub fn read_rules(json: &str) -> anyhow::Result<()> {
    let object: Value = serde_json::from_str(json)?;
    let inventory = Inventory::from_iter([&object]);
    drop(InventoryJudges::new(
        &inventory,
        ClusterIdentity::default(),
        Timestamp::now(),
    ));
    Ok(())
}

/// The names of the audited kinds.
pub fn audited_kinds() -> impl Iterator<Item = &'static str> {
    audit::KINDS.iter().map(|kind| kind.name)
}
