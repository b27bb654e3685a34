//! The API's refusals, each as a status and a JSON body: `{"error": CODE, "reason": WORDS}`.

use actix_web::error::JsonPayloadError;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde_json::{Value, json};

use crate::broker::administration::AdministrationError;
use crate::broker::operations::OperationError;
use crate::broker::{Error, LoginError};

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("this node is still recovering its data")]
    Recovering,
    #[error("this needs a user name and password, by HTTP Basic authentication")]
    NoLogin,
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("Not Found")]
    NotFound,
    #[error("vhost_not_found")]
    NoVhost,
    /// With its reason, which RabbitMQ sometimes gives as a list.
    #[error("{}", .0.as_str().map_or_else(|| .0.to_string(), Into::into))]
    BadRequest(Value),
    #[error("a page of another site may not use this API")]
    CrossSite,
    #[error("the body may have {} MiB at most", .0 >> 20)]
    TooLarge(usize),
    #[error("Invalid pagination parameters: page number {0}, page size {1}")]
    BadPage(usize, usize),
    #[error("Page out of range, page: {0} page size: {1}, len: {2}")]
    PageOutOfRange(usize, usize, usize),
    #[error(
        "no confirm came: a queue is down, or an alarm blocks it. The message may yet be stored"
    )]
    Unconfirmed,
    #[error("any such connections on {} are still open, since no answer came from there", .0.join(", "))]
    Unreached(Vec<String>),
    #[error("too many traces are running; one ends 10 s after it was last asked for")]
    TooManyTraces,
    #[error("the request has failed; see the node's log")]
    Failed,
    #[error(transparent)]
    Broker(Error),
    #[error("{}", AdministrationError::NotReady)]
    NotReady,
    #[error("this path does not take this method")]
    WrongMethod,
    #[error(transparent)]
    Body(#[from] JsonPayloadError),
    #[error(transparent)]
    Operation(#[from] OperationError),
}

impl ApiError {
    pub fn bad(reason: impl Into<Value>) -> Self {
        Self::BadRequest(reason.into())
    }

    /// RabbitMQ calls a publish that its channel refuses a bad request, even for want of a right.
    pub fn of_publish(error: Error) -> Self {
        match Self::from(error) {
            refusal if refusal.kind().0 == StatusCode::UNAUTHORIZED => {
                Self::bad(refusal.to_string())
            }
            other => other,
        }
    }

    fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Recovering => (StatusCode::SERVICE_UNAVAILABLE, "recovering"),
            Self::NoLogin | Self::Login(_) => (StatusCode::UNAUTHORIZED, "not_authorized"),
            Self::Forbidden(_) => (StatusCode::UNAUTHORIZED, "not_authorised"),
            Self::NotFound => (StatusCode::NOT_FOUND, "Object Not Found"),
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::CrossSite => (StatusCode::FORBIDDEN, "cross_site"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::BadPage(..) => (StatusCode::BAD_REQUEST, "invalid_pagination_parameters"),
            Self::PageOutOfRange(..) => (StatusCode::BAD_REQUEST, "page_out_of_range"),
            Self::Unconfirmed => (StatusCode::SERVICE_UNAVAILABLE, "unconfirmed"),
            Self::Unreached(_) => (StatusCode::SERVICE_UNAVAILABLE, "no_answer"),
            Self::TooManyTraces => (StatusCode::TOO_MANY_REQUESTS, "too_many_traces"),
            Self::Failed => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
            Self::Broker(error) => kind_of(error),
            Self::NotReady => (StatusCode::SERVICE_UNAVAILABLE, "not_ready"),
            Self::NoVhost | Self::Operation(OperationError::NoSuchNode(_)) => {
                (StatusCode::NOT_FOUND, "not_found")
            }
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Body(JsonPayloadError::ContentType) => {
                (StatusCode::UNSUPPORTED_MEDIA_TYPE, "not_json")
            }
            Self::Body(error) => (error.status_code(), "bad_request"),
            Self::Operation(OperationError::NoAnswer(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "no_answer")
            }
            Self::Operation(OperationError::NotStored(_)) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "not_stored")
            }
            Self::Operation(_) => (StatusCode::CONFLICT, "refused"),
        }
    }
}

fn kind_of(error: &Error) -> (StatusCode, &'static str) {
    match error {
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::VhostRefused { .. }
        | Error::AccessRefused { .. }
        | Error::TopicRefused { .. }
        | Error::ReservedName { .. }
        | Error::DefaultExchange
        | Error::SystemExchange(_) => (StatusCode::UNAUTHORIZED, "not_authorised"),
        Error::HomeDown { .. } | Error::NoLeader(_) | Error::NoMajorityToCreate(_) => {
            (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
        }
        Error::NotStored(_) => (StatusCode::INTERNAL_SERVER_ERROR, "not_stored"),
        _ => (StatusCode::BAD_REQUEST, "bad_request"),
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::NoVhost(_) => Self::NoVhost,
            other => Self::Broker(other),
        }
    }
}

impl From<AdministrationError> for ApiError {
    fn from(error: AdministrationError) -> Self {
        match error {
            AdministrationError::NoUser
            | AdministrationError::NoVhost
            | AdministrationError::NoEntry => Self::NotFound,
            AdministrationError::Invalid(reason) => Self::bad(reason),
            AdministrationError::NotReady => Self::NotReady,
            AdministrationError::NotStored(cause) => {
                OperationError::NotStored(cause.to_string()).into()
            }
        }
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.kind().0
    }

    fn error_response(&self) -> HttpResponse {
        let (status, code) = self.kind();

        let mut response = HttpResponse::build(status);
        if status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, r#"Basic realm="Warren""#));
        }

        let reason = match self {
            Self::BadRequest(reason) => reason.clone(),
            Self::Login(LoginError::WrongCredentials) => "Not_Authorized".into(),
            other => other.to_string().into(),
        };
        response.json(json!({ "error": code, "reason": reason }))
    }
}
