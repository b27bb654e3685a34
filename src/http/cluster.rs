//! `/api/cluster`: the state of the cluster, and the life cycle of its nodes.
//!
//! Whatever changes something is a POST with a JSON content type. A browser sends no such request
//! for another site's page without asking first, and nothing here says yes.

use std::collections::BTreeSet;

use actix_web::web::{self, Json, JsonConfig};
use actix_web::{HttpResponse, Resource, ResponseError};
use serde::Deserialize;

use super::error::ApiError;
use super::login::LoggedIn;
use crate::broker::operations::{ClusterStatus, Drained, Forgetting, Recovery};

/// Room to confirm 200,000 queues by their ids.
const BODY_SIZE_MAX: usize = 4 << 20;

type Answer<T> = Result<Json<T>, ApiError>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Drain {
    node: String,
    #[serde(default)]
    undo: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Forget {
    node: String,
    confirm: Option<BTreeSet<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recover {
    confirm: Option<BTreeSet<String>>,
}

pub fn routes(routes: &mut web::ServiceConfig) {
    let bodies = JsonConfig::default()
        .limit(BODY_SIZE_MAX)
        .error_handler(|error, _| ApiError::Body(error).into());

    routes
        .app_data(bodies)
        .service(resource("/cluster").get(status))
        .service(resource("/cluster/drain").post(drain))
        .service(resource("/cluster/forget").post(forget))
        .service(resource("/cluster/recover").post(recover))
        .default_service(web::to(async || ApiError::NoSuchPath.error_response()));
}

fn resource(path: &str) -> Resource {
    let refuse = async || -> HttpResponse { ApiError::WrongMethod.error_response() };
    web::resource(path).default_service(web::to(refuse))
}

async fn status(LoggedIn(broker): LoggedIn) -> Json<ClusterStatus> {
    Json(broker.cluster_status().await)
}

async fn drain(LoggedIn(broker): LoggedIn, body: Json<Drain>) -> Answer<Drained> {
    Ok(Json(broker.drain(&body.node, !body.undo).await?))
}

async fn forget(LoggedIn(broker): LoggedIn, body: Json<Forget>) -> Answer<Forgetting> {
    Ok(Json(
        broker.forget(&body.node, body.confirm.as_ref()).await?,
    ))
}

async fn recover(LoggedIn(broker): LoggedIn, body: Json<Recover>) -> Answer<Recovery> {
    Ok(Json(broker.recover(body.confirm.as_ref()).await?))
}
