//! `/api/cluster`: the state of the cluster, and the life cycle of its nodes.
//!
//! Whatever changes something is a POST with a JSON content type. A browser sends no such request
//! for another site's page without asking first, and nothing here says yes.

use std::collections::BTreeSet;

use actix_web::ResponseError;
use actix_web::web::{self, Json, JsonConfig};
use serde::Deserialize;

use super::api::resource;
use super::error::ApiError;
use super::login::{Administrator, LoggedIn};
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
        .default_service(web::to(async || ApiError::NotFound.error_response()));
}

async fn status(caller: LoggedIn) -> Answer<ClusterStatus> {
    caller.require_monitor()?;
    Ok(Json(caller.broker.cluster_status().await))
}

async fn drain(Administrator(caller): Administrator, body: Json<Drain>) -> Answer<Drained> {
    Ok(Json(caller.broker.drain(&body.node, !body.undo).await?))
}

async fn forget(Administrator(caller): Administrator, body: Json<Forget>) -> Answer<Forgetting> {
    Ok(Json(
        caller
            .broker
            .forget(&body.node, body.confirm.as_ref())
            .await?,
    ))
}

async fn recover(Administrator(caller): Administrator, body: Json<Recover>) -> Answer<Recovery> {
    Ok(Json(caller.broker.recover(body.confirm.as_ref()).await?))
}
