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

pub use self::answer::Answer;
use self::{fairness::Fairness, request::Request};
use super::body::{self, ReadFailure, RequestBody};
use crate::{
    cluster::Cluster,
    kinds,
    kinds::{LiveJudges, Webhook},
    model::{Finding, GroupKind, at, shortened},
};

#[derive(Clone)]
struct Route {
    path: Arc<str>,
    webhook: &'static Webhook,
    mutates: bool,
}

impl Route {
    fn all() -> Vec<Self> {
        let mut routes = Vec::new();
        for webhook in kinds::webhooks() {
            let route = |verb, mutates| Self {
                path: format!("/{verb}/{}", webhook.route).into(),
                webhook,
                mutates,
            };
            routes.push(route("validate", false));
            routes.extend(webhook.mutate.map(|_| route("mutate", true)));
        }
        routes
    }
}

/// An AdmissionReview, or the status and the text of an HTTP error.
type Reply = Result<Answer, (StatusCode, String)>;
type Labels<const N: usize> = [(&'static str, Arc<str>); N];

struct Admission {
    judges: LiveJudges,
    fairness: Fairness,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

pub fn routes(cluster: &Cluster, judges: LiveJudges) -> Router {
    let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0001, 4.0, 9));
    let admission = Admission {
        judges,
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
            &route.path.clone(),
            post(move |state, body| handle(route, state, body)),
        )
    };
    Route::all()
        .into_iter()
        .fold(Router::new(), add)
        .with_state(Arc::new(admission))
}

async fn handle(route: Route, State(admission): State<Arc<Admission>>, body: Body) -> Response {
    let started = Instant::now();
    let (outcome, response) = match admission.answer(&route, body).await {
        Ok(answer) if answer.allows() => ("allowed", answer.into_response()),
        Ok(answer) => ("refused", answer.into_response()),
        Err((code, why)) => ("unreadable", (code, why + "\n").into_response()),
    };
    let route = ("route", route.path);
    admission
        .requests
        .get_or_create(&[route.clone(), ("outcome", outcome.into())])
        .inc();
    admission
        .durations
        .get_or_create(&[route])
        .observe(started.elapsed().as_secs_f64());
    response
}

impl Admission {
    async fn answer(&self, route: &Route, body: Body) -> Reply {
        let body = match body::read(body).await {
            Ok(body) => body,
            Err(ReadFailure { error, uid }) => return refuse_unjudged(uid, error.status(), error),
        };
        match self.fairness.run(&body, self.decide(route, &body)).await {
            Ok(reply) => reply,
            Err(overloaded) => {
                refuse_unjudged(body.uid(), StatusCode::SERVICE_UNAVAILABLE, overloaded)
            }
        }
    }

    async fn decide(&self, route: &Route, body: &RequestBody) -> Reply {
        let mut request = match request::read(&body.bytes) {
            Ok(request) => request,
            Err(error) => {
                let why = request::refusal(format!("not an AdmissionReview: {error}"));
                return refuse_unjudged(body.uid(), StatusCode::BAD_REQUEST, why);
            }
        };
        let findings = self.judge(route, &mut request).await;
        let review = request.review;
        if let Some(first) = findings.iter().find(|finding| finding.refuses()) {
            let name = at(&review.object, "metadata.name").as_str();
            let name = name.map(|name| shortened(name, 253));
            let name = name.as_deref();
            let (kind, namespace, user) = (
                &review.kind.kind,
                &review.namespace,
                &review.user_info.username,
            );
            tracing::info!(kind, namespace, name, user, rule = first.id(), "refused");
        }
        let mutate = route.webhook.mutate;
        let mutate = mutate.filter(|_| route.mutates && !request.changes_nothing_judged);
        let patch = mutate.and_then(|mutate| (mutate.patch)(&review.object));
        Ok(Answer::new(review.uid, &findings).with_patch(patch))
    }

    async fn judge(&self, route: &Route, request: &mut Request) -> Vec<Finding> {
        let review = &mut request.review;
        let name = GroupKind::new(&review.kind.group, &review.kind.kind);
        let Some(kind) = kinds::find(name).filter(|kind| kind.is_served_by(route.webhook)) else {
            return refusal(format!(
                "{} does not judge {:?} of {:?}; correct the webhook's rules",
                route.path, name.kind, name.group
            ));
        };
        if request.changes_nothing_judged {
            return Vec::new();
        }
        if let Some(problem) = request.problem.take() {
            return vec![problem];
        }
        if route.mutates {
            return Vec::new();
        }
        let mut findings = kind
            .judge_alone
            .map(|judge| judge(&review.object))
            .unwrap_or_default();
        if let Some(admit) = kind.admit {
            findings.extend(admit(&self.judges, review).await);
        }
        findings
    }
}

/// An HTTP error's text never reaches the user, so this refuses in a review wherever it can.
fn refuse_unjudged(uid: Option<String>, code: StatusCode, why: impl ToString) -> Reply {
    match uid {
        Some(uid) => Ok(Answer::new(uid, &refusal(why.to_string()))),
        None => Err((code, why.to_string())),
    }
}

fn refusal(why: String) -> Vec<Finding> {
    vec![request::refusal(why)]
}
