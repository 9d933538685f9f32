//! The admission routes. They speak HTTP; the features decide.

mod answer;
mod fairness;
pub mod request;

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};
use serde_json::Value;

pub use self::answer::Answer;
use self::{
    fairness::Fairness,
    request::{OBJECT_LIMIT, Request},
};
use super::{
    body::{
        Received, Unread, {self},
    },
    features::Features,
};
use crate::{
    audit, aws,
    cluster::Cluster,
    exceptions, iam_sync,
    model::{FieldPath, Finding, shortened, text_at, unparsed::size_of_parsed},
};

#[derive(Clone, Copy)]
enum Route {
    ValidateIamrole,
    MutateIamrole,
    ValidateException,
    ValidateConfig,
}

impl Route {
    const ALL: [Self; 4] = [
        Self::ValidateIamrole,
        Self::MutateIamrole,
        Self::ValidateException,
        Self::ValidateConfig,
    ];

    fn path(self) -> &'static str {
        match self {
            Self::ValidateIamrole => "/validate/iamrole",
            Self::MutateIamrole => "/mutate/iamrole",
            Self::ValidateException => "/validate/policyexception",
            Self::ValidateConfig => "/validate/config",
        }
    }

    fn serves(self, group: &str, kind: &str) -> bool {
        match self {
            Self::ValidateIamrole | Self::MutateIamrole => {
                (group, kind) == (iam_sync::GROUP, "Iamrole")
            }
            Self::ValidateException => {
                kind == "PolicyException" && ["kyverno.io", "policies.kyverno.io"].contains(&group)
            }
            Self::ValidateConfig => group == "portreeve.dev",
        }
    }
}

type Outcome = Result<Answer, (StatusCode, String)>;
type Labels<const N: usize> = [(&'static str, &'static str); N];

struct Admission {
    features: Arc<Features>,
    fairness: Fairness,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

pub fn routes(cluster: &Cluster, features: Arc<Features>) -> Router {
    let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0001, 4.0, 9));
    let admission = Admission {
        features,
        fairness: Fairness::new(cluster),
        requests: cluster.metric(
            "portreeve_admission_requests",
            "Admission requests, by route and outcome",
            Family::default(),
        ),
        durations: cluster.metric(
            "portreeve_admission_duration_seconds",
            "Time from a request's headers to its answer",
            Family::new_with_constructor(buckets),
        ),
    };
    let add = |router: Router<Arc<Admission>>, route: Route| {
        router.route(
            route.path(),
            post(move |state, body| handle(route, state, body)),
        )
    };
    Route::ALL
        .into_iter()
        .fold(Router::new(), add)
        .with_state(Arc::new(admission))
}

async fn handle(route: Route, State(admission): State<Arc<Admission>>, body: Body) -> Response {
    let started = Instant::now();
    let (outcome, response) = match admission.answer(route, body).await {
        Ok(answer) if answer.allows() => ("allowed", answer.into_response()),
        Ok(answer) => ("refused", answer.into_response()),
        Err((code, why)) => ("unreadable", (code, why + "\n").into_response()),
    };
    let route = ("route", route.path());
    admission
        .requests
        .get_or_create(&[route, ("outcome", outcome)])
        .inc();
    admission
        .durations
        .get_or_create(&[route])
        .observe(started.elapsed().as_secs_f64());
    response
}

impl Admission {
    async fn answer(&self, route: Route, body: Body) -> Outcome {
        let body = match body::read(body).await {
            Ok(body) => body,
            Err(Unread { error, uid }) => return unanswerable(uid, error.status(), error),
        };
        let outcome = self.fairness.run(&body, self.decide(route, &body)).await;
        outcome
            .unwrap_or_else(|busy| unanswerable(body.uid(), StatusCode::SERVICE_UNAVAILABLE, busy))
    }

    async fn decide(&self, route: Route, body: &Received) -> Outcome {
        let mut request = match request::read(&body.bytes) {
            Ok(request) => request,
            Err(error) => {
                let why = request::refusal(format!("not an AdmissionReview: {error}"));
                return unanswerable(body.uid(), StatusCode::BAD_REQUEST, why);
            }
        };
        let findings = self.judge(route, &mut request).await;
        let review = request.review;
        if let Some(first) = findings.iter().find(|finding| finding.refuses()) {
            let name = review
                .object
                .pointer("/metadata/name")
                .and_then(Value::as_str)
                .map(|name| shortened(name, 253));
            let name = name.as_deref();
            let (kind, namespace, user) = (
                &review.kind.kind,
                &review.namespace,
                &review.user_info.username,
            );
            tracing::info!(kind, namespace, name, user, rule = first.id(), "refused");
        }
        let patch = match route {
            Route::MutateIamrole if !request.changes_nothing_judged => {
                iam_sync::defaults(&review.object)
            }
            _ => None,
        };
        Ok(Answer::new(review.uid, &findings).with_patch(patch))
    }

    async fn judge(&self, route: Route, request: &mut Request) -> Vec<Finding> {
        let review = &mut request.review;
        let (group, kind) = (&review.kind.group, &review.kind.kind);
        let wrong_kind = || {
            let path = route.path();
            refusal(format!(
                "{path} does not judge {kind:?} of {group:?}; correct the webhook's rules"
            ))
        };
        let off = |feature| {
            refusal(format!(
                "the {feature} feature is off; add it to --features"
            ))
        };
        if !route.serves(group, kind) {
            return wrong_kind();
        }
        if request.changes_nothing_judged {
            return Vec::new();
        }
        if let Some(problem) = request.problem.take() {
            return vec![problem];
        }
        match (route, &self.features.iam, &self.features.exceptions) {
            (Route::MutateIamrole, ..) => Vec::new(),
            (Route::ValidateIamrole, Some(iam), _) => iam.admit(review).await,
            (Route::ValidateIamrole, None, _) => off("iam"),
            (Route::ValidateException, _, Some(exceptions)) => exceptions.admit(review).await,
            (Route::ValidateException, _, None) => off("exceptions"),
            (Route::ValidateConfig, iam, _) => {
                let mut findings = judge_config(&review.object).unwrap_or_else(wrong_kind);
                findings.extend(iam.iter().flat_map(|it| it.judge_guardrail(&review.object)));
                findings
            }
        }
    }
}

/// The verdict on one of Portreeve's own kinds, or the refusal of any admitted kind that is too
/// large to judge. `None` for anything else.
pub fn judge_config(object: &Value) -> Option<Vec<Finding>> {
    // Admission has checked this already, but `check` has not.
    let api_version = text_at(object, "apiVersion").split_once('/');
    let (group, kind) = (api_version.unwrap_or_default().0, text_at(object, "kind"));
    if Route::ALL.iter().any(|route| route.serves(group, kind))
        && let Err(too_large) =
            OBJECT_LIMIT.check(size_of_parsed(object, &[]), &FieldPath::default())
    {
        return Some(vec![too_large]);
    }
    [
        aws::judge_config,
        iam_sync::judge_config,
        exceptions::judge_config,
        audit::judge_config,
    ]
    .into_iter()
    .filter_map(|judge| judge(object))
    .reduce(|first, second| [first, second].concat())
}

/// An HTTP error's text never reaches the user, so this refuses in a review wherever it can.
fn unanswerable(uid: Option<String>, code: StatusCode, why: impl ToString) -> Outcome {
    match uid {
        Some(uid) => Ok(Answer::new(uid, &refusal(why.to_string()))),
        None => Err((code, why.to_string())),
    }
}

fn refusal(why: String) -> Vec<Finding> {
    vec![request::refusal(why)]
}
