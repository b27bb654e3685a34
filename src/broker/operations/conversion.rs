//! Turns this node's local queues into mirrored ones where a policy asks for it.
//!
//! The home rewrites the record with itself as the only replica. The running queue then converts
//! itself, and grows like any other.

use std::time::Duration;

use tokio::time::sleep;
use warren_cluster::{NodeId, Write};

use crate::broker::catalog::{Key, Mirrored, Replication};
use crate::broker::{Broker, QueueEntry};
use crate::queue::QueueId;

/// Each starts a group, so thousands at once would starve the node's clients.
const CONVERSIONS_PER_WRITE: usize = 32;

/// How soon a queue that has lost a name clash is looked at again.
const CLASH_PAUSE: Duration = Duration::from_secs(1);

impl QueueEntry {
    pub(in crate::broker) fn awaits_conversion_on(&self, node: NodeId) -> bool {
        self.replication.is_some() && !self.is_mirrored() && self.record.home == node
    }
}

impl Broker {
    pub(super) async fn keep_queues_converted(self) {
        // Until then, the policy may be one that the cluster has long removed.
        if self.cluster.ready().await.is_err() {
            return;
        }

        while !*self.upkeep.is_leaving.lock() {
            let due = std::mem::take(&mut *self.upkeep.unconverted.lock());

            for batch in Vec::from_iter(due).chunks(CONVERSIONS_PER_WRITE) {
                let _no_deletions = self.upkeep.conversion.write().await;
                let writes: Vec<_> = batch.iter().filter_map(|id| self.conversion(*id)).collect();

                if *self.upkeep.is_leaving.lock() {
                    return;
                }
                if let Err(error) = self.cluster.write(writes).await {
                    return tracing::error!(%error, "cannot store the conversion of queues");
                }
            }

            let is_waiting = !self.upkeep.unconverted.lock().is_empty();
            tokio::select! {
                biased;
                () = self.upkeep.wake_conversion.notified() => {}
                () = sleep(CLASH_PAUSE), if is_waiting => {}
            }
        }
    }

    /// The map ignores the write if the queue has been buried meanwhile.
    fn conversion(&self, id: QueueId) -> Option<Write> {
        let here = self.cluster.node_id();
        let catalog = self.catalog.read();
        let queue = catalog
            .queue(id)
            .filter(|it| it.awaits_conversion_on(here))?;

        // A mirrored queue outranks a local one, so converting a loser would reverse its merge.
        let winner = catalog
            .queues_named(queue.record.vhost, &queue.record.name)
            .first()?;
        if winner.id != id {
            self.upkeep.unconverted.lock().insert(id);
            return None;
        }

        let mut record = queue.record.clone();
        let size = self.size_for(queue.replication.as_ref()?, here);
        record.mirrored = Some(Mirrored::founded_by(vec![here], size));
        tracing::info!(queue = ?record.name, "a policy turns a local queue into a mirrored one");
        Some(Key::Queue(id).put(&record))
    }

    /// How many replicas a queue keeps, should its policy go.
    pub(in crate::broker) fn size_for(&self, replication: &Replication, home: NodeId) -> usize {
        match replication {
            Replication::All => self.cluster.members().len(),
            Replication::Exactly(size) => *size,
            Replication::Nodes(_) => {
                let mut replicas = vec![home];
                self.add_wanted_replicas(&mut replicas, replication);
                replicas.len()
            }
        }
    }
}
