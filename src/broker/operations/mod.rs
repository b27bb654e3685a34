//! The life cycle of a cluster's nodes: what an operator may ask for, and the upkeep that keeps
//! replicas and leaders in their places unasked. Any node takes any of it, ready or not.

mod conversion;
mod drain;
mod forget;
mod hand_over;
mod rebalance;
mod recover;
mod replicas;
mod status;
mod survey;
mod upkeep;

use serde::{Deserialize, Serialize};

pub use self::drain::Drained;
pub use self::forget::Forgetting;
pub use self::recover::{QueueRecovery, Recovery, Survivor};
pub use self::status::{ClusterStatus, NodeStatus, QueueStatus, ReplicaStatus};
pub(super) use self::upkeep::Upkeep;
use super::QueueEntry;
use super::catalog::Catalog;

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error("no node is named {0:?}")]
    NoSuchNode(String),
    #[error("node {0:?} is up; stop it first")]
    NodeUp(String),
    #[error("node {0:?} is down")]
    NodeDown(String),
    #[error("node {0:?} is up, but did not answer in time; try again")]
    NoAnswer(String),
    #[error("queue {0:?} would be deleted too, and that was not confirmed")]
    Unconfirmed(String),
    #[error("no mirrored queue has lost its majority, so there is nothing to recover")]
    NothingToRecover,
    #[error("the change could not be stored: {0}")]
    NotStored(String),
}

/// A queue as an operator sees it. A confirmation names its id, which no later queue shares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueLabel {
    pub vhost: String,
    pub name: String,
    pub id: String,
}

impl QueueLabel {
    fn new(catalog: &Catalog, queue: &QueueEntry) -> Self {
        let vhost = catalog.vhost_name(queue.record.vhost).unwrap_or_default();

        Self {
            vhost: vhost.to_string(),
            name: queue.record.name.to_string(),
            id: queue.id.to_string(),
        }
    }
}
