//! HTTP Basic authentication against the catalog's users, and what their tags allow. A handler
//! gets at the broker no other way.

use actix_web::dev::Payload;
use actix_web::http::header;
use actix_web::{FromRequest, HttpRequest, web};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use super::Status;
use super::error::ApiError;
use crate::broker::administration::VhostRecord;
use crate::broker::{Broker, Login, LoginError};

/// Keeps a script that retries at once from filling the log.
const THROTTLED_DELAY: std::time::Duration = std::time::Duration::from_secs(1);

const ADMINISTRATOR: &str = "administrator";
const MONITORING: &str = "monitoring";
const POLICYMAKER: &str = "policymaker";
const MANAGEMENT: &str = "management";

/// A user with any of the tags that open the API.
pub struct LoggedIn {
    pub broker: Broker,
    pub login: Login,
}

pub struct Administrator(pub LoggedIn);

impl FromRequest for LoggedIn {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let outcome = log_in(request);

        Box::pin(async move {
            if let Err(ApiError::Login(LoginError::Throttled)) = outcome {
                tokio::time::sleep(THROTTLED_DELAY).await;
            }
            outcome
        })
    }
}

impl FromRequest for Administrator {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        LoggedIn::from_request(request, payload)
            .and_then(async |caller| caller.require_administrator().map(|()| Self(caller)))
            .boxed_local()
    }
}

impl LoggedIn {
    pub fn may_monitor(&self) -> bool {
        self.has_any_tag(&[ADMINISTRATOR, MONITORING])
    }

    pub fn visible_vhosts(&self) -> Vec<VhostRecord> {
        let mut vhosts = self.broker.vhosts();
        vhosts.retain(|vhost| self.may_monitor() || self.broker.may_open(&self.login, &vhost.name));
        vhosts
    }

    pub fn require_administrator(&self) -> Result<(), ApiError> {
        require(self.has_any_tag(&[ADMINISTRATOR]), "Not administrator user")
    }

    pub fn require_monitor(&self) -> Result<(), ApiError> {
        require(self.may_monitor(), "Not monitor user")
    }

    pub fn require_vhost(&self, vhost: &str) -> Result<(), ApiError> {
        require(
            self.may_enter(vhost),
            "User not authorised to access virtual host",
        )
    }

    pub fn require_policymaker(&self, vhost: &str) -> Result<(), ApiError> {
        let is_allowed = self.has_any_tag(&[ADMINISTRATOR, POLICYMAKER]) && self.may_enter(vhost);
        require(is_allowed, "User not authorised to access object")
    }

    fn may_enter(&self, vhost: &str) -> bool {
        self.has_any_tag(&[ADMINISTRATOR]) || self.broker.may_open(&self.login, vhost)
    }

    fn has_any_tag(&self, tags: &[&str]) -> bool {
        self.login
            .tags()
            .iter()
            .any(|tag| tags.contains(&tag.as_str()))
    }
}

fn require(is_allowed: bool, reason: &'static str) -> Result<(), ApiError> {
    is_allowed.then_some(()).ok_or(ApiError::Forbidden(reason))
}

fn log_in(request: &HttpRequest) -> Result<LoggedIn, ApiError> {
    let status = request.app_data::<web::Data<dyn Status>>();
    let broker = status.and_then(|status| status.broker());
    let broker = broker.ok_or(ApiError::Recovering)?;

    // The socket's own address: a header that names another could be forged.
    let login = credentials(request).zip(request.peer_addr());
    let ((user, password), peer) = login.ok_or(ApiError::NoLogin)?;

    let login = broker.log_in(&user, &password, peer.ip());
    let login =
        login.inspect_err(|error| tracing::warn!(%peer, ?user, %error, "HTTP login refused"))?;

    let caller = LoggedIn { broker, login };
    let tags = [ADMINISTRATOR, MONITORING, POLICYMAKER, MANAGEMENT];
    require(caller.has_any_tag(&tags), "Not management user")?;
    Ok(caller)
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
