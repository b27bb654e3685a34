//! `/api/definitions`: all that a cluster has been told, as one file in RabbitMQ's format.
//!
//! An import reads and checks the whole file before it changes anything.

mod apply;
mod check;
mod export;
mod parse;

use actix_web::http::header;
use actix_web::web::{Bytes, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use serde::Serialize;
use serde_json::Value;

use super::body::read_body;
use super::listing::Query;
use super::table::Table;
use super::{Answer, Done, Scope, done};
use crate::broker::administration::{Credential, Permission, Policy, PolicyKind, VhostRecord};
use crate::broker::{BindingEnds, ExchangeDeclaration, QueueDeclaration};
use crate::http::error::ApiError;
use crate::http::login::Administrator;

/// Each is room for over 100,000 queues with a binding.
const FILE_SIZE_MAX: usize = 64 << 20;
const FILE_VALUES_MAX: usize = 2_000_000;

const QUEUE_LIMIT: &str = "max-queues";

/// A file that has been read. Its entries are in an order in which each finds what it needs.
pub struct Definitions {
    entries: Vec<Entry>,
    skipped: Vec<Note>,
    /// A broker has written it, and has left out the exclusive queues but not their bindings.
    is_export: bool,
}

struct Entry {
    /// Where it stands in the file, and what it is called.
    label: String,
    /// Empty for what is in no vhost.
    vhost: String,
    item: Item,
}

enum Item {
    Vhost(VhostRecord),
    /// What the export of a single vhost says about that vhost.
    Origin(VhostRecord),
    User(String, Credential, Vec<String>),
    Permission(String, Box<Permission>),
    /// A user, an exchange, and the patterns for writing and reading.
    TopicPermission(String, String, [String; 2]),
    GlobalParameter(String, Value),
    Policy(PolicyKind, String, Policy),
    Exchange(ExchangeDeclaration),
    Queue(QueueDeclaration),
    Binding(BindingEnds),
    /// Of a user, or else of the vhost. Limits come last, so that they refuse nothing in the file.
    Limit(Option<String>, String, Value),
}

#[derive(Serialize)]
pub struct Note {
    pub entry: String,
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// What Warren does not support, or already has in another form.
    pub skipped: Vec<Note>,
    /// What the cluster could not take just now. Importing again completes it.
    pub failed: Vec<Note>,
}

pub fn routes(api: &mut Table) {
    for path in ["/definitions", "/definitions/{vhost}"] {
        api.get(path, "Export definitions", export);
        api.post(path, "Import definitions", import)
            .body(&[])
            .query(&[("dry_run", "boolean")]);
    }
}

async fn export(Administrator(caller): Administrator, scope: Path<Scope>) -> Answer<Value> {
    Ok(Json(match &scope.vhost {
        Some(vhost) => export::of_vhost(&caller.broker, vhost)?,
        None => export::of_cluster(&caller.broker)?,
    }))
}

async fn import(
    Administrator(caller): Administrator,
    scope: Path<Scope>,
    query: Query,
    request: HttpRequest,
    body: Payload,
) -> Done {
    let is_dry_run = query.flag("dry_run")?;
    if let Some(vhost) = &scope.vhost {
        caller.broker.vhost(vhost).map_err(|_| ApiError::NoVhost)?;
    }
    if caller.broker.cluster().awaited().is_some() {
        return Err(ApiError::NotReady);
    }

    let file = file_in(&request, read_body(body, FILE_SIZE_MAX).await?).await?;
    let plan = Definitions::parse(&file, scope.vhost.as_deref())?.check(&caller.broker)?;
    let report = match is_dry_run {
        true => plan.into_report(),
        false => plan.apply(&caller.broker).await,
    };

    match (report.failed.first(), report.skipped.is_empty()) {
        (None, true) => done(),
        (None, false) => Ok(HttpResponse::Ok().json(report)),
        (Some(first), _) => {
            let mut body = serde_json::json!(report);
            body["error"] = "incomplete".into();
            body["reason"] = format!("{}: {}", first.entry, first.reason).into();
            Ok(HttpResponse::ServiceUnavailable().json(body))
        }
    }
}

/// The body itself, or the field `file` of a form.
async fn file_in(request: &HttpRequest, body: Bytes) -> Result<Bytes, ApiError> {
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|it| it.to_str().ok());
    let Some(boundary) = content_type.and_then(|text| multer::parse_boundary(text).ok()) else {
        return Ok(body);
    };

    let malformed = |error| ApiError::bad(format!("the form is malformed: {error}"));
    let chunks = futures_util::stream::iter([Ok::<_, std::io::Error>(body)]);
    let mut form = multer::Multipart::new(chunks, boundary);
    while let Some(field) = form.next_field().await.map_err(malformed)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(malformed);
        }
    }
    Err(ApiError::bad("the form has no field named file"))
}

fn refuse(label: &str, reason: impl std::fmt::Display) -> ApiError {
    ApiError::bad(format!("{label}: {}", one_line(&reason.to_string())))
}

fn one_line(text: &str) -> String {
    text.trim_start_matches("Validation failed").trim().into()
}
