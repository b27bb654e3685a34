//! What a replica does between elections: it reports its status, and keeps its log short.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Group;
use super::network::RETAINED_SIZE_MAX;
use super::types::{Membership, ReplicaId, entry_size};

/// A few applied entries are kept, so that a new leader can send them to a follower that is a
/// little behind. Twice as many start a purge.
const KEPT_SIZE: usize = 128 << 10;

/// After this long, even those few go.
const KEPT_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub id: ReplicaId,
    pub generation: u64,
    pub term: u64,
    /// The term and index of its last entry. Within a generation, the greater log is the better.
    pub last_entry: Option<(u64, u64)>,
    pub has_majority_in_reach: bool,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub id: ReplicaId,
    pub is_voter: bool,
    pub is_reachable: bool,
    /// The entries that it lacks. Only a leader knows, and only of replicas that have answered.
    pub lag: Option<u64>,
}

impl Status {
    /// While a node's replica is rebuilt, the group also lists the one that it has lost.
    pub fn replica_on(&self, node: crate::NodeId) -> Option<&ReplicaStatus> {
        let on_node = self.replicas.iter().filter(|it| it.id.node == node);
        on_node.max_by_key(|replica| replica.is_reachable)
    }
}

impl Group {
    /// The latest in the log, committed or not.
    pub(super) fn membership(&self) -> Arc<Membership> {
        match &self.raft {
            Some(raft) => raft
                .server_metrics()
                .borrow_watched()
                .membership_config
                .clone(),
            None => self.replica.membership.clone().into(),
        }
    }

    /// How far each replica has stored the log, if this one leads.
    fn matched(&self) -> BTreeMap<ReplicaId, u64> {
        let data = self.raft.as_ref().map(|raft| raft.data_metrics());
        let replication = data.and_then(|data| data.borrow_watched().replication.clone());
        let known = replication
            .into_iter()
            .flatten()
            .filter(|(_, matched)| matched.is_some());
        known
            .map(|(id, matched)| (id, matched.next_index()))
            .collect()
    }

    pub fn status(&self) -> Status {
        let (membership, matched, shared) =
            (self.membership(), self.matched(), self.shared.borrow());
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        let end = shared.last().next_index();

        let replicas = membership.nodes().map(|(&id, _)| ReplicaStatus {
            id,
            is_voter: voters.contains(&id),
            is_reachable: shared.is_reachable(id),
            lag: matched.get(&id).map(|matched| end.saturating_sub(*matched)),
        });
        Status {
            id: shared.id,
            generation: shared.generation,
            last_entry: shared.last().map(|last| (last.leader_id.term, last.index)),
            has_majority_in_reach: self.has_majority_in_reach(),
            term: shared.vote.map_or(0, |vote| vote.leader_id.term),
            replicas: replicas.collect(),
        }
    }

    pub(super) fn purge_if_long(&mut self) {
        let size = self.shared.borrow().entries_size;

        if size == 0 {
            self.purge_at = None;
        } else if size > self.size_at_purge + 2 * KEPT_SIZE {
            self.purge(KEPT_SIZE);
        } else {
            self.size_at_purge = self.size_at_purge.min(size);
            let is_purgeable = self.replica.applied > self.shared.borrow().purged;
            if is_purgeable && self.purge_at.is_none() {
                self.purge_at = Some(Instant::now() + KEPT_TIME);
            }
        }
    }

    /// Drops applied entries beyond the newest `kept_size`, except what a follower is about to get.
    pub(super) fn purge(&mut self, kept_size: usize) {
        let shared = self.shared.borrow();
        let mut end = self.replica.applied.next_index();

        if self.leads() && shared.entries_size < RETAINED_SIZE_MAX {
            let (membership, matched) = (self.membership(), self.matched());
            let followers = membership
                .nodes()
                .filter(|(id, _)| **id != shared.id && shared.is_reachable(**id));
            end = followers
                .map(|(id, _)| matched.get(id).copied().unwrap_or(0))
                .fold(end, u64::min);
        }

        let mut size = 0;
        let last = shared
            .entries
            .range(shared.locate(..end))
            .rev()
            .find(|entry| {
                size += entry_size(entry);
                size > kept_size
            });
        let last = last.map(|entry| entry.log_id.index);
        self.size_at_purge = shared.entries_size;
        drop(shared);

        let Some(last) = last else {
            return;
        };
        self.with_raft(async move |raft| {
            // openraft purges only what a snapshot covers. Ours takes no time to build.
            let mut snapshots = raft.watch_snapshot_progress();
            while snapshots.get().next_index() <= last {
                if raft.trigger().snapshot().await.is_err() || snapshots.changed().await.is_err() {
                    return;
                }
            }
            let _ = raft.trigger().purge_log(last).await;
        });
    }
}
