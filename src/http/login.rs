//! HTTP Basic authentication against the catalog's users. A handler gets at the broker no other way.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::header;
use actix_web::{FromRequest, HttpRequest, web};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Status;
use super::error::ApiError;
use crate::broker::Broker;

pub struct LoggedIn(pub Broker);

impl FromRequest for LoggedIn {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(log_in(request))
    }
}

fn log_in(request: &HttpRequest) -> Result<LoggedIn, ApiError> {
    let status = request.app_data::<web::Data<dyn Status>>();
    let broker = status.and_then(|status| status.broker());
    let broker = broker.ok_or(ApiError::Recovering)?;

    // The socket's own address: a header that names another could be forged.
    let login = credentials(request).zip(request.peer_addr());
    let ((user, password), peer) = login.ok_or(ApiError::NoLogin)?;

    broker.log_in(&user, &password, peer.ip())?;
    Ok(LoggedIn(broker))
}

fn credentials(request: &HttpRequest) -> Option<(String, Vec<u8>)> {
    let value = request.headers().get(header::AUTHORIZATION)?;
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }

    let decoded = STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = decoded.splitn(2, |byte| *byte == b':');
    let user = str::from_utf8(parts.next()?).ok()?;
    Some((user.into(), parts.next()?.into()))
}
