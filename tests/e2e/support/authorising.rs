//! Judges recorded calls against a policy, as IAM would. moto enforces no conditions.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use wildmatch::WildMatch;

use super::{ACCOUNT, Call, REGION};

/// Asserts that the policy allows every call, and gives the actions that they needed.
pub fn allowed_actions(policy: &Value, calls: &[Call]) -> BTreeSet<String> {
    let (mut roles, mut called) = (BTreeMap::<_, RoleKeys>::new(), BTreeSet::new());
    for call in calls.iter().filter(|it| it.action != "GetCallerIdentity") {
        let requests = if call.permission().starts_with("eks:") {
            eks_requests(call)
        } else {
            roles
                .entry(call.param("RoleName"))
                .or_default()
                .requests_of(call)
        };
        for request in requests {
            assert!(
                allows(policy, &request),
                "{request:#?} is not allowed by {policy:#}"
            );
            called.insert(request.action);
        }
    }
    called
}

/// An association that is written to is taken to have the tag with which Portreeve makes its own.
fn eks_requests(call: &Call) -> Vec<Request> {
    let (path, body): (Vec<_>, Value) = (
        call.path.split('/').collect(),
        serde_json::from_str(&call.body).unwrap_or_default(),
    );
    let arn = |resource: String| format!("arn:aws:eks:{REGION}:{ACCOUNT}:{resource}");
    let association = |id| arn(format!("podidentityassociation/{}/{id}", path[2]));
    let tags = body["tags"].as_object().into_iter().flatten();
    let tags = tags.map(|(key, value)| {
        (
            format!("aws:RequestTag/{key}"),
            value.as_str().unwrap().to_owned(),
        )
    });
    let mut own = Request {
        action: call.permission(),
        resource: path
            .get(4)
            .map_or(arn(format!("cluster/{}", path[2])), |id| association(*id)),
        context: tags.collect(),
    };
    let tagging = (!own.context.is_empty()).then(|| Request {
        action: "eks:TagResource".into(),
        resource: association("*"),
        ..own.clone()
    });
    if call.is_write() && path.len() > 4 {
        own.context
            .insert("aws:ResourceTag/managedBy".into(), "iam-manager".into());
    }
    let passing = body["roleArn"].as_str().map(|role| Request {
        action: "iam:PassRole".into(),
        resource: role.to_owned(),
        context: [(
            "iam:PassedToService".into(),
            "pods.eks.amazonaws.com".into(),
        )]
        .into(),
    });
    [own].into_iter().chain(tagging).chain(passing).collect()
}

/// What IAM is asked to authorise.
#[derive(Clone, Debug)]
pub struct Request {
    pub action: String,
    pub resource: String,
    pub context: BTreeMap<String, String>,
}

/// The condition keys that one role gives a request, as the calls so far have left them.
#[derive(Default)]
struct RoleKeys(BTreeMap<String, String>);

impl RoleKeys {
    fn requests_of(&mut self, call: &Call) -> Vec<Request> {
        let tags: Vec<_> = (1..)
            .map(|n| ["Key", "Value"].map(|part| call.param(&format!("Tags.member.{n}.{part}"))))
            .take_while(|[key, _]| !key.is_empty())
            .collect();
        let tagged = |kind: &'static str| {
            tags.iter()
                .map(move |[key, value]| (format!("aws:{kind}/{key}"), value.to_string()))
        };
        if let Some(boundary) = call.params.get("PermissionsBoundary") {
            self.0
                .insert("iam:PermissionsBoundary".into(), boundary.clone());
        }
        let mut context = self.0.clone();
        context.extend(tagged("RequestTag"));
        context.extend(
            call.params
                .get("PolicyArn")
                .map(|arn| ("iam:PolicyARN".into(), arn.clone())),
        );
        self.0.extend(tagged("ResourceTag"));

        let own = |resource: String| format!("arn:aws:iam::{ACCOUNT}:{resource}");
        let resource = match call.action.as_str() {
            "GetPolicy" | "GetPolicyVersion" => call.param("PolicyArn").to_owned(),
            "GetAccountAuthorizationDetails" => "*".to_owned(),
            "GetOpenIDConnectProvider" => call.param("OpenIDConnectProviderArn").to_owned(),
            "CreateOpenIDConnectProvider" => {
                own(call.param("Url").replace("https:/", "oidc-provider"))
            }
            _ => own(format!("role/{}", call.param("RoleName"))),
        };
        let request = Request {
            action: format!("iam:{}", call.action),
            resource,
            context,
        };
        let tagging = Request {
            action: "iam:TagRole".into(),
            ..request.clone()
        };
        if call.action == "CreateRole" {
            vec![request, tagging]
        } else {
            vec![request]
        }
    }
}

fn listed(value: &Value) -> Vec<&str> {
    let one = std::slice::from_ref(value);
    value
        .as_array()
        .map_or(one, Vec::as_slice)
        .iter()
        .map(|it| it.as_str().unwrap())
        .collect()
}

pub fn actions(policy: &Value) -> BTreeSet<String> {
    let statements = policy["Statement"].as_array().unwrap().iter();
    statements
        .flat_map(|statement| listed(&statement["Action"]))
        .map(String::from)
        .collect()
}

/// A plain evaluator, which shares no code with Portreeve.
pub fn allows(policy: &Value, request: &Request) -> bool {
    let like = |patterns, text| {
        listed(patterns)
            .iter()
            .any(|it| WildMatch::new(it).matches(text))
    };
    let met = |(operator, tests): (&String, _)| {
        Value::as_object(tests)
            .unwrap()
            .iter()
            .all(
                |(key, wanted)| match (operator.as_str(), request.context.get(key)) {
                    (_, None) => operator.ends_with("IfExists"),
                    ("StringEquals", Some(value)) => listed(wanted).contains(&value.as_str()),
                    ("ArnLike" | "ArnLikeIfExists", Some(value)) => like(wanted, value.as_str()),
                    _ => panic!("this evaluator does not know {operator}"),
                },
            )
    };
    policy["Statement"]
        .as_array()
        .unwrap()
        .iter()
        .any(|statement| {
            assert_eq!(statement["Effect"], "Allow");
            like(&statement["Action"], request.action.as_str())
                && like(&statement["Resource"], request.resource.as_str())
                && statement["Condition"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(met)
        })
}
