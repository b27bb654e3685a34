//! Headers from JSON, and deliveries as JSON with the fields that the API gives a message.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use crate::cli::amqp::Delivery;
use crate::cli::arguments::short_text;
use crate::message::{Properties, Table, Value};

/// The properties that are text, by name.
pub fn texts<'a, 'b>(of: &'b mut Properties<'a>) -> [(&'static str, &'b mut Option<&'a [u8]>); 9] {
    [
        ("app_id", &mut of.app_id),
        ("content_encoding", &mut of.content_encoding),
        ("content_type", &mut of.content_type),
        ("correlation_id", &mut of.correlation_id),
        ("expiration", &mut of.expiration),
        ("message_id", &mut of.message_id),
        ("reply_to", &mut of.reply_to),
        ("type", &mut of.kind),
        ("user_id", &mut of.user_id),
    ]
}

pub fn to_table<'a>(
    fields: impl Iterator<Item = (&'a String, &'a Json)>,
) -> Result<Table, &'static str> {
    fields
        .map(|(name, value)| Ok((short_text(name)?, to_value(value)?)))
        .collect()
}

fn to_value(json: &Json) -> Result<Value, &'static str> {
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => Value::I64(whole),
            None => Value::F64(number.as_f64().unwrap_or_default()),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::Array(items.iter().map(to_value).collect::<Result<_, _>>()?),
        Json::Object(fields) => to_table(fields.iter())?.into(),
    })
}

pub fn describe(delivery: &Delivery) -> Json {
    let mut properties = Properties::parse(&delivery.properties).unwrap_or_default();
    let headers = properties.headers.map(|_| of_table(&properties.headers()));
    let mut fields = vec![
        ("headers", json!(headers)),
        ("delivery_mode", json!(properties.delivery_mode)),
        ("priority", json!(properties.priority)),
        ("timestamp", json!(properties.timestamp)),
    ];
    fields.extend(texts(&mut properties).map(|(name, text)| (name, json!(text.map(of_text)))));
    fields.retain(|(_, value)| !value.is_null());

    let (payload, encoding) = match str::from_utf8(&delivery.body) {
        Ok(text) => (text.into(), "string"),
        Err(_) => (STANDARD.encode(&delivery.body), "base64"),
    };
    json!({
        "exchange": of_text(&delivery.exchange),
        "routing_key": of_text(&delivery.routing_key),
        "redelivered": delivery.is_redelivered,
        "properties": Json::from_iter(fields),
        "payload": payload,
        "payload_encoding": encoding,
        "payload_bytes": delivery.body.len(),
    })
}

fn of_table(table: &Table) -> Json {
    let field = |(name, value)| (String::from_utf8_lossy(name), of_value(value));
    table.iter().map(field).collect()
}

fn of_value(value: &Value) -> Json {
    match value {
        Value::Table(table) => of_table(table),
        Value::Array(items) => items.iter().map(of_value).collect(),
        Value::String(bytes) | Value::Bytes(bytes) => of_text(bytes),
        Value::Bool(flag) => json!(flag),
        Value::Timestamp(seconds) => json!(seconds),
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Decimal { scale, digits } => json!(f64::from(*digits) / 10f64.powi((*scale).into())),
        other => json!(other.as_integer()),
    }
}

fn of_text(bytes: &[u8]) -> Json {
    let encoded = |_| json!(format!("Not UTF-8, base64 is: {}", STANDARD.encode(bytes)));
    str::from_utf8(bytes).map_or_else(encoded, Json::from)
}
