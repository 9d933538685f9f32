//! The annotations by which EKS gives a ServiceAccount's pods their role.

use std::collections::BTreeMap;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::core::v1::{ObjectReference, ServiceAccount};
use kube::{
    Resource,
    api::{Patch, PatchParams, PostParams},
    core::{ApiResource, Request},
};
use serde_json::json;

use super::binding_plan::plan_bindings;
use crate::{
    cluster::{Cache, Cluster, EventType, Source},
    iam_sync::judge::RoleInNamespace,
    model::{Raw, quoted, shortened},
};

const ROLE_ARN: &str = "eks.amazonaws.com/role-arn";
const REGIONAL_STS: &str = "eks.amazonaws.com/sts-regional-endpoints";
/// Shows that Portreeve wrote the other two, and so may take them away.
const BOUND_BY: &str = "portreeve.dev/iamrole";
/// The ARN that Portreeve wrote, which tells it from someone else's even if the status is lost.
const WRITTEN_ROLE_ARN: &str = "portreeve.dev/written-role-arn";
// What someone else had written. It is kept on the ServiceAccount, so no restart loses it.
const PREVIOUS_ROLE_ARN: &str = "portreeve.dev/previous-role-arn";
const PREVIOUS_REGIONAL_STS: &str = "portreeve.dev/previous-sts-regional-endpoints";

pub const REPLACED: &str = "ReplacedAnnotation";
/// Longer than any role's ARN or Iamrole's name, so a value that is cut matches none.
const LONGEST_CACHED: usize = 640;
const CONFLICTS: ConstantBuilder =
    ConstantBuilder::new().with_delay(std::time::Duration::from_millis(50));

type Annotations = BTreeMap<String, String>;
/// A merge patch: `None` removes an annotation.
type Edits<'a> = BTreeMap<&'static str, Option<&'a str>>;

/// A ServiceAccount, with the role that it names. One that names none may be waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub name: String,
    pub role_arn: Option<String>,
    has_regional_sts: bool,
    pub bound_by: Option<String>,
}

impl Binding {
    pub fn source() -> Source {
        Source::for_kind::<ServiceAccount>()
    }

    pub fn from_raw(raw: &Raw) -> Self {
        let annotation = |key| raw.metadata.annotations.as_ref()?.get(key);
        let get = |key| Some(shortened(annotation(key)?, LONGEST_CACHED).into_owned());
        Self {
            name: raw.key().name,
            role_arn: get(ROLE_ARN),
            has_regional_sts: annotation(REGIONAL_STS).is_some(),
            bound_by: get(BOUND_BY),
        }
    }

    /// Whether its pods get this role.
    pub fn works_for(&self, role_arn: &str, regional_sts: bool) -> bool {
        self.role_arn.as_deref() == Some(role_arn) && (self.has_regional_sts || !regional_sts)
    }
}

/// The ServiceAccounts that should point at a role.
#[derive(Clone, Copy, Default)]
pub struct WantedBindings<'a> {
    pub names: &'a [String],
    /// They stay as they are.
    pub kept: &'a [String],
    pub role_arn: &'a str,
    pub regional_sts: bool,
    /// Whether one that is missing is left for someone else to make.
    pub awaits_accounts: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot annotate the ServiceAccount {name:?}: {}", shortened(&.error.to_string(), 512))]
    Annotate {
        name: String,
        error: Box<kube::Error>,
    },
    #[error("the ServiceAccount {name:?} belongs to the Iamrole {owner:?}; name it in only one")]
    Taken { name: String, owner: String },
}

/// Annotates the wanted ServiceAccounts, and releases those that this Iamrole no longer names.
/// `replaced` gains a note for each that had pointed at someone else's role.
pub async fn bind(
    cluster: &Cluster,
    bindings: &Cache<Binding>,
    subject: RoleInNamespace<'_>,
    wanted: WantedBindings<'_>,
    replaced: &mut Vec<String>,
) -> Result<(), BindError> {
    let (namespace, iamrole) = (&subject.role.key.namespace, &subject.role.key.name);
    let accounts = Accounts {
        cluster,
        namespace,
        claim: Claim {
            iamrole,
            recorded_arn: subject.role.recorded.arn.as_deref(),
            wanted,
        },
    };
    let failed = |name: &str, error| BindError::Annotate {
        name: name.to_owned(),
        error: Box::new(error),
    };
    let is_conflict = |error: &kube::Error| matches!(error, kube::Error::Api(it) if it.code == 409);

    let cached = bindings.in_namespace(namespace);
    let plan = plan_bindings(subject, wanted, &cached);
    let mut result = plan.taken.last().map_or(Ok(()), |&(name, owner)| {
        Err(BindError::Taken {
            name: name.to_owned(),
            owner: owner.to_owned(),
        })
    });
    for name in plan.release {
        let release = || accounts.release(name);
        if let Err(error) = release.retry(CONFLICTS).when(is_conflict).await {
            result = Err(failed(name, error));
        }
    }
    for name in plan.annotate {
        let annotate = || accounts.annotate(name);
        match annotate.retry(CONFLICTS).when(is_conflict).await {
            Ok(note) => replaced.extend(note),
            Err(error) => result = Err(failed(name, error)),
        }
    }
    result
}

fn resource() -> ApiResource {
    ApiResource::erase::<ServiceAccount>(&())
}

/// One Iamrole's claim on ServiceAccounts.
struct Claim<'a> {
    iamrole: &'a str,
    /// The role that it had before this sync.
    recorded_arn: Option<&'a str>,
    wanted: WantedBindings<'a>,
}

impl<'a> Claim<'a> {
    /// The edits that point a ServiceAccount at the role, and the other role that they displace.
    fn annotate(&self, held: &'a Annotations) -> (Edits<'a>, Option<&'a str>) {
        let get = |key| held.get(key).map(String::as_str);
        let role_arn = self.wanted.role_arn;
        let mut edits = Edits::from([
            (BOUND_BY, Some(self.iamrole)),
            (ROLE_ARN, Some(role_arn)),
            (WRITTEN_ROLE_ARN, Some(role_arn)),
        ]);
        let is_untouched = get(BOUND_BY).or(get(PREVIOUS_ROLE_ARN)).is_none();
        let theirs = get(ROLE_ARN).filter(|arn| is_untouched || !self.is_ours(arn, held));
        edits.extend(theirs.map(|arn| (PREVIOUS_ROLE_ARN, Some(arn))));
        // Someone else's choice of endpoint works with any role, so it stays.
        match get(REGIONAL_STS) {
            None if self.wanted.regional_sts => edits.extend([(REGIONAL_STS, Some("true"))]),
            Some("true") if is_untouched => edits.extend([(PREVIOUS_REGIONAL_STS, Some("true"))]),
            _ => {}
        }
        edits.retain(|key, value| held.get(*key).map(String::as_str) != *value);
        let is_news = edits.contains_key(PREVIOUS_ROLE_ARN);
        (edits, theirs.filter(|arn| is_news && *arn != role_arn))
    }

    /// The edits that leave a ServiceAccount as others had made it.
    fn release(&self, held: &'a Annotations) -> Edits<'a> {
        let get = |key| held.get(key).map(String::as_str);
        if get(BOUND_BY) != Some(self.iamrole) {
            return Edits::new();
        }
        let marks = [
            BOUND_BY,
            WRITTEN_ROLE_ARN,
            PREVIOUS_ROLE_ARN,
            PREVIOUS_REGIONAL_STS,
        ];
        let mut edits = Edits::from(marks.map(|key| (key, None)));
        // If it has since been pointed at another role, only the marks are Portreeve's.
        if get(ROLE_ARN).is_none_or(|arn| self.is_ours(arn, held)) {
            edits.insert(ROLE_ARN, get(PREVIOUS_ROLE_ARN));
            if get(REGIONAL_STS) == Some("true") {
                edits.insert(REGIONAL_STS, get(PREVIOUS_REGIONAL_STS));
            }
        }
        edits
    }

    /// The first release did not record what it wrote, so the Iamrole's own ARNs count too.
    fn is_ours(&self, arn: &str, held: &Annotations) -> bool {
        held.get(WRITTEN_ROLE_ARN)
            .is_some_and(|written| written == arn)
            || arn == self.wanted.role_arn
            || Some(arn) == self.recorded_arn
    }
}

/// Each write is made from a fresh read and conflicts with any other, so no value is lost.
struct Accounts<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    claim: Claim<'a>,
}

impl Accounts<'_> {
    /// Returns a note if another role was displaced.
    async fn annotate(&self, name: &str) -> kube::Result<Option<String>> {
        let Some((account, held)) = self.read(name).await? else {
            if self.claim.wanted.awaits_accounts {
                return Ok(None);
            }
            let none = Annotations::new();
            return self
                .create(name, &self.claim.annotate(&none).0)
                .await
                .map(|()| None);
        };
        let (edits, displaced) = self.claim.annotate(&held);
        self.patch(&account, &edits).await?;
        let Some(displaced) = displaced else {
            return Ok(None);
        };
        let note = format!(
            "the ServiceAccount {name:?} had {ROLE_ARN} {}, which is replaced until the Iamrole \
             {:?} stops naming it",
            quoted(displaced),
            self.claim.iamrole
        );
        let cluster = self.cluster;
        cluster
            .event(account, EventType::Warning, REPLACED, &note)
            .await;
        Ok(Some(note))
    }

    async fn release(&self, name: &str) -> kube::Result<()> {
        match self.read(name).await? {
            Some((account, held)) => self.patch(&account, &self.claim.release(&held)).await,
            None => Ok(()),
        }
    }

    /// A list of one needs no permission beyond the watch's. A team can make a ServiceAccount
    /// large, so only its annotations are kept.
    async fn read(&self, name: &str) -> kube::Result<Option<(ObjectReference, Annotations)>> {
        let source = Binding::source().in_namespace(self.namespace).named(name);
        let mut found = None;
        let keep = |mut account: Raw| {
            let reference = ObjectReference {
                resource_version: account.metadata.resource_version.take(),
                ..account.object_ref(&resource())
            };
            found = Some((reference, account.metadata.annotations.unwrap_or_default()));
        };
        source.list(&self.cluster.client, keep).await?;
        Ok(found)
    }

    async fn patch(&self, account: &ObjectReference, edits: &Edits<'_>) -> kube::Result<()> {
        if edits.is_empty() {
            return Ok(());
        }
        let (name, version) = (account.name.as_deref(), &account.resource_version);
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": edits}});
        let request = self.request().patch(
            name.unwrap_or_default(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        );
        let request = request.map_err(kube::Error::BuildRequest)?;
        match self.cluster.client.request_stream(request).await {
            Ok(answer) => {
                let discarded = futures::io::copy_buf(answer, &mut futures::io::sink()).await;
                discarded.map(drop).map_err(kube::Error::ReadEvents)
            }
            // The watch reports the deletion, and the next sync makes it again.
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn request(&self) -> Request {
        Request::new(Raw::url_path(&resource(), Some(self.namespace)))
    }

    async fn create(&self, name: &str, annotations: &Edits<'_>) -> kube::Result<()> {
        let account = json!({"metadata": {"name": name, "annotations": annotations}});
        let request = self
            .request()
            .create(&PostParams::default(), account.to_string().into_bytes());
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.cluster.client.request_text(request).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(iamrole: &str) -> Claim<'_> {
        Claim {
            iamrole,
            recorded_arn: None,
            wanted: WantedBindings {
                role_arn: iamrole,
                regional_sts: true,
                ..WantedBindings::default()
            },
        }
    }

    fn patched(held: &Annotations, edits: Edits) -> Annotations {
        let mut held = held.clone();
        for (key, value) in edits {
            held.remove(key);
            held.extend(value.map(|value| (key.into(), value.into())));
        }
        held
    }

    #[test]
    fn whatever_others_wrote_is_put_back_even_after_a_change_of_iamrole() {
        for arn in [None, Some("other"), Some("first"), Some("")] {
            for regional in [None, Some("true"), Some("false")] {
                let theirs = Edits::from([(ROLE_ARN, arn), (REGIONAL_STS, regional)]);
                let before = patched(&Annotations::new(), theirs);
                let (edits, displaced) = claim("first").annotate(&before);
                assert_eq!(displaced, arn.filter(|arn| *arn != "first"));
                let bound = patched(&before, edits);
                assert_eq!(bound[ROLE_ARN], "first");
                assert_eq!(bound[REGIONAL_STS], regional.unwrap_or("true"));
                assert_eq!(claim("first").annotate(&bound), (Edits::new(), None));

                let moved = patched(&bound, claim("second").annotate(&bound).0);
                assert_eq!(claim("first").release(&moved), Edits::new());
                assert_eq!(patched(&moved, claim("second").release(&moved)), before);
            }
        }
    }

    #[test]
    fn what_others_wrote_is_put_back_when_the_status_is_lost_or_the_mark_was_copied() {
        let theirs = patched(&Annotations::new(), [(ROLE_ARN, Some("other"))].into());
        let copied = patched(&theirs, [(BOUND_BY, Some("elsewhere"))].into());
        let with_role = |role_arn| {
            let mut claim = claim("api");
            claim.wanted.role_arn = role_arn;
            claim
        };
        for before in [&theirs, &copied] {
            let bound = patched(before, with_role("old").annotate(before).0);
            let rebound = patched(&bound, with_role("new").annotate(&bound).0);
            for held in [bound, rebound] {
                assert_eq!(patched(&held, with_role("").release(&held)), theirs);
            }
        }
    }

    #[test]
    fn a_writer_that_keeps_putting_its_value_back_is_news_only_once() {
        let overwrite = |held: &Annotations| patched(held, [(ROLE_ARN, Some("other"))].into());
        let none = Annotations::new();
        let mut held = patched(&none, claim("api").annotate(&none).0);
        for expected in [Some("other"), None] {
            let overwritten = overwrite(&held);
            let (edits, displaced) = claim("api").annotate(&overwritten);
            assert_eq!(displaced, expected);
            held = patched(&overwritten, edits);
        }
        assert_eq!(
            patched(&held, claim("api").release(&held)),
            overwrite(&none)
        );
    }

    #[test]
    fn the_cache_keeps_little_of_huge_annotations() {
        let huge = "x".repeat(120_000);
        let account =
            json!({"metadata": {"name": "a", "annotations": {ROLE_ARN: huge, BOUND_BY: huge}}});
        let binding = Binding::from_raw(&serde_json::from_str(&account.to_string()).unwrap());
        assert!(format!("{binding:?}").len() < 1500);
    }
}
