//! Each node's resources and alarms.

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::{Gathered, Question};
use crate::broker::Broker;
use crate::broker::alarms::Alarm;
use crate::broker::boot::ZONE_FACT;

/// What a node has been set up with, beyond what the broker itself needs to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Premises {
    pub listeners: Vec<Listener>,
    pub connections_max: usize,
    pub message_size_max: usize,
    pub disk_free_min: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listener {
    /// As RabbitMQ names it.
    pub protocol: String,
    pub address: std::net::SocketAddr,
    pub has_tls: bool,
}

pub struct NodeView {
    pub name: String,
    pub zone: Option<String>,
    pub is_up: bool,
    pub has_memory_alarm: bool,
    pub has_disk_alarm: bool,
    pub replicas: usize,
    /// `None` if it has not answered.
    pub facts: Option<NodeFacts>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeFacts {
    pub premises: Premises,
    pub version: String,
    pub process_id: u32,
    pub uptime_ms: u64,
    pub threads: usize,
    pub is_ready: bool,
    pub is_draining: bool,
    pub leaders: usize,
    pub connections: i64,
    pub catalog_lag: u64,
    pub memory_used: Option<u64>,
    pub memory_watermark: i64,
    pub disk_free: i64,
    pub descriptors_used: Option<usize>,
    pub descriptors_max: Option<u64>,
    /// The nodes that this one takes to be down.
    pub unreachable: Vec<String>,
}

impl Broker {
    pub fn premises(&self) -> &Premises {
        &self.observation.premises
    }

    pub fn node_name(&self) -> String {
        let mut members = self.cluster.members().into_iter();
        let own = members.find(|member| member.id == self.cluster.node_id());
        own.map(|member| member.name).unwrap_or_default()
    }

    /// As this node knows them without asking.
    pub fn known_nodes(&self) -> Vec<NodeView> {
        let view = |member: warren_cluster::Member| NodeView {
            zone: self.cluster.fact(member.id, ZONE_FACT),
            is_up: member.up,
            has_memory_alarm: self.has_alarm(member.id, Alarm::Memory),
            has_disk_alarm: self.has_alarm(member.id, Alarm::Disk),
            replicas: self.catalog.read().load(member.id).replicas.unsigned_abs(),
            facts: None,
            name: member.name,
        };
        self.cluster.members().into_iter().map(view).collect()
    }

    pub async fn nodes(&self) -> Gathered<Vec<NodeView>> {
        self.ask_all(Question::Node).await.map(|answers| {
            let mut nodes = self.known_nodes();
            for (member, facts) in answers {
                if let Some(node) = nodes.iter_mut().find(|node| node.name == member.name) {
                    node.facts = Some(facts);
                }
            }
            nodes
        })
    }

    pub fn is_draining(&self) -> bool {
        self.standing().is_draining
    }

    pub fn connection_count(&self) -> i64 {
        self.metrics.connections.get()
    }

    pub(super) async fn facts_here(&self) -> NodeFacts {
        let count_descriptors = || Ok(std::fs::read_dir("/proc/self/fd")?.count());
        let descriptors_used = self.host.unblock(count_descriptors).await.ok();
        let down = self.cluster.members().into_iter().filter(|it| !it.up);

        NodeFacts {
            premises: self.premises().clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            process_id: std::process::id(),
            uptime_ms: self.observation.started_at.elapsed().as_millis() as u64,
            threads: self.host.spawner.arbiters(),
            is_ready: self.cluster.awaited().is_none(),
            is_draining: self.is_draining(),
            leaders: self.standing().leaders,
            connections: self.connection_count(),
            catalog_lag: self.cluster.lag(),
            memory_used: self.host.memory.resident(),
            memory_watermark: self.metrics.memory_watermark_bytes.get(),
            disk_free: self.storage.disk_free(),
            descriptors_used,
            descriptors_max: getrlimit(Resource::Nofile).current,
            unreachable: down.map(|member| member.name).collect(),
        }
    }
}
