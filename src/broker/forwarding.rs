//! Carries requests to queues on other nodes, and their notices back.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tokio::time::Instant;
use warren_cluster::{Boot, Frame, Lane, Link, LinkId, NodeId};

use super::{Broker, QueueEntry};
use crate::message::Batch;
use crate::queue::{
    Action, ChannelId, Epoch, Inbox, News, Notice, Queue, QueueId, REATTACH_TIME, Request,
};
use crate::storage;

/// Where a session's mail goes. Its owner hands it on to the session.
pub trait Mailbox: Inbox {
    /// Peers or alarms have changed: the owner should call `Session::recheck`.
    fn recheck(&self);
}

/// The way to a queue, whether it is on this node or behind a link.
#[derive(Clone)]
pub enum Port {
    Local(Queue),
    Remote(Link),
}

pub enum Reach {
    Open(Port),
    /// Its node is up or may only be paused, but there is no link to it just now.
    Interrupted,
    Down,
}

#[derive(Serialize, Deserialize)]
enum Envelope {
    #[serde(rename = "r")]
    Request(Request),
    #[serde(rename = "n")]
    Notice(Notice),
    /// From one replica to another, with the group's own envelope.
    #[serde(rename = "g")]
    Group(QueueId, Bytes),
}

pub fn group_frame(queue: QueueId, Frame { envelope, bodies }: Frame) -> Frame {
    let envelope = storage::encode(&Envelope::Group(queue, envelope)).into();
    Frame { envelope, bodies }
}

impl Envelope {
    fn send(self, link: &Link) {
        let batches = match &self {
            Self::Request(request) => &request.batches[..],
            Self::Notice(notice) => &notice.batches,
            Self::Group(..) => &[],
        };

        let frame = Frame {
            envelope: storage::encode(&self).into(),
            bodies: batches.iter().map(|batch| batch.bytes().clone()).collect(),
        };
        link.send(Lane::Bulk, frame);
    }
}

fn parse_batches(bodies: Vec<Bytes>) -> io::Result<SmallVec<[Batch; 1]>> {
    bodies
        .into_iter()
        .map(|body| Batch::parse(body).map_err(io::Error::other))
        .collect()
}

impl Port {
    pub fn send(&self, request: Request, inbox: &Arc<dyn Inbox>) {
        match self {
            Self::Local(queue) => queue.send(request, inbox),
            Self::Remote(link) => Envelope::Request(request).send(link),
        }
    }

    /// `None` for this node.
    pub fn node(&self) -> Option<NodeId> {
        match self {
            Self::Local(_) => None,
            Self::Remote(link) => Some(link.peer()),
        }
    }

    pub fn peer_boot(&self) -> Option<Boot> {
        match self {
            Self::Local(_) => None,
            Self::Remote(link) => Some(link.peer_boot()),
        }
    }

    pub fn is_open(&self) -> bool {
        match self {
            Self::Local(_) => true,
            Self::Remote(link) => link.is_open(),
        }
    }
}

impl Inbox for Link {
    fn notify(&self, notice: Notice) {
        Envelope::Notice(notice).send(self);
    }
}

#[derive(Default)]
pub struct Forwarding {
    /// The sessions that depend on a peer or wait for an alarm, by their channel's counter.
    mailboxes: RwLock<BTreeMap<u64, Arc<dyn Mailbox>>>,
    visitors: Mutex<BTreeMap<LinkId, Visitors>>,
    /// Nodes that fell silent and may only be paused, with the time until which they get the doubt.
    silent: Mutex<BTreeMap<NodeId, Instant>>,
}

/// The channels that reach this node's queues through one link.
struct Visitors {
    inbox: Arc<dyn Inbox>,
    attached: BTreeMap<(QueueId, ChannelId), Epoch>,
}

impl Forwarding {
    pub fn register(&self, channel: ChannelId, mailbox: &Arc<dyn Mailbox>) {
        self.mailboxes
            .write()
            .insert(channel.counter, mailbox.clone());
    }

    pub fn unregister(&self, channel: ChannelId) {
        self.mailboxes.write().remove(&channel.counter);
    }

    pub fn recheck_all(&self) {
        self.mailboxes
            .read()
            .values()
            .for_each(|mailbox| mailbox.recheck());
    }

    pub fn note_link(&self, link: &Link) {
        let mut silent = self.silent.lock();
        match link.fell_silent() {
            true => silent.insert(link.peer(), Instant::now() + REATTACH_TIME),
            false => silent.remove(&link.peer()),
        };
    }

    pub fn may_be_paused(&self, node: NodeId) -> bool {
        self.silent
            .lock()
            .get(&node)
            .is_some_and(|until| Instant::now() < *until)
    }
}

impl Broker {
    pub(super) fn reach(&self, queue: &QueueEntry) -> Reach {
        let home = queue.record.home;

        match self.port_to(home, queue.id) {
            Some(port) => Reach::Open(port),
            None if home == self.cluster.node_id() => Reach::Down,
            None if self.cluster.is_up(home) || self.forwarding.may_be_paused(home) => {
                Reach::Interrupted
            }
            None => Reach::Down,
        }
    }

    pub(super) fn take_frame(&self, link: &Link, frame: Frame) -> io::Result<()> {
        let bodies = frame.bodies;

        match storage::decode(&frame.envelope)? {
            Envelope::Group(queue, envelope) => {
                self.take_group_frame(link, queue, Frame { envelope, bodies })?
            }
            Envelope::Request(mut request) => {
                request.batches = parse_batches(bodies)?;
                self.take_request(link, request);
            }
            Envelope::Notice(mut notice) => {
                notice.batches = parse_batches(bodies)?;
                if let Some(mailbox) = self
                    .forwarding
                    .mailboxes
                    .read()
                    .get(&notice.channel.counter)
                {
                    mailbox.notify(notice);
                }
            }
        }
        Ok(())
    }

    fn take_request(&self, link: &Link, request: Request) {
        let mut visitors = self.forwarding.visitors.lock();
        let visitors = visitors.entry(link.id()).or_insert_with(|| Visitors {
            inbox: Arc::new(link.clone()),
            attached: BTreeMap::new(),
        });

        let key = (request.queue, request.channel);
        match request.action {
            Action::Detach => visitors.attached.remove(&key),
            _ => visitors.attached.insert(key, request.epoch),
        };

        match self.homes.get(request.queue) {
            Some(queue) => queue.send(request, &visitors.inbox),
            None if request.needs_reply() => link.notify(request.reply(News::Deleted)),
            None => {}
        }
    }

    pub(super) fn interrupt_visitors(&self, link: &Link) {
        let Some(visitors) = self.forwarding.visitors.lock().remove(&link.id()) else {
            return;
        };

        for ((queue, channel), epoch) in visitors.attached {
            if let Some(home) = self.homes.get(queue) {
                home.send(
                    Request::new(queue, channel, epoch, Action::Interrupt),
                    &visitors.inbox,
                );
            }
        }
    }
}
