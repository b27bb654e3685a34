//! `/api/cluster`: the state of the cluster, and the life cycle of its nodes.

use std::collections::BTreeSet;

use actix_web::web::Json;
use serde::Deserialize;

use super::Answer;
use super::table::Table;
use crate::broker::operations::{ClusterStatus, Drained, Forgetting, Recovery};
use crate::http::login::{Administrator, LoggedIn};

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

pub fn routes(api: &mut Table) {
    api.get(
        "/cluster",
        "Show the nodes, and the mirrored queues with their replicas",
        status,
    );
    api.post("/cluster/drain", "Move a node's leaders away", drain)
        .body(&[("node!", "string"), ("undo", "boolean")]);
    api.post("/cluster/forget", "Forget a node that is gone", forget)
        .body(&[("node!", "string"), ("confirm", "array")]);
    api.post(
        "/cluster/recover",
        "Recover the queues that have lost their majority",
        recover,
    )
    .body(&[("confirm", "array")]);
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
