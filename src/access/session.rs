//! A role as someone holds it: what it may do then, and what IAM knows of the caller.

use std::sync::LazyLock;

use super::{
    pod_identity::Association,
    role::{Role, RoleId, Roles},
};
use crate::{
    model::arn::{Arn, is_account_id, is_region},
    policy::{
        Call, Constraint, Context, EffectivePolicy, KeyValue, Policy, PrincipalKind, Statement,
        TAG_SESSION,
    },
    role::Part,
};

/// The keys, or their beginnings, whose values are the caller's to choose.
const CHOSEN_KEYS: [&str; 11] = [
    "aws:referer",
    "aws:requesttag/",
    "aws:securetransport",
    "aws:tagkeys",
    "aws:useragent",
    "s3:tlsversion",
    "s3:x-amz-",
    "sts:externalid",
    "sts:rolesessionname",
    "sts:sourceidentity",
    "sts:transitivetagkeys",
];

/// The keys that a role's own call never has.
const ABSENT_KEYS: [&str; 6] = [
    "aws:multifactorauthage",
    "aws:principalservicename",
    "aws:principalservicenameslist",
    "aws:sourceaccount",
    "aws:sourcearn",
    "aws:username",
];

static EVERYTHING: LazyLock<Policy> = LazyLock::new(|| {
    let allow = Statement::allow(Constraint::actions(["*"]), Constraint::resource("*"));
    Policy::new(vec![allow])
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Session {
    pub role: RoleId,
    pub start: Start,
    /// The role has been given every permission that its limits leave.
    pub is_widened: bool,
    pub has_lifted_boundary: bool,
    /// The role has removed the Denies of its own policies.
    pub has_dropped_denies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Start {
    Plain,
    /// With the tags and the session policy of one of `Roles::associations`.
    Association(usize),
    /// Further along a chain that began with Pod Identity's tags. Their values are not kept, so
    /// that all such chains share one session.
    InheritedTags,
}

/// The one who makes calls in a session.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub session: Session,
    pub role: &'a Role<'a>,
    roles: &'a Roles<'a>,
    association: Option<&'a Association<'a>>,
}

/// All that a widened session's permissions depend on. An administrator can widen every role of an
/// account, and few of those then differ.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Widened<'a> {
    account: &'a str,
    boundary_arn: Option<&'a str>,
    is_service_linked: bool,
    /// What each statement makes of this caller.
    readings: Vec<String>,
}

/// A caller, with what is known of one call's own keys.
pub struct Calling<'a> {
    caller: Caller<'a>,
    keys: &'a dyn Fn(&str) -> Option<KeyValue<'a>>,
}

impl Session {
    pub fn of(role: RoleId) -> Self {
        Self {
            role,
            start: Start::Plain,
            is_widened: false,
            has_lifted_boundary: false,
            has_dropped_denies: false,
        }
    }

    pub fn is_changed(self) -> bool {
        self.is_widened || self.has_lifted_boundary || self.has_dropped_denies
    }
}

impl<'a> Roles<'a> {
    pub fn caller(&'a self, session: Session) -> Option<Caller<'a>> {
        Some(Caller {
            session,
            role: self.get(session.role)?,
            roles: self,
            association: match session.start {
                Start::Association(index) => self.associations.get(index),
                _ => None,
            },
        })
    }
}

impl<'a> Caller<'a> {
    /// What the policies that were seen allow. `Role::is_partly_unseen` says if there are others.
    pub fn policy(&self) -> EffectivePolicy {
        let (model, text) = (self.role.model.as_ref(), |it: &'a Part<_>| {
            it.value.as_ref()
        });
        let allows_only;
        let identity: Vec<_> = if self.session.is_widened {
            vec![&*EVERYTHING]
        } else if self.session.has_dropped_denies {
            let policies = model.iter().flat_map(|model| &model.policies);
            let allows = policies.filter_map(text).flat_map(Policy::allows);
            allows_only = Policy::new(allows.cloned().collect());
            vec![&allows_only]
        } else {
            let policies = model.iter().flat_map(|model| &model.policies);
            policies.filter_map(text).collect()
        };
        let boundary = model.and_then(|model| model.boundary.as_ref());
        let boundary = boundary.filter(|_| !self.session.has_lifted_boundary);
        let single = boundary.into_iter().chain(self.session_policy());
        let scps = self.roles.scps.get(self.role.account()).into_iter();
        let scps = scps.flatten().filter(|_| !self.role.is_service_linked());
        let limits = (single.map(|policy| vec![text(policy)]))
            .chain(scps.map(|level| level.iter().map(text).collect()));
        EffectivePolicy::new(identity.into_iter().map(Some), limits)
    }

    /// `None` unless it is widened, and has no limit that is its alone.
    pub fn widened(&self) -> Option<Widened<'a>> {
        if !self.session.is_widened || self.session_policy().is_some() {
            return None;
        }
        let has_boundary = (self.role.model.as_ref()).is_some_and(|it| it.boundary.is_some());
        Some(Widened {
            account: self.role.account(),
            boundary_arn: match has_boundary && !self.session.has_lifted_boundary {
                true => Some(self.role.boundary_arn()?),
                false => None,
            },
            is_service_linked: self.role.is_service_linked(),
            readings: self
                .policy()
                .statements()
                .map(|it| self.reading_of(it))
                .collect(),
        })
    }

    /// Two callers of one account get the same text only if the statement treats them alike.
    pub fn reading_of(&self, statement: &Statement) -> String {
        // Assuming a role passes the inherited tags on, as tags of that request.
        let passed_on = |key: &str| {
            let tag = key.strip_prefix("aws:requesttag/")?;
            self.has_inherited(tag).then(|| self.tag(tag))
        };
        statement.reading_in(&self.calling(&passed_on), is_particular_to_caller)
    }

    /// It narrows the credentials that the pod gets, and not those that EKS uses on the way.
    pub fn session_policy(&self) -> Option<&'a Part<Policy>> {
        let association = self.association?;
        (association.policy.as_ref()).filter(|_| association.held == self.session.role)
    }

    /// Whether each role that it assumes must also let it tag the session.
    pub fn has_transitive_tags(&self) -> bool {
        self.session.start == Start::InheritedTags
            || self.association.is_some_and(Association::has_tags)
    }

    pub fn calling(self, keys: &'a dyn Fn(&str) -> Option<KeyValue<'a>>) -> Calling<'a> {
        Calling { caller: self, keys }
    }

    pub fn has_inherited(&self, tag: &str) -> bool {
        self.has_transitive_tags() && Association::is_tag(tag)
    }

    pub fn tag(&self, key: &str) -> KeyValue<'a> {
        if self.has_inherited(key) {
            return (self.association).map_or(KeyValue::Unknown, |it| it.tag(key));
        }
        if self.association.is_none() && self.may_be_tagged_by_caller() {
            return KeyValue::Unknown;
        }
        tag_of(self.role, key)
    }

    /// A session's tags go before the role's own.
    fn may_be_tagged_by_caller(&self) -> bool {
        let call = Call::new(TAG_SESSION, "*");
        let mut allows = self.role.trust().into_iter().flat_map(Policy::allows);
        allows.any(|allow| {
            let mut principals = allow.principals.iter();
            allow.names_action_of(&call)
                && principals.any(|it| matches!(it.kind, PrincipalKind::Aws | PrincipalKind::Bare))
        })
    }
}

/// The key is in lower case.
pub fn tag_of<'a>(role: &'a Role, key: &str) -> KeyValue<'a> {
    let Some(tags) = role.in_aws.map(|it| &it.tags) else {
        return KeyValue::Unknown;
    };
    let found = tags.iter().find(|(name, _)| name.to_lowercase() == key);
    found.map_or(KeyValue::Absent, |(_, value)| KeyValue::Is(value))
}

/// Whether two roles of one account can differ in this key.
pub fn is_particular_to_caller(key: &str) -> bool {
    key == "aws:principalarn"
        || key.starts_with("aws:principaltag/")
        || key
            .strip_prefix("aws:requesttag/")
            .is_some_and(Association::is_tag)
}

/// What a resource, which may be a pattern, says of the keys of a call on it.
pub fn key_of_resource<'a>(resource: &'a str, key: &str) -> Option<KeyValue<'a>> {
    let arn = Arn::parse_pattern(resource);
    match key {
        "aws:requestedregion" if is_region(arn.region) => Some(KeyValue::Is(arn.region)),
        // A bucket is in one region, which its ARN does not name.
        "aws:requestedregion" if arn.service == "s3" && arn.resource != "*" => {
            Some(KeyValue::Unknown)
        }
        "aws:resourceaccount" if is_account_id(arn.account) => Some(KeyValue::Is(arn.account)),
        _ => None,
    }
}

impl Context for Caller<'_> {
    fn value(&self, key: &str) -> KeyValue<'_> {
        let role = self.role;
        if let Some(tag) = key.strip_prefix("aws:principaltag/") {
            return self.tag(tag);
        }
        match key {
            "aws:principalarn" if role.is_account_known() => KeyValue::Is(&role.arn),
            "aws:principalaccount" if role.is_account_known() => KeyValue::Is(role.account()),
            "aws:principalorgid" => {
                let account = self.roles.aws.accounts.get(role.account());
                let organization = account.and_then(|it| it.organization_id.as_deref());
                organization.map_or(KeyValue::Unknown, KeyValue::Is)
            }
            "aws:principaltype" => KeyValue::Is("AssumedRole"),
            "aws:principalisawsservice" | "aws:multifactorauthpresent" => KeyValue::Is("false"),
            "aws:requestedregion" => KeyValue::Chosen,
            _ if CHOSEN_KEYS.iter().any(|start| key.starts_with(start)) => KeyValue::Chosen,
            _ if ABSENT_KEYS.contains(&key) => KeyValue::Absent,
            _ => KeyValue::Unknown,
        }
    }
}

impl Context for Calling<'_> {
    fn value(&self, key: &str) -> KeyValue<'_> {
        (self.keys)(key).unwrap_or_else(|| self.caller.value(key))
    }
}
