//! `/api/traces`: follows a queue or an exchange, by asking again and again.

use actix_web::web::{Path, Payload};
use serde_json::{Value, json};

use super::Done;
use super::body::Fields;
use super::exchanges::exchange_name;
use super::listing::Query;
use super::table::Table;
use crate::broker::Right;
use crate::broker::observation::{Subject, Tap, TraceEvent};
use crate::http::error::ApiError;
use crate::http::login::LoggedIn;
use crate::message::json::message_to_json;

const PAYLOAD_SIZE_DEFAULT: usize = 256;
const PAYLOAD_SIZE_MAX: usize = 64 << 10;

pub fn routes(api: &mut Table) {
    let summary = "Start a trace, or collect its events and keep it running";
    api.post("/traces/{vhost}", summary, collect).body(&[
        ("queue", "string"),
        ("exchange", "string"),
        ("id", "string"),
        ("truncate", "integer"),
    ]);
}

async fn collect(caller: LoggedIn, vhost: Path<String>, mut query: Query, body: Payload) -> Done {
    let client = caller.client(&vhost)?;
    let fields = Fields::read(body).await?;

    let subject = match (
        fields.text("queue")?,
        fields.text("exchange")?.map(exchange_name),
    ) {
        (Some(name), None) => {
            client.check_queue_access(Right::Read, name)?;
            let queue = caller
                .broker
                .queue_named(&vhost, name)
                .ok_or(ApiError::NotFound)?;
            if queue.entry.record.owner.is_some() {
                caller.require_administrator()?;
            }
            Subject::Queue(name.into())
        }
        // It shows what happens in every queue that the exchange feeds.
        (None, Some(name)) => {
            caller.require_administrator()?;
            caller
                .broker
                .exchange_named(&vhost, name)
                .ok_or(ApiError::NotFound)?;
            Subject::Exchange(name.into())
        }
        _ => return Err(ApiError::bad("name either a queue or an exchange")),
    };

    let body_size_max = fields.number("truncate")?.unwrap_or(PAYLOAD_SIZE_DEFAULT);
    if body_size_max > PAYLOAD_SIZE_MAX {
        return Err(ApiError::bad(format!(
            "truncate may be {PAYLOAD_SIZE_MAX} at most"
        )));
    }
    let id = fields
        .short_text("id")?
        .map_or_else(|| client.make_up_name(""), Into::into);
    let tap = Tap {
        id: id.clone(),
        user: caller.login.user.clone(),
        vhost: vhost.as_str().into(),
        subject,
        body_size_max,
    };

    let traced = caller.broker.trace(tap).await;
    if traced.value.is_refused {
        return Err(ApiError::TooManyTraces);
    }

    let events = traced
        .value
        .events
        .iter()
        .map(|(node, event)| describe(node, event));
    query.note_missing(traced.missing);
    Ok(query.answer(
        &json!({ "id": id, "events": Vec::from_iter(events), "missed": traced.value.missed }),
    ))
}

fn describe(node: &str, event: &TraceEvent) -> Value {
    json!({
        "timestamp": event.at_us / 1000,
        "event": event.kind,
        "node": node,
        "queue": event.queue,
        "user": event.user,
        "connection": event.connection,
        "redelivered": event.is_redelivered,
        "reason": event.death.as_ref().map(|(reason, _)| reason),
        "count": event.death.as_ref().map_or(1, |(_, count)| *count),
        "message": event.message.as_ref().map(|message| message_to_json(message, false)),
    })
}
