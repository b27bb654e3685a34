//! Which nodes are short of a resource, so that publishing to their queues must wait.

mod memory;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use warren_cluster::NodeId;

pub use self::memory::Watermark;
use super::Broker;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    Disk,
    Memory,
}

impl Alarm {
    const ALL: [Self; 2] = [Self::Disk, Self::Memory];

    fn fact(self) -> &'static str {
        match self {
            Self::Disk => "disk-alarm",
            Self::Memory => "memory-alarm",
        }
    }
}

#[derive(Default)]
pub struct Alarms {
    raised: RwLock<BTreeSet<(NodeId, Alarm)>>,
    has_any: AtomicBool,
}

impl Broker {
    /// Whether an alarm holds back this node's publishes to a queue on these nodes. A node that is
    /// short of memory sends to none, since it holds every message until its queue has stored it.
    pub(super) fn is_blocked_towards(&self, nodes: &[NodeId]) -> bool {
        self.alarms.has_any.load(Ordering::SeqCst) && {
            let own = (self.cluster.node_id(), Alarm::Memory);
            let raised = self.alarms.raised.read();
            raised
                .iter()
                .any(|alarm| *alarm == own || nodes.contains(&alarm.0))
        }
    }

    pub(super) fn has_alarm(&self, node: NodeId, alarm: Alarm) -> bool {
        self.alarms.raised.read().contains(&(node, alarm))
    }

    pub(super) fn is_alarmed(&self, nodes: &[NodeId]) -> bool {
        let raised = self.alarms.raised.read();
        raised.iter().any(|(node, _)| nodes.contains(node))
    }

    /// What to tell a publisher that is held back, in RabbitMQ's words.
    pub fn blocking_reason(&self) -> &'static str {
        let raised = self.alarms.raised.read();

        match Alarm::ALL.map(|kind| raised.iter().any(|(_, alarm)| *alarm == kind)) {
            [true, true] => "low on disk & memory",
            [true, false] => "low on disk",
            [false, _] => "low on memory",
        }
    }

    pub(super) fn clear_alarms(&self, node: NodeId) {
        for alarm in Alarm::ALL {
            self.set_alarm(node, alarm, false);
        }
    }

    fn set_alarm(&self, node: NodeId, alarm: Alarm, is_on: bool) {
        let mut raised = self.alarms.raised.write();
        let has_changed = if is_on {
            raised.insert((node, alarm))
        } else {
            raised.remove(&(node, alarm))
        };
        let has_any = !raised.is_empty();
        self.alarms.has_any.store(has_any, Ordering::SeqCst);

        drop(raised);
        if has_changed {
            self.forwarding.recheck_all();
        }
    }

    pub(super) fn read_alarms(&self, node: NodeId) {
        if node == self.cluster.node_id() {
            return;
        }

        for alarm in Alarm::ALL {
            let fact = self.cluster.fact(node, alarm.fact());
            let is_on = fact.as_deref() == Some("on") && self.cluster.is_up(node);
            self.set_alarm(node, alarm, is_on);
        }
    }

    /// Tells this node's clients and its peers whenever its disk or its memory is nearly full.
    pub(super) fn watch_alarms(&self, watermark: Option<Watermark>) {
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

        if let Some(watermark) = watermark {
            self.watch_memory(watermark);
        }
    }

    fn announce_disk_alarm(&self, is_on: bool) {
        if is_on {
            tracing::warn!("free disk space is below disk_free_min: publishers are blocked");
        } else {
            tracing::info!("free disk space has recovered: the disk alarm has ended");
        }

        self.announce(Alarm::Disk, is_on);
        self.metrics.disk_alarm.set(is_on.into());
    }

    fn announce(&self, alarm: Alarm, is_on: bool) {
        self.cluster
            .set_fact(alarm.fact(), if is_on { "on" } else { "off" });
        self.set_alarm(self.cluster.node_id(), alarm, is_on);
    }
}
