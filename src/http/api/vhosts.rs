//! `/api/vhosts`.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{Path, Payload};
use serde_json::{Map, Value, json};

use super::body::Fields;
use super::listing::Query;
use super::overview::depths;
use super::table::Table;
use super::values::client_counters;
use super::{Done, done, stored};
use crate::broker::Broker;
use crate::broker::administration::{QueueType, VhostRecord};
use crate::broker::observation::Totals;
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

pub fn routes(api: &mut Table) {
    api.get("/vhosts", "List vhosts", list).lists::<Value>();
    api.get("/vhosts/{vhost}", "Show a vhost", get)
        .shows::<Value>();
    api.put("/vhosts/{vhost}", "Create or change a vhost", put)
        .body(&[
            ("description", "string"),
            ("tags", ""),
            ("default_queue_type", "string"),
        ]);
    api.delete(
        "/vhosts/{vhost}",
        "Delete a vhost and all that is in it",
        delete,
    );
}

async fn list(caller: LoggedIn, mut query: Query) -> Done {
    let totals = caller.broker.totals(None).await;
    query.note_missing(totals.missing);

    let visible = caller.visible_vhosts();
    query.list_all(
        visible
            .iter()
            .map(|it| describe(&caller.broker, it, &totals.value)),
    )
}

async fn get(Administrator(caller): Administrator, name: Path<String>, mut query: Query) -> Done {
    let vhost = caller.broker.vhost(&name)?;
    let totals = caller.broker.totals(None).await;

    query.note_missing(totals.missing);
    query.one(&describe(&caller.broker, &vhost, &totals.value), &())
}

async fn put(Administrator(caller): Administrator, name: Path<String>, body: Payload) -> Done {
    let record = parse(&name, &Fields::read(body).await?)?;
    stored(caller.broker.put_vhost(record, Some(&caller.login)).await?)
}

pub fn parse(name: &str, fields: &Fields) -> Result<VhostRecord, ApiError> {
    let kind = fields
        .text("default_queue_type")?
        .or(fields.text("defaultqueuetype")?);

    Ok(VhostRecord {
        name: name.into(),
        description: fields.text("description")?.unwrap_or_default().into(),
        tags: fields.list("tags")?.unwrap_or_default(),
        default_queue_type: match kind {
            None | Some("undefined") => QueueType::default(),
            Some(name) => QueueType::from_name(name)
                .ok_or_else(|| ApiError::bad(format!("unsupported queue type '{name}'")))?,
        },
    })
}

async fn delete(Administrator(caller): Administrator, name: Path<String>) -> Done {
    caller.broker.delete_vhost(&name).await?;
    done()
}

pub fn metadata(vhost: &VhostRecord) -> Value {
    let kind = vhost.default_queue_type.name();
    json!({ "description": vhost.description, "tags": vhost.tags, "default_queue_type": kind })
}

fn describe(broker: &Broker, vhost: &VhostRecord, totals: &BTreeMap<Arc<str>, Totals>) -> Value {
    let totals = totals.get(&vhost.name).copied().unwrap_or_default();
    let members = broker.cluster().members().into_iter();
    let states = members.map(|it| (it.name, json!(if it.up { "running" } else { "nodedown" })));

    let own = json!({
        "name": vhost.name,
        "metadata": metadata(vhost),
        "protected_from_deletion": false,
        "tracing": false,
        "cluster_state": Map::from_iter(states),
        "message_stats": client_counters(&totals.traffic),
    });
    let parts = [own, metadata(vhost), depths(&totals)];
    let fields = parts.iter().filter_map(Value::as_object).flatten();
    fields.map(|(name, value)| (name, value.clone())).collect()
}
