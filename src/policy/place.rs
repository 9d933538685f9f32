//! Moves an example to the cluster's own account and region, and onto a request that AWS could make.

use std::slice;

use super::{
    catalogue,
    impossible::ResourceTypes,
    pattern::Pattern,
    request::{ContextValue, Request},
    sample,
    search::Query,
    statement::Subject,
};
use crate::model::{
    Budget,
    arn::{Arn, is_account_id, is_region, partition_of},
};

/// At least one for each way in which a region's name starts.
#[rustfmt::skip]
const REGIONS: [&str; 14] = [
    "us-east-1", "us-west-2", "eu-west-1", "eu-central-1", "eu-north-1", "eu-south-1",
    "ap-southeast-1", "ap-northeast-1", "ap-south-1", "ca-central-1", "sa-east-1", "me-central-1",
    "af-south-1", "il-central-1",
];
const OTHER_ACCOUNT: &str = "444455556666";
const REGION_KEY: &str = "aws:requestedregion";
const MOST_ACTIONS_TRIED: usize = 150;

/// Where a role lives, as far as that is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place<'a> {
    pub account: Option<&'a str>,
    pub region: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub(super) fn partition(self) -> &'static str {
        self.region.map_or("aws", partition_of)
    }

    /// Each change is made only if the request still answers the query.
    pub(super) fn improve(
        self,
        request: &mut Request,
        query: Query,
        entry: Option<&Pattern>,
        budget: &Budget,
    ) {
        if let Some(possible) = self.possible(request, query, entry, budget) {
            *request = possible;
        }
        let keys = request.context.keys().take(8).cloned().map(Subject::Key);
        for subject in Vec::from_iter(keys.chain([Subject::Resource])) {
            let values = match (&subject, request.values(&subject)) {
                (Subject::Key(key), [region]) if key == REGION_KEY => {
                    self.regions(region).map(str::to_owned).collect()
                }
                (_, [value]) => self.moved(value),
                _ => continue,
            };
            let mut variants = values.into_iter().map(|value| {
                let mut variant = request.clone();
                variant.set(&subject, ContextValue::One(value));
                variant
            });
            if let Some(moved) = variants.find(|variant| query.is_answered_by(variant, budget)) {
                *request = moved;
            }
        }
    }

    /// The request with a real action, on a resource of a type that the action takes.
    fn possible(
        self,
        request: &Request,
        query: Query,
        entry: Option<&Pattern>,
        budget: &Budget,
    ) -> Option<Request> {
        let entries = entry.map(slice::from_ref).unwrap_or_default();
        let others = sample::actions(entries, query.goal, &request.action);
        let is_granted = |name: &&str| entry.is_none_or(|entry| entry.matches(name, budget));
        let actions = catalogue::spelling(&request.action)
            .into_iter()
            .chain(others);
        let actions = actions.take_while(|_| budget.spend(50)).filter(is_granted);
        let mut variants = actions.take(MOST_ACTIONS_TRIED).flat_map(|action| {
            let resources = self.resources(action, &request.resource, budget);
            resources.into_iter().map(move |resource| Request {
                action: action.to_lowercase(),
                resource,
                context: request.context.clone(),
            })
        });
        variants.find(|variant| query.is_answered_by(variant, budget))
    }

    /// Resources that the action takes: the one that was found if it is, and then made-up ones.
    fn resources(self, action: &str, found: &str, budget: &Budget) -> Vec<String> {
        let Some(types) = ResourceTypes::of(action) else {
            return vec!["*".into()];
        };
        budget.spend(500);
        let mut formats: Vec<_> = types.formats().collect();
        formats.sort_by_key(|format| format.name.len());
        let is_object = found.contains(":::") && found.contains('/');
        let fits = formats.iter().any(|format| {
            format.pattern().matches(found, budget) && !(is_object && format.name == "*")
        });
        let made_up = formats.iter().take(2).map(|format| {
            let region = format
                .region
                .replace('*', self.region.unwrap_or(sample::REGION));
            let account = format
                .account
                .replace('*', self.account.unwrap_or(sample::ACCOUNT));
            let (partition, name) = (self.partition(), format.name.replace('*', sample::NAME));
            format!(
                "arn:{partition}:{}:{region}:{account}:{name}",
                format.service
            )
        });
        fits.then(|| found.to_owned())
            .into_iter()
            .chain(made_up)
            .collect()
    }

    /// The ARN in each account and region that an example could name, the best first.
    fn moved(self, text: &str) -> Vec<String> {
        let Some(arn) = Arn::parse(text) else {
            return Vec::new();
        };
        let regions = match arn.region {
            "" => vec![""],
            found => self.regions(found).collect(),
        };
        let found = Some(arn.account).filter(|it| is_account_id(it));
        let accounts = match arn.account {
            "" | "aws" => vec![arn.account],
            _ => Vec::from_iter(
                [self.account, found, Some(OTHER_ACCOUNT), Some(arn.account)]
                    .into_iter()
                    .flatten(),
            ),
        };
        let (partition, service, name) = (arn.partition, arn.service, arn.resource);
        let in_account = |account| {
            let regions = regions.iter();
            regions
                .map(move |region| format!("arn:{partition}:{service}:{region}:{account}:{name}"))
        };
        accounts.into_iter().flat_map(in_account).collect()
    }

    fn regions(self, found: &'a str) -> impl Iterator<Item = &'a str> {
        let real = Some(found).filter(|it| is_region(it));
        self.region
            .into_iter()
            .chain(real)
            .chain(REGIONS)
            .chain([found])
    }
}
