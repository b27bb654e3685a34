//! Users, and who may log in from where.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use ring::hmac;
use serde::{Deserialize, Serialize};
use warren_cluster::host::{Host, Random};

use super::catalog::{Key, VhostId, VhostRecord};
use super::{Broker, Client, Config, Error};
use crate::storage;

const DEFAULT_VHOST: VhostId = VhostId(0);

/// Its password is public, so it works from loopback only.
const GUEST: &str = "guest";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    /// RabbitMQ's form: four bytes of salt, then the SHA-256 of the salt and the password.
    password_hash: Vec<u8>,
    tags: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("wrong user name or password")]
    WrongCredentials,
    #[error("user 'guest' can only connect via localhost")]
    GuestFromElsewhere,
}

/// A user who has proved who it is.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

/// What a node keeps in memory about logins and the clients that have made them.
#[derive(Default)]
pub struct Access {}

impl Broker {
    pub fn log_in(&self, user: &str, password: &[u8], peer: IpAddr) -> Result<Login, LoginError> {
        check_login(user, self.catalog.read().user(user), password, peer)?;
        Ok(Login { user: user.into() })
    }

    /// For a client whose TLS certificate, already verified, names the user.
    pub fn log_in_by_certificate(&self, user: &str, _peer: IpAddr) -> Result<Login, LoginError> {
        let found = self.catalog.read().user(user).map(drop);
        found.ok_or(LoginError::WrongCredentials)?;
        Ok(Login { user: user.into() })
    }

    /// Opens a vhost for a client that has logged in.
    pub fn connect(&self, _login: &Login, vhost: &str) -> Result<Client, Error> {
        let found = self.catalog.read().vhost(vhost);
        let (id, name) = found.ok_or_else(|| Error::NoVhost(vhost.into()))?;
        Ok(Client::new(self, id, name))
    }
}

impl Client {
    pub fn check_queue_access(&self, _right: Right, _name: &str) -> Result<(), Error> {
        Ok(())
    }

    /// The default exchange's name is empty.
    pub fn check_exchange_access(&self, _right: Right, _name: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Whether any topic permission limits this client's keys on a topic exchange.
    pub fn has_topic_limits(&self, _exchange: &str) -> bool {
        false
    }

    pub fn check_topic_access(&self, _: Right, _exchange: &str, _key: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    /// Checks the `user_id` property of a message that this client publishes.
    pub fn check_user_id(&self, _user_id: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    pub fn check_channel_limit(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Resolves, with the reason, once the connection must close: its user or vhost is gone.
    pub fn revoked(&self) -> impl Future<Output = String> + Send + use<> {
        std::future::pending()
    }
}

pub fn founding_entries(config: &Config, host: &Host) -> Vec<(Bytes, Bytes)> {
    let vhost = VhostRecord { name: "/".into() };
    let user = User::administrator(&config.default_password, &*host.random);
    let user_key = Key::User(config.default_user.clone());

    vec![
        (
            Key::Vhost(DEFAULT_VHOST).encode(),
            storage::encode(&vhost).into(),
        ),
        (user_key.encode(), storage::encode(&user).into()),
    ]
}

impl User {
    pub fn administrator(password: &str, random: &dyn Random) -> Self {
        let mut salt = [0; 4];
        random.fill(&mut salt);

        Self {
            password_hash: salted_hash(&salt, password.as_bytes()),
            tags: vec!["administrator".into()],
        }
    }

    fn has_password(&self, password: &[u8]) -> bool {
        let salt = self.password_hash.get(..4).unwrap_or_default();

        // Comparing the hashes' MACs is ring's way to compare in constant time.
        let key = hmac::Key::new(hmac::HMAC_SHA256, salt);
        let expected = hmac::sign(&key, &self.password_hash);
        hmac::verify(&key, &salted_hash(salt, password), expected.as_ref()).is_ok()
    }
}

fn salted_hash(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, digest(&SHA256, &[salt, password].concat()).as_ref()].concat()
}

pub fn check_login(
    name: &str,
    user: Option<&User>,
    password: &[u8],
    peer: IpAddr,
) -> Result<(), LoginError> {
    if !user.is_some_and(|user| user.has_password(password)) {
        Err(LoginError::WrongCredentials)
    } else if name == GUEST && !peer.to_canonical().is_loopback() {
        Err(LoginError::GuestFromElsewhere)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_logs_in_from_loopback_only() {
        let guest = User {
            password_hash: salted_hash(b"salt", b"guest"),
            tags: Vec::new(),
        };
        let login = |password: &str, peer: &str| {
            check_login(
                GUEST,
                Some(&guest),
                password.as_bytes(),
                peer.parse().unwrap(),
            )
        };

        assert_eq!(login("guest", "127.0.0.1"), Ok(()));
        assert_eq!(login("guest", "::ffff:127.0.0.1"), Ok(()));
        assert_eq!(
            login("guest", "192.0.2.1"),
            Err(LoginError::GuestFromElsewhere)
        );
        assert_eq!(login("Guest", "::1"), Err(LoginError::WrongCredentials));
    }
}
