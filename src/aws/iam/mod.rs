//! The calls that Portreeve makes to IAM, and to EKS for associations. Nothing here decides anything.

mod association;
mod call;
mod rate;
mod role;

use std::time::Duration;

pub use association::{Association, AssociationChange, AssociationKey};
use aws_config::{SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_iam::types::{EntityType, Tag};
pub(super) use call::CallError;
pub use call::{CALLS, Error};
use futures::{FutureExt, TryFutureExt};
pub use rate::RateLimit;
pub use role::{Change, Grants, Role, RoleSettings, Tags, tag};
use serde_json::Value;
use tokio::sync::watch;

use crate::cluster::Priority;

const CALL_DEADLINE: Duration = Duration::from_secs(15);
/// A page holds every policy of its roles, and is in memory whole.
const ROLES_PER_PAGE: i32 = 200;

/// Sends a request builder under the rate limit. The SDK's builders share no trait.
macro_rules! send {
    ($client:expr, $action:expr, $request:expr) => {{
        let request = $request;
        $client
            .call($action, move || request.clone().send().err_into().boxed())
            .await
    }};
}

use send;

/// Gathers a list. The SDK's paginators would make calls that the rate limit does not see.
macro_rules! list {
    ($client:expr, $action:expr, $request:expr, $items:ident) => {{
        let (mut items, mut marker) = (Vec::new(), None);
        loop {
            let page = send!($client, $action, $request.set_marker(marker))?;
            items.extend_from_slice(page.$items());
            marker = page.marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                break items;
            }
        }
    }};
}

#[derive(Clone, Debug)]
pub struct Client {
    sdk: aws_sdk_iam::Client,
    eks: aws_sdk_eks::Client,
    limit: RateLimit,
    priority: watch::Receiver<Priority>,
}

impl Client {
    /// IAM has one region, and EKS the cluster's.
    pub fn new(iam: &SdkConfig, eks: &SdkConfig, limit: RateLimit) -> Self {
        let once = |config: &SdkConfig| {
            let timeouts = TimeoutConfig::builder().operation_timeout(CALL_DEADLINE);
            let config = config.to_builder().retry_config(RetryConfig::disabled());
            config.timeout_config(timeouts.build()).build()
        };
        Self {
            sdk: aws_sdk_iam::Client::new(&once(iam)),
            eks: aws_sdk_eks::Client::new(&once(eks)),
            limit,
            priority: watch::channel(Priority::Change).1,
        }
    }

    /// A client whose calls give way to more urgent ones at the rate limit.
    pub fn with_priority(&self, priority: watch::Receiver<Priority>) -> Self {
        Self {
            priority,
            ..self.clone()
        }
    }

    /// Visits the name and tags of every role in the account, keeping only a page at a time.
    pub async fn each_role(&self, mut visit: impl FnMut(String, &Tags)) -> Result<(), Error> {
        let mut marker = None;
        loop {
            let request = self
                .sdk
                .get_account_authorization_details()
                .filter(EntityType::Role)
                .max_items(ROLES_PER_PAGE)
                .set_marker(marker);
            let page = send!(self, "GetAccountAuthorizationDetails", request)?;
            for role in page.role_detail_list.into_iter().flatten() {
                if let Some(name) = role.role_name {
                    visit(name, &read_tags(role.tags));
                }
            }
            marker = page.marker.filter(|_| page.is_truncated);
            if marker.is_none() {
                return Ok(());
            }
        }
    }

    /// `None` only when IAM says that there is no such role. A denied read is an error.
    pub async fn role(&self, name: &str) -> Result<Option<Role>, Error> {
        let answer = if_found(send!(self, "GetRole", self.sdk.get_role().role_name(name)))?;
        answer
            .map(|answer| read_role("GetRole", answer.role))
            .transpose()
    }

    pub async fn grants(&self, role: &str) -> Result<Grants, Error> {
        let sdk = &self.sdk;
        let mut grants = Grants::default();
        for name in list!(
            self,
            "ListRolePolicies",
            sdk.list_role_policies().role_name(role),
            policy_names
        ) {
            let request = sdk.get_role_policy().role_name(role).policy_name(&name);
            if let Some(policy) = if_found(send!(self, "GetRolePolicy", request))? {
                grants.inline.insert(
                    name,
                    read_document("GetRolePolicy", &policy.policy_document)?,
                );
            }
        }
        let request = || sdk.list_attached_role_policies().role_name(role);
        let attached = list!(
            self,
            "ListAttachedRolePolicies",
            request(),
            attached_policies
        );
        grants
            .attached
            .extend(attached.into_iter().filter_map(|policy| policy.policy_arn));
        Ok(grants)
    }

    /// The document that a managed policy has in force.
    pub async fn managed_policy(&self, arn: &str) -> Result<Value, Error> {
        let policy = send!(self, "GetPolicy", self.sdk.get_policy().policy_arn(arn))?.policy;
        // What was vouched for is the whole ARN, with its path.
        let found = policy.as_ref().and_then(|it| it.arn());
        if found.is_some_and(|it| !it.eq_ignore_ascii_case(arn)) {
            return Err(Error::unreadable("GetPolicy", "it is about another ARN"));
        }
        let version = policy.and_then(|policy| policy.default_version_id);
        let request = self
            .sdk
            .get_policy_version()
            .policy_arn(arn)
            .set_version_id(version);
        let version = send!(self, "GetPolicyVersion", request)?.policy_version;
        read_document(
            "GetPolicyVersion",
            &version.and_then(|v| v.document).unwrap_or_default(),
        )
    }

    pub async fn instance_profiles(&self, role: &str) -> Result<Vec<String>, Error> {
        let request = || self.sdk.list_instance_profiles_for_role().role_name(role);
        let profiles = list!(
            self,
            "ListInstanceProfilesForRole",
            request(),
            instance_profiles
        );
        Ok(profiles
            .into_iter()
            .map(|profile| profile.instance_profile_name)
            .collect())
    }

    /// Returns the role if the change made it. Removing what has already gone succeeds.
    pub async fn apply(&self, role: &str, change: &Change) -> Result<Option<Role>, Error> {
        let (sdk, action) = (&self.sdk, change.action());
        macro_rules! write {
            ($request:expr) => {
                send!(self, action, $request.role_name(role)).map(drop)
            };
        }
        match change {
            Change::Create(settings) => {
                let request = sdk
                    .create_role()
                    .role_name(role)
                    .description(&settings.description)
                    .max_session_duration(settings.session_seconds)
                    .assume_role_policy_document(settings.trust.to_string())
                    .set_permissions_boundary(settings.boundary.clone())
                    .set_tags(Some(sdk_tags(action, &settings.tags)?));
                return read_role(action, send!(self, action, request)?.role).map(Some);
            }
            Change::SetDetails {
                description,
                session_seconds,
            } => {
                write!(
                    sdk.update_role()
                        .description(description)
                        .max_session_duration(*session_seconds)
                )?;
            }
            Change::SetTrust(document) => {
                write!(
                    sdk.update_assume_role_policy()
                        .policy_document(document.to_string())
                )?;
            }
            Change::SetBoundary(arn) => {
                write!(
                    sdk.put_role_permissions_boundary()
                        .permissions_boundary(arn)
                )?;
            }
            Change::Tag(tags) => write!(sdk.tag_role().set_tags(Some(sdk_tags(action, tags)?)))?,
            Change::Untag(keys) => write!(sdk.untag_role().set_tag_keys(Some(keys.clone())))?,
            Change::PutPolicy { name, document } => {
                write!(
                    sdk.put_role_policy()
                        .policy_name(name)
                        .policy_document(document.to_string())
                )?;
            }
            Change::Attach(arn) => write!(sdk.attach_role_policy().policy_arn(arn))?,
            Change::DeletePolicy(name) => {
                if_found(write!(sdk.delete_role_policy().policy_name(name)))?;
            }
            Change::Detach(arn) => {
                if_found(write!(sdk.detach_role_policy().policy_arn(arn)))?;
            }
            Change::Delete => {
                if_found(write!(sdk.delete_role()))?;
            }
        }
        Ok(None)
    }

    /// The audiences that an OIDC provider accepts, or `None` if there is no such provider.
    pub async fn oidc_audiences(&self, arn: &str) -> Result<Option<Vec<String>>, Error> {
        let get = self
            .sdk
            .get_open_id_connect_provider()
            .open_id_connect_provider_arn(arn);
        let provider = if_found(send!(self, "GetOpenIDConnectProvider", get))?;
        Ok(provider.map(|provider| provider.client_id_list.unwrap_or_default()))
    }

    pub async fn create_oidc_provider(&self, host: &str, audience: &str) -> Result<(), Error> {
        let create = self
            .sdk
            .create_open_id_connect_provider()
            .url(format!("https://{host}"))
            .client_id_list(audience);
        send!(self, "CreateOpenIDConnectProvider", create).map(drop)
    }
}

fn if_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

fn read_role(action: &'static str, role: Option<aws_sdk_iam::types::Role>) -> Result<Role, Error> {
    let role = role.ok_or_else(|| Error::unreadable(action, "it holds no role"))?;
    // A role that is moments old can be given with its ID in place of its ARN.
    if !role.arn.starts_with("arn:") {
        return Err(Error::unreadable(action, "the new role has no ARN yet"));
    }
    let trust = role
        .assume_role_policy_document
        .as_deref()
        .unwrap_or("null");
    let settings = RoleSettings {
        description: role.description.unwrap_or_default(),
        session_seconds: role.max_session_duration.unwrap_or_default(),
        trust: read_document(action, trust)?,
        boundary: role
            .permissions_boundary
            .and_then(|boundary| boundary.permissions_boundary_arn),
        tags: read_tags(role.tags),
    };
    Ok(Role {
        name: role.role_name,
        id: role.role_id,
        arn: role.arn,
        settings,
    })
}

fn read_tags(tags: Option<Vec<Tag>>) -> Tags {
    let tags = tags.into_iter().flatten();
    tags.map(|tag| (tag.key, tag.value)).collect()
}

fn read_document(action: &'static str, encoded: &str) -> Result<Value, Error> {
    let json: Vec<u8> = percent_encoding::percent_decode_str(encoded).collect();
    serde_json::from_slice(&json).map_err(|error| Error::unreadable(action, error))
}

fn sdk_tags(action: &'static str, tags: &Tags) -> Result<Vec<Tag>, Error> {
    let tags = tags
        .iter()
        .map(|(key, value)| Tag::builder().key(key).value(value).build());
    tags.collect::<Result<_, _>>()
        .map_err(|error| Error::unreadable(action, error))
}
