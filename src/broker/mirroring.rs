//! Gives mirrored queues their way to each other, and sessions their way to them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use warren_cluster::group::{Elections, Message, Transport};
use warren_cluster::{Frame, Lane, Link, NodeId};

use super::forwarding::{Port, group_frame};
use super::{Broker, QueueEntry};
use crate::log::{Mirroring, Placement};
use crate::queue::QueueId;

struct GroupLinks {
    broker: Broker,
    queue: QueueId,
}

impl Transport for GroupLinks {
    fn link(&self, node: NodeId) -> Option<Link> {
        self.broker.cluster.link(node).filter(Link::is_open)
    }

    fn send(&self, link: &Link, lane: Lane, frame: Frame) {
        link.send(lane, group_frame(self.queue, frame));
    }

    fn spread(&self) -> u64 {
        self.queue.0
    }

    fn is_draining(&self) -> bool {
        self.broker.is_draining.load(Ordering::Relaxed)
    }

    fn elections(&self) -> &Elections {
        &self.broker.upkeep.elections
    }

    fn note_serving(&self, is_serving: bool) {
        self.broker.upkeep.note_serving(self.queue, is_serving);
    }
}

impl Broker {
    pub(super) fn mirroring(&self, queue: QueueId, placement: Placement) -> Mirroring {
        Mirroring {
            node: self.cluster.node_id(),
            boot: self.cluster.boot(),
            placement,
            transport: Arc::new(GroupLinks {
                broker: self.clone(),
                queue,
            }),
            random: self.host.random.clone(),
            // Once it is ready, the node has heard of every queue that it had a replica of.
            may_have_lost_it: self.storage.has_lost_records()
                && !self.is_ready.load(Ordering::SeqCst),
        }
    }

    pub(super) fn take_group_frame(
        &self,
        link: &Link,
        queue: QueueId,
        frame: Frame,
    ) -> std::io::Result<()> {
        let message = Message::parse(frame)?;

        match self.homes.get(queue) {
            Some(replica) => replica.receive(link, message),
            None => message
                .bounce()
                .into_iter()
                .for_each(|frame| link.send(Lane::Control, group_frame(queue, frame))),
        }
        Ok(())
    }

    pub(super) fn port_to(&self, node: NodeId, queue: QueueId) -> Option<Port> {
        match node == self.cluster.node_id() {
            true => self.homes.get(queue).map(Port::Local),
            false => self
                .cluster
                .link(node)
                .filter(Link::is_open)
                .map(Port::Remote),
        }
    }

    /// The last known leader, or else the replica that is nearest. With a `turn`, the replicas in
    /// reach one after another.
    pub(super) fn port_to_replica(&self, queue: &QueueEntry, turn: Option<usize>) -> Option<Port> {
        if let Some(port) = self
            .port_to(queue.leader(), queue.id)
            .filter(|_| turn.is_none())
        {
            return Some(port);
        }

        let ports = queue
            .record
            .nodes()
            .iter()
            .filter_map(|node| self.port_to(*node, queue.id));
        let mut ports: Vec<_> = ports.collect();
        ports.sort_by_key(|port| port.node().is_some());
        let index = turn.unwrap_or(0).checked_rem(ports.len())?;
        Some(ports.swap_remove(index))
    }
}
