//! Tokens that stand in for a password for a while, so that a browser need not keep the password.
//!
//! ```text
//! token = base64url(user) . end of its life, in Unix seconds . base64url(signature)
//! ```
//!
//! The signature also covers the user's id and password hash, so a change of either ends it.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;

use super::{Login, LoginError, admit};
use crate::broker::Broker;
use crate::broker::catalog::{Key, Secret, User};
use crate::storage::encode;

const TOKEN_LIFE: Duration = Duration::from_secs(8 * 3600);

impl Broker {
    /// Returns it with the end of its life. It works on every node, unless this one is not ready.
    pub async fn issue_token(&self, login: &Login) -> (String, u64) {
        if self.catalog.read().token_key.is_none() {
            let _guard = self.lock_entry("token-key", "").await;
            if self.catalog.read().token_key.is_none() {
                let _ = self
                    .store(vec![Key::TokenSecret.put(&self.new_secret())])
                    .await;
            }
        }

        let end_s = self.unix_time_ms() / 1000 + TOKEN_LIFE.as_secs();
        let signature = hmac::sign(&self.token_keys()[0], &signed(&login.account, end_s));
        let [user, signature] =
            [login.user.as_bytes(), signature.as_ref()].map(|part| URL_SAFE_NO_PAD.encode(part));
        (format!("{user}.{end_s}.{signature}"), end_s)
    }

    pub fn log_in_by_token(&self, token: &str, peer: IpAddr) -> Result<Login, LoginError> {
        let (user, end_s, signature) = parse(token).ok_or(LoginError::BadToken)?;
        let account = self.catalog.read().accounts.user(&user).cloned();

        let account = account.filter(|account| {
            let is_signed = |key| hmac::verify(key, &signed(account, end_s), &signature).is_ok();
            self.token_keys().iter().any(is_signed) && self.unix_time_ms() / 1000 < end_s
        });
        admit(&user, Some(account.ok_or(LoginError::BadToken)?), peer)
    }

    /// The cluster's, if it has one, and then this node's own.
    fn token_keys(&self) -> Vec<hmac::Key> {
        let shared = self.catalog.read().token_key.clone();
        let own = self.access.token_key.get_or_init(|| self.new_secret());

        let secrets = shared.iter().chain([own]);
        secrets
            .map(|it| hmac::Key::new(hmac::HMAC_SHA256, &it.0))
            .collect()
    }

    fn new_secret(&self) -> Secret {
        let mut secret = vec![0; 32];
        self.host.random.fill(&mut secret);
        Secret(secret)
    }
}

fn signed(account: &User, end_s: u64) -> Vec<u8> {
    encode(&(account.id, &account.password_hash, end_s))
}

fn parse(token: &str) -> Option<(String, u64, Vec<u8>)> {
    let (user, rest) = token.split_once('.')?;
    let (end_s, signature) = rest.split_once('.')?;

    Some((
        String::from_utf8(URL_SAFE_NO_PAD.decode(user).ok()?).ok()?,
        end_s.parse().ok()?,
        URL_SAFE_NO_PAD.decode(signature).ok()?,
    ))
}
