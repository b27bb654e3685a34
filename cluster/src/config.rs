//! What a node is told when it starts.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU32;

use bytes::Bytes;
use ring::{hkdf, pbkdf2};

use crate::StartError;

/// Slows the guessing of a weak secret, yet costs a start only milliseconds.
const STRETCH_ROUNDS: NonZeroU32 = NonZeroU32::new(16_384).unwrap();

#[derive(Clone, Debug)]
pub struct Config {
    /// A label for people. Two running nodes can't share one.
    pub name: String,
    /// Where to listen, for both TCP and UDP.
    pub bind: SocketAddr,
    /// The `host:port` at which peers reach this node. They look it up each time they dial.
    pub advertise: String,
    /// Cluster addresses, which may include this node's own.
    pub join: Vec<String>,
    /// Without one, no cluster port opens.
    pub secret: Option<Secret>,
    /// Become ready without a majority of the roster.
    pub force_boot: bool,
    /// Put into the map at time zero, if this node founds the cluster.
    pub founding_entries: Vec<(Bytes, Bytes)>,
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), StartError> {
        if self.secret.is_none() {
            let alone = self.join.is_empty();
            return alone.then_some(()).ok_or(StartError::JoinWithoutSecret);
        }

        let mut addresses = self.join.iter().chain([&self.advertise]);
        match addresses.find(|address| port_of(address).is_none()) {
            Some(address) => Err(StartError::BadAddress(address.clone())),
            None => Ok(()),
        }
    }
}

pub(crate) fn port_of(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':')?;
    port.parse().ok().filter(|_| !host.is_empty())
}

/// What all nodes of a cluster share, and from which all their keys come.
#[derive(Clone)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Stretches the secret, which takes some milliseconds. Cloning the result doesn't.
    pub fn new(secret: &[u8]) -> Secret {
        let mut stretched = [0; 32];
        let (algorithm, salt) = (pbkdf2::PBKDF2_HMAC_SHA256, b"warren cluster secret");
        pbkdf2::derive(algorithm, STRETCH_ROUNDS, salt, secret, &mut stretched);

        Secret(stretched)
    }

    /// A key that says nothing about those for other purposes.
    pub(crate) fn key(&self, purpose: &str) -> [u8; 32] {
        let mut key = [0; 32];
        hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, &self.0)
            .expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256)
            .and_then(|material| material.fill(&mut key))
            .expect("the key is as long as one SHA-256 digest");

        key
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}
