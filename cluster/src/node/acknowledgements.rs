//! Which of this node's writes each peer has applied, and who is waiting for that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::{Link, NodeId};

/// The longest that a slow or unlinked peer may hold up a write.
pub(super) const APPLY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Acknowledgements {
    written: u64,
    followers: BTreeMap<NodeId, Follower>,
    waiters: VecDeque<Waiter>,
}

/// A peer that writes wait for. It stays one for a while without a link, because it may still be
/// serving clients, and its next link will catch it up.
struct Follower {
    applied: u64,
    link: Link,
    unlinked_at: Option<Instant>,
}

struct Waiter {
    count: u64,
    deadline: Instant,
    _held: Box<dyn Send>,
}

impl Acknowledgements {
    /// Counts a write, and returns the new count.
    pub fn count_write(&mut self) -> u64 {
        self.written += 1;
        self.written
    }

    pub fn is_settled(&self) -> bool {
        self.applied_everywhere() >= self.written
    }

    /// Drops `held` once every follower has applied all writes so far, or has run out of time.
    pub fn hold(&mut self, held: impl Send + 'static) {
        if !self.is_settled() {
            self.waiters.push_back(Waiter {
                count: self.written,
                deadline: Instant::now() + APPLY_TIMEOUT,
                _held: Box::new(held),
            });
        }
    }

    /// Makes the link's peer a follower. Returns the count of writes that its catch-up covers.
    pub fn handle_link(&mut self, link: &Link) -> u64 {
        let known = self.followers.get(&link.peer());
        let follower = Follower {
            applied: known.map_or(self.written, |follower| follower.applied),
            link: link.clone(),
            unlinked_at: None,
        };

        self.followers.insert(link.peer(), follower);
        self.written
    }

    pub fn handle_unlink(&mut self, peer: NodeId) {
        if let Some(follower) = self.followers.get_mut(&peer) {
            follower.unlinked_at = Some(Instant::now());
        }
    }

    pub fn handle_applied(&mut self, peer: NodeId, count: u64) {
        if let Some(follower) = self.followers.get_mut(&peer) {
            follower.applied = follower.applied.max(count);
            self.release();
        }
    }

    pub fn handle_down(&mut self, peer: NodeId) {
        self.followers.remove(&peer);
        self.release();
    }

    /// Gives up on the followers that are out of time, and resets their links.
    pub fn expire(&mut self, now: Instant) {
        let overdue = self.waiters.iter().take_while(|w| w.deadline <= now);
        let due_count = overdue.last().map_or(0, |waiter| waiter.count);

        self.followers.retain(|peer, follower| {
            let is_late = follower.applied < due_count;
            if is_late && follower.link.is_open() {
                tracing::warn!(%peer, "a peer was too slow to apply a change; resetting its link");
                follower.link.reset();
            }

            let is_lost = |since| now >= since + APPLY_TIMEOUT;
            !is_late && !follower.unlinked_at.is_some_and(is_lost)
        });
        self.release();
    }

    fn applied_everywhere(&self) -> u64 {
        let counts = self.followers.values().map(|follower| follower.applied);
        counts.min().unwrap_or(u64::MAX)
    }

    fn release(&mut self) {
        let applied = self.applied_everywhere();
        while self.waiters.pop_front_if(|w| w.count <= applied).is_some() {}
    }
}
