//! Counters to JSON, and message properties from it, in RabbitMQ's shapes.

use serde_json::{Map, Value as Json, json};

use super::body::Fields;
use crate::broker::observation::{Count, Reading};
use crate::http::error::ApiError;
use crate::message::Properties;
use crate::message::json::texts;

pub type Counters = &'static [(&'static str, &'static [Count])];

pub const MESSAGE_COUNTERS: Counters = &[
    ("publish", &[Count::Published]),
    ("deliver", &[Count::Delivered]),
    ("deliver_no_ack", &[Count::DeliveredAutoSettled]),
    ("get", &[Count::Fetched]),
    ("get_no_ack", &[Count::FetchedAutoSettled]),
    ("get_empty", &[Count::FetchedNothing]),
    ("deliver_get", Count::HANDED_OUT),
    ("redeliver", &[Count::Redelivered]),
    ("ack", &[Count::Acked]),
];

pub fn rate(traffic: &Reading, counts: &[Count]) -> Json {
    details(traffic.rate(counts))
}

pub fn details(rate: f64) -> Json {
    json!({ "rate": (rate * 10.0).round() / 10.0 })
}

pub fn counters(traffic: &Reading, counters: Counters) -> Json {
    let mut fields = Map::new();
    for (name, counts) in counters {
        fields.insert(name.to_string(), traffic.total(counts).into());
        fields.insert(format!("{name}_details"), rate(traffic, counts));
    }
    fields.into()
}

/// The `message_stats` of a channel, a vhost or the cluster.
pub fn client_counters(traffic: &Reading) -> Json {
    let (unroutable, returned) = (&[Count::Unroutable], &[Count::Returned]);
    let dropped = traffic
        .total(unroutable)
        .saturating_sub(traffic.total(returned));
    let drop_rate = (traffic.rate(unroutable) - traffic.rate(returned)).max(0.0);

    let mut all = counters(traffic, MESSAGE_COUNTERS);
    for (name, counts) in [
        ("confirm", &[Count::Confirmed]),
        ("return_unroutable", returned),
    ] {
        all[name] = traffic.total(counts).into();
        all[format!("{name}_details")] = rate(traffic, counts);
    }
    all["drop_unroutable"] = dropped.into();
    all["drop_unroutable_details"] = details(drop_rate);
    all
}

/// Returns them encoded. As in RabbitMQ, a name that is no property is passed over.
pub fn properties_from_json(fields: &Fields) -> Result<Vec<u8>, ApiError> {
    let headers = fields.table("headers")?.to_vec();
    let mut properties = Properties {
        headers: fields.get("headers").map(|_| &headers[..]),
        delivery_mode: fields.number("delivery_mode")?,
        priority: fields.number("priority")?,
        timestamp: fields.number("timestamp")?,
        ..Properties::default()
    };
    for (name, slot) in texts(&mut properties) {
        *slot = fields.short_text(name)?.map(str::as_bytes);
    }

    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    Ok(encoded)
}
