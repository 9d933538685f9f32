//! `/convert`, which serves whatever `--features` says: kubectl and namespace deletion need it.

use axum::{Json, Router, body::Body, http::StatusCode, routing::post};
use kube::core::Status;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::body;
use crate::{
    model::{
        FieldPath,
        limits::{Limit, Size},
        shortened,
    },
    role::iamrole::conversion::convert_json,
};

/// Objects are never parsed, so this only bounds their number.
const LIMIT: Limit = Limit {
    what: "a ConversionReview",
    bytes: usize::MAX,
    values: 1_000_000,
    advice: "list fewer objects at a time",
};

#[derive(Deserialize)]
struct IncomingReview<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    #[serde(borrow)]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutgoingReview {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

/// The status and the text of an HTTP error.
type Failure = (StatusCode, String);

pub fn routes() -> Router {
    let handle = async |body: Body| {
        let body = body::read(body).await;
        let body =
            body.map_err(|failure| (failure.error.status(), format!("{}\n", failure.error)))?;
        answer(&body.bytes).map(Json)
    };
    Router::new().route("/convert", post(handle))
}

pub fn answer(body: &[u8]) -> Result<OutgoingReview, Failure> {
    let bad_request = |why: String| {
        let why = format!("not a ConversionReview: {}\n", shortened(&why, 1000));
        (StatusCode::BAD_REQUEST, why)
    };
    let json = str::from_utf8(body).map_err(|error| bad_request(error.to_string()))?;
    LIMIT
        .check(Size::of_json(json), &FieldPath::of("request"))
        .map_err(|too_large| (StatusCode::PAYLOAD_TOO_LARGE, format!("{too_large}\n")))?;
    let IncomingReview { request } =
        serde_json::from_str(json).map_err(|error| bad_request(error.to_string()))?;
    let convert = |object: &&RawValue| convert_json(object.get(), &request.desired_api_version);
    let converted: Result<Vec<_>, _> = request.objects.iter().map(convert).collect();
    let (result, converted_objects) = match converted {
        Ok(objects) => (Status::success(), objects),
        Err(error) => {
            let message = error.to_string();
            (Status::failure(&message, "ConversionFailed"), Vec::new())
        }
    };
    Ok(OutgoingReview {
        api_version: "apiextensions.k8s.io/v1",
        kind: "ConversionReview",
        response: Response {
            uid: request.uid,
            result,
            converted_objects,
        },
    })
}
