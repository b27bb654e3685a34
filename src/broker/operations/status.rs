//! The cluster's nodes and mirrored queues, as far as the nodes in reach can tell.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_cluster::{Member, NodeId};

use super::QueueLabel;
use super::survey::Survey;
use crate::broker::boot::ZONE_FACT;
use crate::broker::{Broker, QueueEntry};
use crate::queue::Report;

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub nodes: Vec<NodeStatus>,
    pub queues: Vec<QueueStatus>,
    /// Nodes that are up but have not answered in full, so that leaders may be missing.
    pub unanswered: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub zone: Option<String>,
    pub up: bool,
    pub draining: bool,
    /// `None` if it has not answered.
    pub leaders: Option<usize>,
    pub replicas: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueStatus {
    #[serde(flatten)]
    pub queue: QueueLabel,
    pub leader: Option<String>,
    /// Ready and unsettled. Without a leader, those of the best replica in reach.
    pub messages: Option<u64>,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub node: String,
    pub up: bool,
    pub voter: bool,
    /// The log entries that it lacks, if there is a leader and it has heard from this replica.
    pub lag: Option<u64>,
}

impl Broker {
    pub async fn cluster_status(&self) -> ClusterStatus {
        let survey = self.survey().await;

        let queues = self.mirrored_queues().into_iter();
        let queues = queues.map(|(label, queue)| queue_status(label, &queue, &survey));
        let nodes = survey.members.iter();

        ClusterStatus {
            nodes: nodes.map(|node| self.node_status(node, &survey)).collect(),
            queues: queues.collect(),
            unanswered: survey.silent,
        }
    }

    /// By vhost and name.
    pub(super) fn mirrored_queues(&self) -> Vec<(QueueLabel, Arc<QueueEntry>)> {
        let catalog = self.catalog.read();
        let mirrored = catalog.queues().filter(|queue| queue.is_mirrored());
        let mut queues: Vec<_> = mirrored
            .map(|queue| (QueueLabel::new(&catalog, queue), queue.clone()))
            .collect();
        drop(catalog);

        queues.sort_by(|(one, _), (other, _)| one.cmp(other));
        queues
    }

    fn node_status(&self, member: &Member, survey: &Survey) -> NodeStatus {
        let standing = survey.standings.get(&member.id);
        let replicas = self.catalog.read().load(member.id).replicas;

        NodeStatus {
            name: member.name.clone(),
            zone: self.cluster.fact(member.id, ZONE_FACT),
            up: member.up,
            draining: standing.map_or_else(
                || self.is_known_to_drain(member.id),
                |standing| standing.is_draining,
            ),
            leaders: standing.map(|standing| standing.leaders),
            replicas: replicas.unsigned_abs(),
        }
    }
}

fn queue_status(label: QueueLabel, queue: &QueueEntry, survey: &Survey) -> QueueStatus {
    let leader = survey.leader(queue.id);
    let report = leader.or_else(|| survey.best(queue.id));

    let members = report.iter().flat_map(|report| &report.status.replicas);
    let nodes = members.map(|replica| replica.id.node);
    let nodes: BTreeSet<_> = nodes.chain(queue.record.nodes().iter().copied()).collect();

    let mut replicas: Vec<_> = (nodes.into_iter())
        .map(|node| replica_status(node, report, survey))
        .collect();
    replicas.sort_by(|one, other| one.node.cmp(&other.node));

    QueueStatus {
        queue: label,
        leader: leader.map(|report| survey.name_of(report.status.id.node)),
        messages: report.map(|report| report.messages),
        replicas,
    }
}

fn replica_status(node: NodeId, report: Option<&Report>, survey: &Survey) -> ReplicaStatus {
    let current = report.and_then(|report| report.status.replica_on(node));
    let up = survey.is_up(node);

    ReplicaStatus {
        node: survey.name_of(node),
        up,
        voter: current.is_some_and(|replica| replica.is_voter),
        lag: current.and_then(|replica| replica.lag.filter(|_| replica.is_reachable || !up)),
    }
}
