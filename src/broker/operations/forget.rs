//! Takes a node off the roster for good, with the queues that no other node holds. Upkeep then
//! replaces its replicas.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warren_cluster::{ForgetError, NodeId};

use super::{OperationError, QueueLabel};
use crate::broker::Broker;
use crate::queue::QueueId;

#[derive(Debug, Serialize, Deserialize)]
pub struct Forgetting {
    /// A node of this name is up and stays. Only those that it has succeeded are forgotten.
    pub successor_stays: bool,
    /// The queues that are deleted.
    pub queues: Vec<QueueLabel>,
    /// The mirrored queues that are left without a majority, until an operator recovers them.
    pub stranded: Vec<QueueLabel>,
    pub done: bool,
}

impl Broker {
    /// Only tells what would happen, unless `confirmed` lists the id of each queue to be deleted.
    pub async fn forget(
        &self,
        name: &str,
        confirmed: Option<&BTreeSet<String>>,
    ) -> Result<Forgetting, OperationError> {
        self.wait_to_meet_peers().await;
        let (nodes, successor_stays) = self.nodes_to_forget(name)?;
        let doomed = self.queues_losing(&nodes, |left, _| left == 0);
        let (queues, ids): (Vec<_>, Vec<_>) = doomed.into_iter().unzip();
        let stranded = self.queues_losing(&nodes, |left, all| (1..=all / 2).contains(&left));

        if let Some(confirmed) = confirmed {
            if let Some(queue) = queues.iter().find(|queue| !confirmed.contains(&queue.id)) {
                return Err(OperationError::Unconfirmed(queue.name.clone()));
            }

            // First, because it fails if the node has returned meanwhile.
            for node in nodes {
                let forgotten = self.cluster.forget(node).await;
                forgotten.map_err(|error| explain(error, name))?;
            }
            let removed = self.remove_queues(&ids).await;
            removed.map_err(|error| OperationError::NotStored(error.to_string()))?;
            tracing::warn!(
                ?name,
                queues = ids.len(),
                "an operator has forgotten a node"
            );
        }

        Ok(Forgetting {
            successor_stays,
            queues,
            stranded: stranded.into_iter().map(|(label, _)| label).collect(),
            done: confirmed.is_some(),
        })
    }

    /// All the nodes of this name that are down, and whether one is up.
    fn nodes_to_forget(&self, name: &str) -> Result<(BTreeSet<NodeId>, bool), OperationError> {
        let members = self.cluster.members().into_iter();
        let seats = members.map(|member| (member.id, member.name));
        let (up, down): (BTreeSet<_>, BTreeSet<_>) = seats
            .chain(self.cluster.succeeded())
            .filter_map(|(node, other)| (other == name).then_some(node))
            .partition(|node| self.cluster.is_up(*node));

        match (down.is_empty(), up.is_empty()) {
            (true, true) => Err(OperationError::NoSuchNode(name.into())),
            (true, false) => Err(OperationError::NodeUp(name.into())),
            (false, _) => Ok((down, !up.is_empty())),
        }
    }

    /// Those that are hit, given how many of how many holders they have left without these nodes.
    fn queues_losing(
        &self,
        nodes: &BTreeSet<NodeId>,
        is_hit: fn(usize, usize) -> bool,
    ) -> Vec<(QueueLabel, QueueId)> {
        let gone = nodes | &self.cluster.forgotten();
        let catalog = self.catalog.read();

        let hit = catalog.queues().filter(|queue| {
            let holders = queue.record.nodes();
            let left = holders.iter().filter(|node| !gone.contains(node));
            is_hit(left.count(), holders.len())
        });
        let mut queues: Vec<_> = hit
            .map(|queue| (QueueLabel::new(&catalog, queue), queue.id))
            .collect();
        queues.sort();
        queues
    }
}

fn explain(error: ForgetError, name: &str) -> OperationError {
    match error {
        ForgetError::Unknown(_) => OperationError::NoSuchNode(name.into()),
        ForgetError::Up(_) => OperationError::NodeUp(name.into()),
        ForgetError::Store(error) => OperationError::NotStored(error.to_string()),
    }
}
