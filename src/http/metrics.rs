//! `/metrics`: the node's metrics in Prometheus's text format.

use actix_web::error::ErrorInternalServerError;
use actix_web::{HttpResponse, Result, web};
use prometheus::TextEncoder;

use super::Status;

/// With the character set, because label values hold names that users chose.
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn scrape(status: web::Data<dyn Status>) -> Result<HttpResponse> {
    // The encoder refuses a family with no samples, such as a per-queue one with no queues.
    let mut families = status.metrics();
    families.retain(|family| !family.get_metric().is_empty());

    let text = TextEncoder::new()
        .encode_to_string(&families)
        .map_err(ErrorInternalServerError)?;

    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(text))
}
