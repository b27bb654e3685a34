//! `/metrics`: the node's metrics in Prometheus's text format.

use actix_web::error::ErrorInternalServerError;
use actix_web::http::header;
use actix_web::{FromRequest, HttpRequest, HttpResponse, Result, web};
use prometheus::TextEncoder;

use super::login::LoggedIn;
use super::{Options, Status};

/// With the character set, because label values hold names that users chose.
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Headers by which a proxy says that the caller is not who the socket shows.
const PROXY_HEADERS: [&str; 3] = ["forwarded", "x-forwarded-for", "x-real-ip"];

pub async fn scrape(
    request: HttpRequest,
    status: web::Data<dyn Status>,
    options: web::Data<Options>,
) -> Result<HttpResponse> {
    let mut of_queues = String::new();
    if let Some(broker) = status.broker() {
        let queues_max = match may_see_names(&request, &options).await? {
            true => options.metrics_queues_max,
            false => 0,
        };
        of_queues = broker.queue_metrics(queues_max).await;
    }

    // The encoder refuses a family with no samples.
    let mut families = status.metrics();
    families.retain(|family| !family.get_metric().is_empty());

    let text = TextEncoder::new()
        .encode_to_string(&families)
        .map_err(ErrorInternalServerError)?;

    Ok(HttpResponse::Ok()
        .content_type(CONTENT_TYPE)
        .body(text + &of_queues))
}

/// A login that is given must be right, so that a scraper's mistake is noticed.
async fn may_see_names(request: &HttpRequest, options: &Options) -> Result<bool> {
    let headers = request.headers();
    if headers.contains_key(header::AUTHORIZATION) {
        LoggedIn::extract(request).await?.require_monitor()?;
        return Ok(true);
    }

    let is_local = request
        .peer_addr()
        .is_some_and(|peer| peer.ip().to_canonical().is_loopback());
    let is_proxied = PROXY_HEADERS.iter().any(|name| headers.contains_key(*name));
    Ok(options.are_metrics_public || (is_local && !is_proxied))
}
