//! What a queue shows of itself, for others to read without a message to its actor.
//!
//! The counts are always current. The details cost more, and are renewed only when asked for.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warren_cluster::group::Status;

use super::request::{ConsumerKey, Counts};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    /// When the oldest message that is still in the queue was published.
    pub oldest_at_ms: Option<u64>,
    /// Whether some consumer's prefetch has room.
    pub has_appetite: bool,
    /// Dead letters whose first try has failed.
    pub kept: u64,
    pub active: Option<ConsumerKey>,
    pub group: Option<Status>,
}

#[derive(Default)]
pub struct Board(Mutex<Posted>);

#[derive(Default)]
struct Posted {
    /// `None` unless this node serves the queue.
    counts: Option<Counts>,
    details: Details,
    is_fresh: bool,
}

impl Board {
    pub fn counts(&self) -> Option<Counts> {
        self.0.lock().counts
    }

    pub fn read(&self) -> Option<(Counts, Details)> {
        let posted = self.0.lock();
        Some((posted.counts?, posted.details.clone()))
    }

    pub(super) fn is_stale(&self) -> bool {
        let posted = self.0.lock();
        posted.counts.is_some() && !posted.is_fresh
    }

    pub(super) fn post_counts(&self, counts: Option<Counts>, has_had_mail: bool) {
        let mut posted = self.0.lock();
        posted.is_fresh &= !has_had_mail && posted.counts == counts;
        posted.counts = counts;
    }

    pub(super) fn post_details(&self, details: Details) {
        // A replica may catch up without a turn of the queue's.
        let mut replicas = details.group.iter().flat_map(|group| &group.replicas);
        let is_settled = replicas.all(|replica| replica.lag == Some(0) || !replica.is_reachable);

        let mut posted = self.0.lock();
        (posted.details, posted.is_fresh) = (details, is_settled);
    }
}
