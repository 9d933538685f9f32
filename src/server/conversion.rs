//! `/convert`, which serves whatever `--features` says: kubectl and namespace deletion need it.

use axum::{Json, Router, body::Body, http::StatusCode, routing::post};
use kube::core::{
    Status,
    conversion::{ConversionRequest, ConversionResponse, ConversionReview},
};

use super::body;
use crate::iam::conversion::convert;

pub fn routes() -> Router {
    Router::new().route("/convert", post(answer))
}

async fn answer(body: Body) -> Result<Json<ConversionReview>, (StatusCode, String)> {
    let bad = |why: String| {
        (
            StatusCode::BAD_REQUEST,
            format!("not a ConversionReview: {why}\n"),
        )
    };
    let unread = |error: body::Error| (error.status(), format!("{error}\n"));
    let body = body::read(body).await.map_err(|body| unread(body.error))?;
    let review = serde_json::from_slice(body.json().map_err(unread)?);
    let review = review.map_err(|error| bad(error.to_string()))?;
    let mut request =
        ConversionRequest::from_review(review).map_err(|error| bad(error.to_string()))?;
    let objects = std::mem::take(&mut request.objects).into_iter();
    let converted = objects
        .map(|object| convert(object, &request.desired_api_version))
        .collect();
    let response = ConversionResponse::for_request(request);
    let response = match converted {
        Ok(objects) => response.success(objects),
        Err::<_, String>(why) => response.failure(Status::failure(&why, "ConversionFailed")),
    };
    Ok(Json(response.into_review()))
}
