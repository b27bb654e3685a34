//! Peer links: one encrypted connection each, carrying two lanes of packets.

mod codec;
pub(crate) mod tls;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{SetOnce, oneshot};

use crate::{Boot, LinkClosed, LinkId, NodeId};
use codec::Encoder;
pub(crate) use codec::{Kind, PART_SIZE_MAX, Packet};
pub(crate) use wire::Wire;

/// The envelope and each body may hold up to 129 MiB. Each is received as its own allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub envelope: Bytes,
    pub bodies: Vec<Bytes>,
}

impl From<Bytes> for Frame {
    fn from(envelope: Bytes) -> Frame {
        let bodies = Vec::new();
        Frame { envelope, bodies }
    }
}

/// Frames keep their order within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Goes first, even in the middle of a bulk frame. Requests and map changes use it too.
    Control,
    Bulk,
}

/// One connection with one peer. It never reconnects: a new connection is a new link.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    id: LinkId,
    peer: NodeId,
    peer_boot: Boot,
    open: AtomicBool,
    /// A datagram has come from the peer since the link last asked.
    heard: AtomicBool,
    fell_silent: AtomicBool,
    outbox: Mutex<Outbox>,
    /// Set once the link's task has ended and `LinkDown` has been told.
    ended: SetOnce<()>,
}

#[derive(Default)]
struct Outbox {
    lanes: [VecDeque<Packet>; 2],
    waker: Option<Waker>,
    requests_sent: u64,
    unanswered: BTreeMap<u64, oneshot::Sender<Bytes>>,
}

impl Link {
    pub(crate) fn new(id: LinkId, peer: NodeId, peer_boot: Boot) -> Link {
        Link(Arc::new(Shared {
            id,
            peer,
            peer_boot,
            open: AtomicBool::new(true),
            heard: AtomicBool::new(false),
            fell_silent: AtomicBool::new(false),
            outbox: Mutex::default(),
            ended: SetOnce::new(),
        }))
    }

    pub fn id(&self) -> LinkId {
        self.0.id
    }

    pub fn peer(&self) -> NodeId {
        self.0.peer
    }

    pub fn peer_boot(&self) -> Boot {
        self.0.peer_boot
    }

    pub fn is_open(&self) -> bool {
        self.0.open.load(Ordering::Acquire)
    }

    /// Whether it closed because nothing was heard. The peer may then only be paused or cut off.
    pub fn fell_silent(&self) -> bool {
        self.0.fell_silent.load(Ordering::Acquire)
    }

    pub(crate) fn mark_silent(&self) {
        self.0.fell_silent.store(true, Ordering::Release);
    }

    /// Queues a frame, or drops it if the link is closed. Callers bound the queue by their credit.
    pub fn send(&self, lane: Lane, frame: Frame) {
        self.enqueue(lane, Packet::new(Kind::Frame, frame));
    }

    /// Asks the peer's application, on the control lane.
    pub async fn request(&self, request: Bytes) -> Result<Bytes, LinkClosed> {
        let (answer, reply) = oneshot::channel();
        let number = {
            let mut outbox = self.0.outbox.lock();
            if !self.is_open() {
                return Err(LinkClosed);
            }

            outbox.requests_sent += 1;
            let number = outbox.requests_sent;
            outbox.unanswered.insert(number, answer);
            number
        };

        self.enqueue(Lane::Control, Packet::new(Kind::Request(number), request));
        reply.await.map_err(|_| LinkClosed)
    }

    /// Closes the link and drops what is unsent. The nodes then make a new one.
    pub fn reset(&self) {
        self.0.open.store(false, Ordering::Release);

        let outbox = std::mem::take(&mut *self.0.outbox.lock());
        if let Some(waker) = outbox.waker {
            waker.wake();
        }
    }

    pub(crate) fn enqueue(&self, lane: Lane, packet: Packet) {
        let mut outbox = self.0.outbox.lock();
        if !self.is_open() {
            return;
        }

        outbox.lanes[lane as usize].push_back(packet);
        let waker = outbox.waker.take();
        drop(outbox);

        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Hands over what is queued. The next packet, or a reset, wakes `waker`.
    fn dequeue(&self, encoder: &mut Encoder, waker: &Waker) {
        let mut outbox = self.0.outbox.lock();
        encoder.take(&mut outbox.lanes);
        outbox.waker.get_or_insert_with(|| waker.clone());
    }

    pub(crate) fn handle_reply(&self, number: u64, reply: Bytes) {
        let answer = self.0.outbox.lock().unanswered.remove(&number);
        if let Some(answer) = answer {
            let _ = answer.send(reply);
        }
    }

    pub(crate) fn mark_heard(&self) {
        self.0.heard.store(true, Ordering::Relaxed);
    }

    pub(crate) fn take_heard(&self) -> bool {
        self.0.heard.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn mark_ended(&self) {
        let _ = self.0.ended.set(());
    }

    pub(crate) async fn ended(&self) {
        self.0.ended.wait().await;
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Link({} to {})", self.id().number, self.peer())
    }
}
