//! Reading and changing users, vhosts, permissions, limits and policies, from any node.
//!
//! A change is answered once every node that is up acts on it. Who may ask is for the caller to check.

mod definition;
mod limits;
mod parameters;
mod permissions;
mod policies;
mod users;
mod vhosts;

use warren_cluster::{NameGuard, Write};

pub use self::definition::{check_definition, erlang_term, is_policy_key};
pub use self::limits::Limited;
pub use self::parameters::CLUSTER_NAME;
pub use self::permissions::{PermissionListing, TopicPermissionListing, check_topic_pattern};
pub use self::policies::PolicyListing;
pub use self::users::{Credential, UserListing};
pub use self::vhosts::standard_exchange_kind;
use super::Broker;
pub use super::catalog::{
    ApplyTo, Hashing, Pattern, Permission, Policy, PolicyKind, QueueType, VhostRecord,
};
use super::catalog::{Catalog, UserId, VhostId};

/// AMQP can name no longer vhost, and no longer user in a message.
const NAME_SIZE_MAX: usize = 255;

#[derive(Debug, thiserror::Error)]
pub enum AdministrationError {
    #[error("there is no such user")]
    NoUser,
    #[error("there is no such vhost")]
    NoVhost,
    #[error("there is no such entry")]
    NoEntry,
    #[error("{0}")]
    Invalid(String),
    #[error("this node has not yet caught up with its cluster")]
    NotReady,
    #[error("the change could not be stored: {0}")]
    NotStored(#[from] std::io::Error),
}

type Outcome<T = ()> = Result<T, AdministrationError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Created,
    Replaced,
}

impl Stored {
    pub fn over<T>(old: Option<T>) -> Self {
        old.map_or(Self::Created, |_| Self::Replaced)
    }
}

impl Broker {
    pub(super) async fn store(&self, writes: Vec<Write>) -> Outcome {
        // What it has read may be stale, and its write would still be the last.
        if self.cluster.awaited().is_some() {
            return Err(AdministrationError::NotReady);
        }
        Ok(self.cluster.write(writes).await?)
    }

    /// Keeps two nodes from changing one user or vhost at the same time.
    pub(super) async fn lock_entry(&self, kind: &str, name: &str) -> NameGuard {
        self.cluster
            .lock(&crate::storage::encode(&(kind, name)))
            .await
    }
}

pub fn check_name(name: &str) -> Outcome {
    match (1..=NAME_SIZE_MAX).contains(&name.len()) {
        true => Ok(()),
        false => Err(AdministrationError::Invalid(format!(
            "a name must have 1 to {NAME_SIZE_MAX} bytes"
        ))),
    }
}

fn user_id(catalog: &Catalog, name: &str) -> Outcome<UserId> {
    let user = catalog.accounts.user(name);
    user.map(|user| user.id).ok_or(AdministrationError::NoUser)
}

fn vhost_id(catalog: &Catalog, name: &str) -> Outcome<VhostId> {
    let id = catalog.vhosts.named(name).next();
    id.ok_or(AdministrationError::NoVhost)
}
