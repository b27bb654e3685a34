//! Keeps each mirrored queue's replicas at its size, or at its policy's: adds nodes as they join,
//! and replaces those that have left the roster. A node that is merely down keeps its place.
//!
//! Only a queue's leader writes its placement. The group then changes its members to match.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use warren_cluster::{NodeId, Write};

use super::drain::DRAINING_FACT;
use crate::broker::catalog::{Key, Replication};
use crate::broker::{Broker, QueueEntry};
use crate::log::Placement;
use crate::queue::{QueueId, Report};

/// A pass looks at every queue that the node leads, so a burst of news shares one.
const PASS_PAUSE: Duration = Duration::from_millis(100);

/// Loads are counted only between writes, so this many replicas may go to one node in a row.
const PLACEMENTS_PER_WRITE: usize = 32;

/// The next write waits this long for the last one's new replicas to vote. Thousands of groups that
/// all change at once would starve each other, and the node's clients.
const GROWTH_PATIENCE: Duration = Duration::from_secs(2);
const GROWTH_POLL: Duration = Duration::from_millis(20);

/// The roster, as it bears on placements.
struct Candidates {
    here: NodeId,
    /// Up, and with their zones known.
    available: BTreeSet<NodeId>,
    /// The nodes that have left the roster, each with its successor if it has one.
    departed: BTreeMap<NodeId, Option<NodeId>>,
}

impl Candidates {
    /// The replicas that stay, with successors in their predecessors' places.
    fn keep(&self, replicas: &[NodeId]) -> Vec<NodeId> {
        let staying = replicas
            .iter()
            .filter_map(|node| self.departed.get(node).copied().unwrap_or(Some(*node)));

        // A former leader's late write may have left this one out.
        let mut kept = Vec::new();
        for node in staying.chain([self.here]) {
            if !kept.contains(&node) {
                kept.push(node);
            }
        }
        kept
    }
}

pub(super) fn placement_write(queue: QueueId, placement: &Placement) -> Write {
    Key::Placement(queue, placement.generation).put(placement)
}

fn votes(report: &Report, node: NodeId) -> bool {
    let mut replicas = report.status.replicas.iter();
    replicas.any(|replica| replica.id.node == node && replica.is_voter)
}

impl Broker {
    pub(super) async fn keep_replicas_placed(self) {
        if self.cluster.ready().await.is_err() {
            return;
        }

        while !*self.upkeep.is_leaving.lock() {
            if let Err(error) = self.place_replicas().await {
                return tracing::error!(%error, "cannot store the placement of replicas");
            }
            sleep(PASS_PAUSE).await;
            self.upkeep.wake_replicas.notified().await;
        }
    }

    async fn place_replicas(&self) -> std::io::Result<()> {
        let mut led = self.upkeep.led().into_iter();

        loop {
            let candidates = self.candidates();
            let changes = led.by_ref().filter_map(|id| {
                let queue = self.catalog.read().queue(id).cloned();
                let queue = queue.filter(|_| self.upkeep.leads(id))?;
                Some((id, self.better_placement(&queue, &candidates)?))
            });

            let changes: Vec<_> = changes.take(PLACEMENTS_PER_WRITE).collect();
            if changes.is_empty() || *self.upkeep.is_leaving.lock() {
                return Ok(());
            }

            let writes = changes.iter().map(|(id, new)| placement_write(*id, new));
            self.cluster.write(writes.collect()).await?;
            let _ = timeout(GROWTH_PATIENCE, self.wait_for_voters(&changes)).await;
        }
    }

    async fn wait_for_voters(&self, changes: &[(QueueId, Placement)]) {
        for (id, placement) in changes {
            while let Some(queue) = self.homes.get(*id)
                && let Some(report) = queue.report().await
                && !placement.replicas.iter().all(|node| votes(&report, *node))
            {
                sleep(GROWTH_POLL).await;
            }
        }
    }

    fn candidates(&self) -> Candidates {
        let members = self.cluster.members();
        let successor = |name: &str| members.iter().find(|member| member.name == name);

        let succeeded = self.cluster.succeeded().into_iter();
        let succeeded = succeeded.map(|(node, name)| (node, successor(&name).map(|heir| heir.id)));
        let forgotten = self.cluster.forgotten().into_iter();

        Candidates {
            here: self.cluster.node_id(),
            available: (members.iter().map(|member| member.id))
                .filter(|node| self.cluster.fact(*node, DRAINING_FACT).is_some())
                .collect(),
            departed: succeeded
                .chain(forgotten.map(|node| (node, None)))
                .collect(),
        }
    }

    fn better_placement(&self, queue: &QueueEntry, candidates: &Candidates) -> Option<Placement> {
        let mirrored = queue.record.mirrored.as_ref()?;
        let own_size = Replication::Exactly(mirrored.size);
        let wanted = queue.replication.as_ref().unwrap_or(&own_size);

        let kept = candidates.keep(&mirrored.placement.replicas);
        let mut replicas = kept.clone();

        let has_spare_node = candidates.available.iter().any(|node| !kept.contains(node));
        let is_full = matches!(wanted, Replication::Exactly(size) if kept.len() >= *size);
        if has_spare_node && !is_full {
            self.add_wanted_replicas(&mut replicas, wanted);
            // A new replica on a node that is down would keep the other new ones from voting.
            replicas.retain(|node| kept.contains(node) || candidates.available.contains(node));
        }

        (replicas != mirrored.placement.replicas).then(|| Placement {
            replicas,
            ..mirrored.placement.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_departed_nodes_lose_their_places() {
        let [here, down, wiped, successor, forgotten] = [1, 2, 3, 4, 5].map(NodeId);
        let candidates = Candidates {
            here,
            available: [here, successor].into(),
            departed: [(wiped, Some(successor)), (forgotten, None)].into(),
        };

        let kept = candidates.keep(&[wiped, here, forgotten, down]);
        assert_eq!(kept, [successor, here, down]);
        assert_eq!(candidates.keep(&[wiped, successor]), [successor, here]);
    }
}
