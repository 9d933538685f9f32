//! Reads the roles of a Terraform or OpenTofu plan, each with all that attaches to it afterwards.

mod deferred;
mod links;
mod plan;
mod planned;

use std::collections::HashMap;

use serde_json::Value;

pub use self::planned::{PlannedRole, address_of};
use self::{
    links::{Links, Owner},
    plan::{Plan, Resource, has_mark, listed},
};
use super::{
    ManagedPolicy, Part,
    aws::{managed_text, parse_at},
    declared::claims_ownership,
};
use crate::{
    model::{
        AwsInventory, AwsRole, FieldPath, Finding, Rule,
        arn::{Arn, NO_ACCOUNT},
        at, items, items_at, text_at,
    },
    policy::{Kind, Policy},
};

/// A role that exists lists each policy itself too, and IAM takes far fewer than half as many.
const MOST_POLICIES: usize = 100;
/// In a finding's path, what a role has in AWS that the plan does not show.
const IN_AWS: &str = "roleInAws";

pub struct PlanReader<'a> {
    plan: Plan<'a>,
    aws: &'a AwsInventory,
    /// By ARN.
    policies: HashMap<String, Resource<'a>>,
    /// The texts of `aws_iam_policy` data sources, by ARN, and whether each is sensitive.
    looked_up: HashMap<&'a str, (&'a str, bool)>,
    pub account: Option<String>,
    partition: &'a str,
}

impl<'a> PlanReader<'a> {
    pub fn new(
        plan: &'a Value,
        aws: &'a AwsInventory,
        account: Option<&str>,
        partition: &'a str,
    ) -> Self {
        let (mut modules, mut data) =
            (vec![at(plan, "prior_state.values.root_module")], Vec::new());
        while let Some(module) = modules.pop() {
            modules.extend(items_at(module, "child_modules"));
            data.extend(
                items_at(module, "resources")
                    .iter()
                    .filter(|it| text_at(it, "mode") == "data"),
            );
        }
        let of_kind = |kind| {
            data.iter()
                .copied()
                .filter(move |it| text_at(it, "type") == kind)
        };
        let mut callers = of_kind("aws_caller_identity").map(|it| text_at(it, "values.account_id"));
        let caller = callers
            .next()
            .filter(|first| callers.all(|it| it == *first));
        let looked_up = of_kind("aws_iam_policy").map(|it| {
            let is_sensitive = has_mark(at(it, "sensitive_values"));
            (
                text_at(it, "values.arn"),
                (text_at(it, "values.policy"), is_sensitive),
            )
        });
        let mut reader = Self {
            plan: Plan::new(plan),
            aws,
            policies: HashMap::new(),
            looked_up: looked_up.collect(),
            account: account.or(caller).map(str::to_owned),
            partition,
        };
        let policies = reader
            .plan
            .of_kind("aws_iam_policy")
            .filter(|it| it.remains());
        reader.policies = policies
            .filter_map(|it| Some((reader.arn_of(it)?, it)))
            .collect();
        reader
    }

    /// Each is read as it is asked for.
    pub fn roles(&self) -> impl Iterator<Item = PlannedRole> {
        let all = links::by_role(&self.plan, self.aws, self.account.as_deref()).into_iter();
        all.map(|(owner, links)| self.read(owner, &links))
    }

    /// The position in `resource_changes` of each address.
    pub fn positions(&self) -> HashMap<&'a str, usize> {
        self.plan
            .resources
            .iter()
            .map(|it| (it.address(), it.position))
            .collect()
    }

    /// The addresses of the roles that this reader does not know the type of.
    pub fn unread(&self) -> impl Iterator<Item = &'a str> {
        let all = self
            .plan
            .resources
            .iter()
            .filter(|it| it.is_managed() && it.remains());
        let unread = all.filter(|it| it.kind().starts_with("awscc_iam_role"));
        unread.map(|it| it.address())
    }

    /// The address and the ARN of each existing policy whose text the plan changes.
    pub fn edited_policies(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let edited = self
            .plan
            .resources
            .iter()
            .filter(|it| it.is_edited_policy());
        edited.map(|it| (it.address(), it.before("arn")))
    }

    fn read(&self, owner: Owner<'a>, links: &Links<'a>) -> PlannedRole {
        let (Owner::Role(first) | Owner::Elsewhere(first, ..) | Owner::Unknown(first, _)) = owner;
        let mut planned = PlannedRole {
            address: first.address().to_owned(),
            ..PlannedRole::default()
        };
        for (association, field, namespace) in &links.associations {
            planned.has_sensitive_association |=
                association.is_sensitive(field) || association.is_sensitive("namespace_config");
            match namespace {
                Some(name) => planned.associated.push((*name).to_owned()),
                None => planned.unplaced.push(association.path(field)),
            }
        }
        match owner {
            Owner::Role(role) => self.read_identity(role, &mut planned),
            Owner::Elsewhere(_, name, _) => planned.role.role.name.value = Some(name.to_owned()),
            Owner::Unknown(_, field) => planned.unplaced.push(first.path(field)),
        }
        let count = links.count_policies(owner);
        if count > MOST_POLICIES {
            let why = format!(
                "its role has {count} policies, and Portreeve's limit is {MOST_POLICIES}; merge \
                 them or split the role"
            );
            let at = FieldPath::default().key(planned.address.clone());
            (planned.role.problems).push(Finding::refusal(Rule::TooLarge, at, why));
        } else {
            self.read_policies(owner, links, &mut planned);
        }
        planned
    }

    fn read_policies(&self, owner: Owner<'a>, links: &Links<'a>, planned: &mut PlannedRole) {
        let lists = |field| match owner {
            Owner::Role(role) => self.plan.is_configured(role, field) == Some(true),
            _ => false,
        };
        match owner {
            Owner::Role(role) => self.read_own_policies(role, links, planned),
            Owner::Elsewhere(first, _, Some(in_aws)) => {
                self.read_in_aws(first.path(IN_AWS), in_aws, links, planned);
            }
            // An attachment answers only for itself, but an association hands over the whole role.
            Owner::Elsewhere(first, _, None) if !links.associations.is_empty() => {
                (planned.role.role.policies).push(Part::unknown(first.path(IN_AWS)));
            }
            _ => {}
        }
        for policy in &links.inline {
            let mut text = self.document(*policy, "policy", planned);
            if lists("inline_policy") || !links.is_sure_to_stay(policy.text("name")) {
                text.iter_mut().for_each(drop_denies);
            }
            planned.role.role.policies.extend(text);
        }
        // A list of all the role's policies detaches what any other resource attaches.
        let all_lists = links.exclusive_lists + usize::from(lists("managed_policy_arns"));
        let mut attached = links.attached.clone();
        attached.sort_by_key(|(_, field)| *field != links::EXCLUSIVE_LIST);
        for (attachment, field) in attached {
            let is_sure = all_lists == usize::from(field == links::EXCLUSIVE_LIST);
            self.attach(attachment, field, is_sure, planned);
        }
    }

    /// What a role of another state has, less what the plan takes away.
    fn read_in_aws(&self, at: FieldPath, role: &AwsRole, links: &Links, planned: &mut PlannedRole) {
        let inline = role.inline_policies.iter();
        let inline = inline.filter(|(name, _)| links.keeps_inline(name));
        let inline =
            inline.map(|(name, text)| parse_at(at.key(name.clone()), Some(text), Kind::Identity));
        planned.role.role.policies.extend(inline);
        let attached = role.attached_policies.iter();
        for arn in attached.filter(|it| links.keeps_attached(it)) {
            let policy = self.managed(arn, at.key(arn.clone()), planned);
            planned.role.managed.push(policy);
        }
        let boundary_at = at.key("PermissionsBoundary");
        let boundary = role.boundary.as_ref();
        planned.role.boundary = boundary.map(|it| self.managed(it, boundary_at.clone(), planned));
        (planned.role.needs_boundary, planned.role.needs_denies) = (Some(boundary_at), Some(at));
    }

    /// Its name, its trust policy and its tags.
    fn read_identity(&self, role: Resource<'a>, planned: &mut PlannedRole) {
        planned.is_in_plan = true;
        planned.role.role.name = Part {
            path: role.path("name"),
            value: role.text("name").map(str::to_owned),
        };
        let fields = [
            "assume_role_policy",
            "inline_policy",
            "permissions_boundary",
            "tags_all",
        ];
        planned.note_sensitive(role, &fields);
        if role.is_sensitive("tags") {
            planned.sensitive.push(role.path("tags_all"));
        }
        let at = role.path("assume_role_policy");
        match role.text("assume_role_policy") {
            Some(text) => planned.role.role.trust = planned.role.parse(text, Kind::Trust, &at),
            None => planned.unplaced.push(at),
        }
        read_tags(role, planned);
    }

    fn read_own_policies(&self, role: Resource<'a>, links: &Links<'a>, planned: &mut PlannedRole) {
        planned.role.needs_boundary = Some(role.path("permissions_boundary"));
        planned.role.needs_denies = Some(role.path("inline_policy"));
        self.read_inline(role, links, planned);

        let field = "managed_policy_arns";
        if self.plan.is_configured(role, field) != Some(false) {
            self.attach(role, field, links.exclusive_lists == 0, planned);
        }
        // Unless it is configured, the list is what was attached before the plan.
        let is_configured = self.plan.is_configured(role, field) == Some(true);
        if !is_configured {
            planned.role.managed.retain(|it| it.arn.is_none());
            let before = items(role.after(field)).iter().filter_map(Value::as_str);
            for (index, arn) in before.enumerate().filter(|it| links.keeps_attached(it.1)) {
                let policy = self.managed(arn, role.path(field).index(index), planned);
                planned.role.managed.push(policy);
            }
        }

        let field = "permissions_boundary";
        if role.text(field).is_some() || role.is_unknown(field) {
            planned.role.boundary = self.policies_in(role, field, planned).pop();
        }
    }

    fn read_inline(&self, role: Resource<'a>, links: &Links<'a>, planned: &mut PlannedRole) {
        let (field, at) = ("inline_policy", role.path("inline_policy"));
        let is_configured = self.plan.is_configured(role, field);
        if role.is_unknown(field) && is_configured != Some(false) {
            planned.role.role.policies.push(Part::unknown(at.clone()));
        }
        for (index, block) in items(role.after(field)).iter().enumerate() {
            let (at, name) = (at.index(index).key("policy"), text_at(block, "name"));
            if role
                .unknown(field)
                .get(index)
                .is_some_and(|it| it == true || at_policy(it) == true)
            {
                planned.role.role.policies.push(Part::unknown(at));
            } else if let Some(text) = at_policy(block).as_str().filter(|it| !it.is_empty())
                && (is_configured == Some(true) || links.keeps_inline(name))
            {
                let mut policy = planned.role.parse(text, Kind::Identity, &at);
                if !links.keeps_inline(name) || links.has_unknown_inline_list {
                    policy.iter_mut().for_each(drop_denies);
                }
                planned.role.role.policies.extend(policy);
            }
        }
    }

    /// `None` if it is among the role's problems instead.
    fn document(
        &self,
        resource: Resource<'a>,
        field: &'static str,
        planned: &mut PlannedRole,
    ) -> Option<Part<Policy>> {
        let at = resource.path(field);
        planned.note_sensitive(resource, &[field]);
        if let Some(text) = resource.text(field) {
            return planned.role.parse(text, Kind::Identity, &at);
        }
        let data = self.plan.source(resource, field);
        let widest = data.and_then(deferred::widest);
        let Some((data, widest)) = data.zip(widest) else {
            return Some(Part::unknown(at));
        };
        if data.is_sensitive("statement") {
            planned.sensitive.push(at.clone());
        }
        let widened = widest.widened.into_iter();
        let widened = widened.map(|(index, actions)| (at.key("Statement").index(index), actions));
        planned.role.widened.extend(widened);
        planned.role.parse(&widest.text, Kind::Identity, &at)
    }

    fn attach(
        &self,
        resource: Resource<'a>,
        field: &'static str,
        is_sure_to_stay: bool,
        planned: &mut PlannedRole,
    ) {
        for mut policy in self.policies_in(resource, field, planned) {
            if !is_sure_to_stay {
                drop_denies(&mut policy.text);
            }
            let mut attached = planned.role.managed.iter();
            if policy.arn.is_none() || attached.all(|it| it.arn != policy.arn) {
                planned.role.managed.push(policy);
            }
        }
    }

    /// The policies of a field that holds one ARN, or a list of them.
    fn policies_in(
        &self,
        resource: Resource<'a>,
        field: &'static str,
        planned: &mut PlannedRole,
    ) -> Vec<ManagedPolicy> {
        let policies = self.follow_arns(resource, field, planned);
        if resource.is_sensitive(field) {
            // A finding that shows the ARN is placed at the text, which may be another resource's.
            let texts = policies.iter().map(|it| it.text.path.clone());
            (planned.sensitive).extend([resource.path(field)].into_iter().chain(texts));
        }
        policies
    }

    fn follow_arns(
        &self,
        resource: Resource<'a>,
        field: &'static str,
        planned: &mut PlannedRole,
    ) -> Vec<ManagedPolicy> {
        let at = resource.path(field);
        if let Some(arn) = resource.text(field) {
            return vec![self.managed(arn, at, planned)];
        }
        let is_list = field.ends_with('s');
        let (known, unknown) = match listed(resource, field) {
            Some((known, unknown)) if is_list => (known, Some(unknown)),
            _ => (Vec::new(), (!is_list).then_some(1)),
        };
        let known = known.into_iter().enumerate();
        let mut all: Vec<_> = known
            .map(|(index, arn)| self.managed(arn, at.index(index), planned))
            .collect();
        if unknown == Some(0) {
            return all;
        }
        let mut new = self.plan.sources(resource, field).unwrap_or_default();
        new.retain(|it| it.is_unknown("arn"));
        if unknown == Some(new.len()) && new.iter().all(|it| it.kind() == "aws_iam_policy") {
            all.extend(new.into_iter().map(|it| self.planned_policy(it, planned)));
        } else {
            all.push(ManagedPolicy {
                arn: None,
                text: Part::unknown(at),
                stands_apart: false,
            });
        }
        all
    }

    fn managed(&self, arn: &str, at: FieldPath, planned: &mut PlannedRole) -> ManagedPolicy {
        let in_no_account = Arn::parse(arn).filter(|it| it.account != "aws");
        let in_no_account = in_no_account.map(|it| arn.replacen(it.account, NO_ACCOUNT, 1));
        let in_plan = self
            .policies
            .get(arn)
            .or_else(|| self.policies.get(&in_no_account?));
        let text = match (in_plan, self.looked_up.get(arn)) {
            (Some(policy), _) => {
                let arn = Some(arn.to_owned());
                return ManagedPolicy {
                    arn,
                    ..self.planned_policy(*policy, planned)
                };
            }
            (None, Some((text, is_sensitive))) => {
                planned.sensitive.extend(is_sensitive.then(|| at.clone()));
                parse_at(at, Some(text), Kind::Identity)
            }
            (None, None) => managed_text(self.aws, arn, at),
        };
        ManagedPolicy {
            arn: Some(arn.to_owned()),
            text,
            stands_apart: false,
        }
    }

    fn planned_policy(&self, policy: Resource<'a>, planned: &mut PlannedRole) -> ManagedPolicy {
        let text = self.document(policy, "policy", planned);
        // One that is among the problems has been refused, and need not be named again.
        let text =
            text.unwrap_or_else(|| Part::known(policy.path("policy"), Policy::new(Vec::new())));
        if ["arn", "name", "path"]
            .iter()
            .any(|it| policy.is_sensitive(it))
        {
            planned.sensitive.push(text.path.clone());
        }
        if text.value.is_none() {
            planned.role.not_known_yet.push(text.path.clone());
        }
        ManagedPolicy {
            arn: self.arn_of(policy),
            text,
            stands_apart: false,
        }
    }

    fn arn_of(&self, policy: Resource) -> Option<String> {
        let account = self.account.as_deref().unwrap_or(NO_ACCOUNT);
        let expected = || {
            let (path, name) = (policy.text("path")?, policy.text("name")?);
            Some(format!(
                "arn:{}:iam::{account}:policy{path}{name}",
                self.partition
            ))
        };
        policy.text("arn").map(str::to_owned).or_else(expected)
    }
}

/// A policy that the role may or may not have counts only for what it allows.
fn drop_denies(part: &mut Part<Policy>) {
    if let Some(policy) = &mut part.value {
        *policy = Policy::new(policy.allows().cloned().collect());
    }
}

fn at_policy(block: &Value) -> &Value {
    at(block, "policy")
}

/// `tags_all` has the provider's default tags too.
fn read_tags(role: Resource, planned: &mut PlannedRole) {
    let (field, at) = ("tags_all", role.path("tags_all"));
    let maps = [
        role.after(field),
        role.unknown(field),
        role.after("tags"),
        role.unknown("tags"),
    ];
    let keys = maps
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|it| it.keys());
    let keys: std::collections::BTreeSet<_> = keys.map(String::as_str).collect();
    let value = |key: &str| {
        [field, "tags"]
            .iter()
            .find_map(|it| role.after(it).get(key)?.as_str())
    };
    planned
        .role
        .set_tags(at.clone(), keys, |key| claims_ownership(key, value(key)));
    // With no tags at all, the provider leaves `tags_all` unknown.
    if role.is_unknown("tags") {
        planned.role.role.tag_keys = Some(Part::unknown(at));
    }
}
