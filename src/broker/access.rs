//! Users, and who may log in from where.

use std::net::IpAddr;

use ring::digest::{SHA256, digest};
use ring::hmac;
use serde::{Deserialize, Serialize};
use warren_cluster::host::Random;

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
