//! `/api/vhosts`.

use actix_web::web::{Bytes, Json, Path, ServiceConfig};
use serde_json::{Map, Value, json};

use super::body::Fields;
use super::{Answer, Done, done, resource, stored};
use crate::broker::Broker;
use crate::broker::administration::{QueueType, VhostRecord};
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

pub fn routes(routes: &mut ServiceConfig) {
    routes
        .service(resource("/vhosts").get(list))
        .service(resource("/vhosts/{vhost}").get(get).put(put).delete(delete));
}

async fn list(caller: LoggedIn) -> Json<Vec<Value>> {
    let visible = caller.visible_vhosts();
    Json(
        visible
            .iter()
            .map(|vhost| describe(&caller.broker, vhost))
            .collect(),
    )
}

async fn get(Administrator(caller): Administrator, name: Path<String>) -> Answer<Value> {
    Ok(Json(describe(&caller.broker, &caller.broker.vhost(&name)?)))
}

async fn put(Administrator(caller): Administrator, name: Path<String>, body: Bytes) -> Done {
    let fields = Fields::parse(&body)?;
    let kind = fields
        .text("default_queue_type")?
        .or(fields.text("defaultqueuetype")?);

    let record = VhostRecord {
        name: name.as_str().into(),
        description: fields.text("description")?.unwrap_or_default().into(),
        tags: fields.list("tags")?.unwrap_or_default(),
        default_queue_type: match kind {
            None | Some("undefined") => QueueType::default(),
            Some(name) => QueueType::from_name(name)
                .ok_or_else(|| ApiError::bad(format!("unsupported queue type '{name}'")))?,
        },
    };
    stored(caller.broker.put_vhost(record, &caller.login).await?)
}

async fn delete(Administrator(caller): Administrator, name: Path<String>) -> Done {
    caller.broker.delete_vhost(&name).await?;
    done()
}

fn describe(broker: &Broker, vhost: &VhostRecord) -> Value {
    let (description, tags) = (&vhost.description, &vhost.tags);
    let kind = vhost.default_queue_type.name();

    let members = broker.cluster().members().into_iter();
    let states = members.map(|it| (it.name, json!(if it.up { "running" } else { "nodedown" })));
    json!({
        "name": vhost.name,
        "description": description,
        "tags": tags,
        "default_queue_type": kind,
        "metadata": { "description": description, "tags": tags, "default_queue_type": kind },
        "protected_from_deletion": false,
        "tracing": false,
        "cluster_state": Map::from_iter(states),
    })
}
