//! The handle through which the rest of a node talks to one of its queues.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use actix::dev::channel;
use actix::{Addr, Context};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use warren_cluster::group::Message;
use warren_cluster::host::Host;
use warren_cluster::{Link, NodeId};

use super::actor::QueueActor;
use super::board::Board;
use super::moving::Dock;
use super::request::{ChannelId, Inbox, Request};
use super::running::Report;
use super::server::{Conditions, Refusal};
use super::state::QueueState;
use super::{Metrics, QueueId, Settings};
use crate::log::{Log, Mirroring};
use crate::message::Reason;
use crate::storage::Storage;

/// What all the queues on a node share.
pub struct QueueContext {
    pub host: Host,
    pub storage: Storage,
    pub metrics: Metrics,
    /// Consumers that the node itself sends away must not make a queue delete itself.
    pub is_stopping: AtomicBool,
    /// The node has caught up with its cluster, so its queues know their policies.
    pub is_open: AtomicBool,
}

/// What a queue needs done by the node that it lives on.
pub trait Steward: Send + Sync {
    /// The queue has deleted itself, or a channel has deleted it. Its record should go.
    fn note_deletion(&self);

    fn start_mover(&self, dock: Dock);

    /// Messages have died that had no dead-letter exchange.
    fn note_dropped(&self, _reason: Reason, _count: u64) {}
}

/// Which queue it is, how it behaves and what it can call on.
#[derive(Clone)]
pub struct Profile {
    pub id: QueueId,
    pub context: Arc<QueueContext>,
    pub settings: Arc<Settings>,
    pub steward: Option<Arc<dyn Steward>>,
}

pub struct Setup {
    pub id: QueueId,
    pub log: Log<QueueState>,
    pub settings: Arc<Settings>,
    /// A queue without one discards no message, and never deletes itself.
    pub steward: Option<Arc<dyn Steward>>,
}

/// The actor ends once it is deleted and no handle is left.
#[derive(Clone)]
pub struct Queue(Addr<QueueActor>, Arc<Board>);

pub enum Mail {
    Request(Request, Arc<dyn Inbox>),
    Group(Link, Box<Message>),
    Configure(Arc<Settings>),
    Wake,
    LinksChanged,
    NodeDown(NodeId),
    Mirror(Mirroring),
    HandOver(Option<NodeId>, oneshot::Sender<bool>),
    Report(oneshot::Sender<Option<Report>>),
    /// Dropped once the details on the board are fresh.
    Inspect(oneshot::Sender<()>),
    /// Answers with the number of ready messages.
    Delete(Conditions, oneshot::Sender<Result<u64, Refusal>>),
    Seal(Option<ChannelId>),
    IsDeleted(oneshot::Sender<bool>),
    Flush(oneshot::Sender<()>),
    Stop(oneshot::Sender<()>),
    #[cfg(test)]
    Panic,
}

impl actix::Message for Mail {
    type Result = ();
}

impl Queue {
    pub fn start(context: &Arc<QueueContext>, arbiter: usize, setup: Setup) -> Self {
        let (sender, receiver) = channel::channel(0);
        let board = Arc::<Board>::default();
        let (shared, own) = (context.clone(), board.clone());

        context.host.spawn_on(arbiter, move || {
            Context::with_receiver(receiver).into_future(QueueActor::new(shared, setup, own))
        });
        Self(Addr::new(sender), board)
    }

    pub fn board(&self) -> &Board {
        &self.1
    }

    /// Has the details on its board renewed, unless they are fresh.
    pub fn inspect(&self) -> Option<impl Future<Output = ()> + use<>> {
        self.1.is_stale().then(|| self.ask(Mail::Inspect).map(drop))
    }

    pub fn send(&self, request: Request, inbox: &Arc<dyn Inbox>) {
        self.0.do_send(Mail::Request(request, inbox.clone()));
    }

    /// Gives it what another of its replicas has sent.
    pub fn receive(&self, link: &Link, message: Message) {
        self.0.do_send(Mail::Group(link.clone(), message.into()));
    }

    pub fn configure(&self, settings: Arc<Settings>) {
        self.0.do_send(Mail::Configure(settings));
    }

    /// Has it look again at its node's state.
    pub fn wake(&self) {
        self.0.do_send(Mail::Wake);
    }

    pub fn links_have_changed(&self) {
        self.0.do_send(Mail::LinksChanged);
    }

    pub fn node_is_down(&self, node: NodeId) {
        self.0.do_send(Mail::NodeDown(node));
    }

    /// Starts its replica, or tells it of a new placement. A local queue becomes a mirrored one.
    pub fn mirror(&self, mirroring: Mirroring) {
        self.0.do_send(Mail::Mirror(mirroring));
    }

    /// Starts to pass the lead to a node, or to any. False if it does not lead, or none is fit.
    pub fn hand_over(&self, to: Option<NodeId>) -> impl Future<Output = bool> + use<> {
        self.ask(|answer| Mail::HandOver(to, answer))
            .map(Option::unwrap_or_default)
    }

    /// `None` unless it is mirrored.
    pub fn report(&self) -> impl Future<Output = Option<Report>> + use<> {
        self.ask(Mail::Report).map(Option::flatten)
    }

    /// Sends every channel away, and from now on serves only this one. `None` undoes that.
    pub fn seal(&self, except_for: Option<ChannelId>) {
        self.0.do_send(Mail::Seal(except_for));
    }

    pub async fn is_deleted(&self) -> bool {
        self.ask(Mail::IsDeleted).await.unwrap_or(true)
    }

    /// Deletes this node's copy of the queue and its messages.
    pub fn delete(
        &self,
        conditions: Conditions,
    ) -> impl Future<Output = Result<u64, Refusal>> + use<> {
        self.ask(|done| Mail::Delete(conditions, done))
            .map(|outcome| outcome.unwrap_or(Ok(0)))
    }

    /// Resolves once what it has been told so far is durable, or it no longer serves.
    pub fn flush(&self) -> impl Future<Output = ()> + use<> {
        self.ask(Mail::Flush).map(drop)
    }

    /// Sends every channel away and appends the queue's last records.
    pub fn stop(&self) -> impl Future<Output = ()> + use<> {
        self.ask(Mail::Stop).map(drop)
    }

    /// Sends the mail at once, whether or not the answer is awaited.
    fn ask<T, F: FnOnce(oneshot::Sender<T>) -> Mail>(&self, mail: F) -> Answer<T> {
        let (question, answer) = oneshot::channel();
        self.0.do_send(mail(question));
        answer.map(Result::ok)
    }

    #[cfg(test)]
    pub fn panic(&self) {
        self.0.do_send(Mail::Panic);
    }
}

type Answer<T> = futures_util::future::Map<
    oneshot::Receiver<T>,
    fn(Result<T, oneshot::error::RecvError>) -> Option<T>,
>;
