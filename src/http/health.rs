//! `/health/ready`: whether the node serves clients and, if not, what it is waiting for.

use actix_web::{HttpResponse, web};
use serde_json::json;

use super::Status;

pub async fn ready(status: web::Data<dyn Status>) -> HttpResponse {
    let Some(awaited) = status.awaited() else {
        return HttpResponse::Ok().json(json!({ "status": "ready" }));
    };

    let (state, reason) = if awaited.is_empty() {
        ("recovering", "This node is recovering its data.".into())
    } else {
        let reason = format!(
            "This node is waiting to meet {}. Start them or, if they are gone for good, \
             restart this node with --force-boot.",
            awaited.join(", ")
        );
        ("waiting", reason)
    };

    let body = json!({ "status": state, "awaited": awaited, "reason": reason });
    HttpResponse::ServiceUnavailable().json(body)
}
