//! The queue's actor. Handlers only collect mail; one pump then works through all of it, so that
//! whatever arrived together is stored and delivered together.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll};

use actix::dev::channel;
use actix::{Actor, ActorFuture, Addr, AsyncContext, Context, Handler};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use tokio::time::Instant;
use warren_cluster::NodeId;
use warren_cluster::host::Host;

use super::request::{ChannelId, Counts, Inbox, Incarnation, News, Request};
use super::server::{Conditions, Refusal, Server};
use super::state::QueueState;
use super::{Metrics, QueueId};
use crate::log::{Log, Timer};
use crate::storage::Storage;

/// What all the queues on a node share.
pub struct QueueContext {
    pub host: Host,
    pub storage: Storage,
    pub metrics: Metrics,
    /// Consumers that the node itself sends away must not make a queue delete itself.
    pub is_stopping: AtomicBool,
}

pub struct Setup {
    pub id: QueueId,
    pub log: Log<QueueState>,
    /// For a queue that deletes itself when its last consumer goes: called once it has.
    pub on_auto_delete: Option<Box<dyn FnOnce() + Send>>,
}

/// A handle on a queue of this node. The actor ends once it is deleted and no handle is left.
#[derive(Clone)]
pub struct Queue(Addr<QueueActor>);

enum Mail {
    Request(Request, Arc<dyn Inbox>),
    NodeDown(NodeId),
    /// Answers with the number of ready messages.
    Delete(Conditions, oneshot::Sender<Result<u64, Refusal>>),
    /// Sends every channel away, and from now on serves only this one. `None` undoes that.
    Seal(Option<ChannelId>),
    IsDeleted(oneshot::Sender<bool>),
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
        let shared = context.clone();

        context.host.spawn_on(arbiter, move || {
            let actor = QueueActor {
                id: setup.id,
                is_durable: setup.log.is_durable(),
                phase: Phase::serving(&shared, setup.id, setup.log),
                context: shared,
                on_auto_delete: setup.on_auto_delete,
                mail: VecDeque::new(),
                sealed_for: None,
                timer: Timer::default(),
                reported: Counts::default(),
            };
            Context::with_receiver(receiver).into_future(actor)
        });
        Self(Addr::new(sender))
    }

    pub fn send(&self, request: Request, inbox: &Arc<dyn Inbox>) {
        self.0.do_send(Mail::Request(request, inbox.clone()));
    }

    pub fn node_is_down(&self, node: NodeId) {
        self.0.do_send(Mail::NodeDown(node));
    }

    pub fn seal(&self, except_for: Option<ChannelId>) {
        self.0.do_send(Mail::Seal(except_for));
    }

    pub async fn is_deleted(&self) -> bool {
        let (question, answer) = oneshot::channel();
        self.0.do_send(Mail::IsDeleted(question));
        answer.await.unwrap_or(true)
    }

    /// Deletes the queue and its messages, whether or not the result is awaited.
    pub fn delete(
        &self,
        conditions: Conditions,
    ) -> impl Future<Output = Result<u64, Refusal>> + use<> {
        let (done, result) = oneshot::channel();
        self.0.do_send(Mail::Delete(conditions, done));
        async { result.await.unwrap_or(Ok(0)) }
    }

    /// Sends every channel away and appends the queue's last records.
    pub fn stop(&self) -> impl Future<Output = ()> + use<> {
        let (done, stopped) = oneshot::channel();
        self.0.do_send(Mail::Stop(done));
        stopped.map(drop)
    }

    #[cfg(test)]
    pub fn panic(&self) {
        self.0.do_send(Mail::Panic);
    }
}

struct QueueActor {
    id: QueueId,
    is_durable: bool,
    context: Arc<QueueContext>,
    on_auto_delete: Option<Box<dyn FnOnce() + Send>>,
    phase: Phase,
    mail: VecDeque<Mail>,
    sealed_for: Option<ChannelId>,
    timer: Timer,
    reported: Counts,
}

enum Phase {
    Serving(Box<(Log<QueueState>, Server)>),
    /// After a panic. Mail waits.
    Recovering(LocalBoxFuture<'static, std::io::Result<Log<QueueState>>>),
    Deleted,
    Stopped,
}

impl Phase {
    fn serving(context: &QueueContext, id: QueueId, mut log: Log<QueueState>) -> Self {
        let incarnation = Incarnation(context.host.random.next_u64());
        let server = Server::new(id, incarnation, &mut log, Instant::now());
        Self::Serving(Box::new((log, server)))
    }
}

impl Actor for QueueActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.spawn(Pump);
    }
}

impl Handler<Mail> for QueueActor {
    type Result = ();

    fn handle(&mut self, mail: Mail, _: &mut Self::Context) {
        match self.phase {
            Phase::Serving(_) | Phase::Recovering(_) => self.mail.push_back(mail),
            Phase::Deleted | Phase::Stopped => self.take(mail),
        }
    }
}

/// Polled after every look at the mailbox.
struct Pump;

impl ActorFuture<QueueActor> for Pump {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut QueueActor,
        _: &mut Context<QueueActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        while catch_unwind(AssertUnwindSafe(|| actor.turn(task))).is_err() {
            actor.start_recovery();
        }

        match actor.phase {
            Phase::Serving(_) | Phase::Recovering(_) => Poll::Pending,
            Phase::Deleted | Phase::Stopped => Poll::Ready(()),
        }
    }
}

impl QueueActor {
    fn turn(&mut self, task: &mut task::Context<'_>) {
        if let Phase::Recovering(recovery) = &mut self.phase {
            self.phase = match recovery.poll_unpin(task) {
                Poll::Pending => return,
                Poll::Ready(Ok(log)) => Phase::serving(&self.context, self.id, log),
                Poll::Ready(Err(error)) => {
                    tracing::error!(queue = %self.id, %error, "queue is down until a restart");
                    Phase::Stopped
                }
            };
        }

        while let Some(mail) = self.mail.pop_front() {
            self.take(mail);
            self.delete_if_abandoned();
        }

        while let Phase::Serving(serving) = &mut self.phase {
            let (log, server) = &mut **serving;
            server.poll(log, &self.context.storage, task);

            let is_due = self.timer.poll(server.deadline(), task);
            if is_due {
                server.handle_timeout(log, Instant::now());
            }
            self.delete_if_abandoned();
            if !is_due {
                break;
            }
        }

        let counts = match &self.phase {
            Phase::Serving(serving) => serving.1.counts(),
            _ => Counts::default(),
        };
        self.context.metrics.report(&mut self.reported, counts);
    }

    fn take(&mut self, mail: Mail) {
        let serving = match &mut self.phase {
            Phase::Serving(serving) => Some(&mut **serving),
            _ => None,
        };

        match (mail, serving) {
            (Mail::Request(request, inbox), Some((log, server)))
                if self.sealed_for.is_none_or(|only| only == request.channel) =>
            {
                server.handle_request(log, request, inbox);
            }
            (Mail::Request(request, inbox), _) if request.needs_reply() => {
                let is_deleted = matches!(self.phase, Phase::Deleted) && self.sealed_for.is_none();
                inbox.notify(request.reply(if is_deleted {
                    News::Deleted
                } else {
                    News::Down
                }));
            }
            (Mail::NodeDown(node), Some((log, server))) => {
                server.handle_node_down(log, node, Instant::now());
            }
            (Mail::Delete(conditions, done), Some((_, server))) => {
                let outcome = server.check(conditions).map(|()| server.counts().ready);
                if outcome.is_ok() {
                    self.delete();
                }
                let _ = done.send(outcome);
            }
            (Mail::Seal(channel), Some((_, server))) => {
                server.dismiss_all(|| News::Down);
                self.sealed_for = channel;
            }
            (Mail::IsDeleted(answer), _) => drop(answer.send(matches!(self.phase, Phase::Deleted))),
            (Mail::Stop(done), Some((log, server))) => {
                server.wind_down(log);
                self.phase = Phase::Stopped;
                let _ = done.send(());
            }
            #[cfg(test)]
            (Mail::Panic, _) => panic!("asked to panic"),
            _ => {}
        }
    }

    fn delete_if_abandoned(&mut self) {
        let is_abandoned = |_: &mut _| {
            self.sealed_for.is_none()
                && !self.context.is_stopping.load(Ordering::SeqCst)
                && matches!(&self.phase, Phase::Serving(serving) if serving.1.is_abandoned())
        };

        if let Some(on_auto_delete) = self.on_auto_delete.take_if(is_abandoned) {
            self.delete();
            on_auto_delete();
        }
    }

    fn delete(&mut self) {
        if let Phase::Serving(serving) = std::mem::replace(&mut self.phase, Phase::Deleted) {
            let (log, mut server) = *serving;
            server.dismiss_all(|| News::Deleted);
            actix::spawn(log.delete());
        }
    }

    /// Drops whatever state the panic left, and reads the queue back from its log.
    fn start_recovery(&mut self) {
        tracing::error!(queue = %self.id, "queue failed, and recovers from its log");

        let (storage, id, is_durable) = (self.context.storage.clone(), self.id, self.is_durable);
        let recovery = async move {
            Ok(match is_durable {
                true => Log::recovered(storage.recover(id.log()).await?),
                false => Log::transient(&storage, id.log()),
            })
        };

        match std::mem::replace(&mut self.phase, Phase::Recovering(recovery.boxed_local())) {
            Phase::Serving(serving) => serving.1.tell_all(|| News::Down),
            _ => self.phase = Phase::Stopped,
        }
    }
}
