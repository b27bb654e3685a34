//! Which nodes are short of a resource, so that publishing to their queues must wait.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use warren_cluster::NodeId;

use super::Broker;

const DISK_ALARM_FACT: &str = "disk-alarm";

#[derive(Default)]
pub struct Alarms {
    raised: RwLock<BTreeSet<NodeId>>,
    has_any: AtomicBool,
}

impl Broker {
    /// Whether an alarm holds back this node's publishes to a queue on these nodes.
    pub(super) fn is_blocked_towards(&self, nodes: &[NodeId]) -> bool {
        self.alarms.has_any.load(Ordering::SeqCst) && {
            let raised = self.alarms.raised.read();
            nodes.iter().any(|node| raised.contains(node))
        }
    }

    pub(super) fn clear_alarms(&self, node: NodeId) {
        self.set_alarm(node, false);
    }

    fn set_alarm(&self, node: NodeId, is_on: bool) {
        let mut raised = self.alarms.raised.write();
        let has_changed = if is_on {
            raised.insert(node)
        } else {
            raised.remove(&node)
        };
        let has_any = !raised.is_empty();
        self.alarms.has_any.store(has_any, Ordering::SeqCst);

        drop(raised);
        if has_changed {
            self.forwarding.recheck_all();
        }
    }

    pub(super) fn read_alarms(&self, node: NodeId) {
        if node != self.cluster.node_id() {
            let fact = self.cluster.fact(node, DISK_ALARM_FACT);
            let is_on = fact.as_deref() == Some("on") && self.cluster.is_up(node);
            self.set_alarm(node, is_on);
        }
    }

    /// Tells this node's clients and its peers whenever its disk is nearly full.
    pub(super) fn watch_alarms(&self) {
        let mut alarm = self.storage.disk_alarm();
        if *alarm.borrow_and_update() {
            self.announce_disk_alarm(true);
        }

        self.spawn(|broker| async move {
            while alarm.changed().await.is_ok() {
                let is_on = *alarm.borrow_and_update();
                broker.announce_disk_alarm(is_on);
            }
        });
    }

    fn announce_disk_alarm(&self, is_on: bool) {
        if is_on {
            tracing::warn!("free disk space is below disk_free_min: publishers are blocked");
        } else {
            tracing::info!("free disk space has recovered: publishers are unblocked");
        }

        self.metrics.disk_alarm.set(is_on.into());
        self.cluster
            .set_fact(DISK_ALARM_FACT, if is_on { "on" } else { "off" });
        self.set_alarm(self.cluster.node_id(), is_on);
    }
}
