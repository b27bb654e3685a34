//! The connection's actor. It owns the socket and the clock, and drives a `Connection`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context, Handler};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::sync::watch;
use tokio::time::Instant;
use warren_cluster::host::{Stream, Timer, wake_after_round};

use super::Config;
use super::codec::{FRAME_OVERHEAD, write_heartbeat};
use super::connection::{Connection, Farewell, Phase};
use super::exception::Code;
use crate::broker::Broker;
use crate::protocol::Admission;
use crate::protocol::mailbox::{Mail, Tray};
use crate::protocol::wire::Input;

/// How long each step of closing waits for the client, or for a stopping node's last confirms.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// A beat is half the agreed interval. A client is dead after two intervals of silence.
const SILENT_BEATS_MAX: u8 = 5;

/// Serves one client until it is gone.
pub fn serve(
    broker: Broker,
    config: Arc<Config>,
    admission: Admission,
) -> impl Future<Output = ()> {
    let mut context = Context::<ConnectionActor>::new();
    context.set_mailbox_capacity(0);

    let tray = Tray::new(context.address().recipient());
    context.into_future(ConnectionActor {
        connection: Connection::new(broker, config, admission.peer, tray),
        stream: Some(admission.stream),
        input: Input::default(),
        stop: maybe_done(admission.stop),
        revocation: None,
        timer: Timer::default(),
        patience: Some((Stage::Handshake, admission.handshake_deadline)),
        next_beat: None,
        silent_beats: 0,
        written_at_beat: 0,
        is_input_over: false,
    })
}

struct ConnectionActor {
    connection: Connection,
    /// `None` once it has failed.
    stream: Option<Box<dyn Stream>>,
    input: Input,
    is_input_over: bool,
    stop: MaybeDone<BoxFuture<'static, watch::Receiver<bool>>>,
    /// Only while the connection is open.
    revocation: Option<BoxFuture<'static, String>>,
    timer: Timer,
    /// What the actor is waiting out, and until when.
    patience: Option<(Stage, Instant)>,
    next_beat: Option<Instant>,
    silent_beats: u8,
    written_at_beat: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Handshake,
    Stopping,
    Goodbye,
}

impl Actor for ConnectionActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.spawn(Pump);
    }
}

impl Handler<Mail> for ConnectionActor {
    type Result = ();

    fn handle(&mut self, Mail(letters): Mail, _: &mut Self::Context) {
        for (channel, notice) in letters {
            self.connection.handle_notice(channel, notice);
        }
    }
}

/// Polled after every look at the mailbox.
struct Pump;

impl ActorFuture<ConnectionActor> for Pump {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut ConnectionActor,
        context: &mut Context<ConnectionActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.turn(task);
        actor.input.rest();
        actor.connection.output.rest();

        let is_over = actor.stream.is_none() && matches!(actor.connection.phase, Phase::Ended);
        if is_over {
            context.stop();
            return Poll::Ready(());
        }
        Poll::Pending
    }
}

impl ConnectionActor {
    fn turn(&mut self, task: &mut task::Context<'_>) {
        if matches!(self.stop, MaybeDone::Future(_)) && self.stop.poll_unpin(task).is_ready() {
            self.dismiss("broker forced connection closure with reason 'shutdown'");
        }

        let mut may_read = true;
        loop {
            self.exchange(task);
            let has_read = may_read && self.read(task, &mut may_read);
            if !(has_read || self.poll_time(task) || self.poll_revocation(task)) {
                break;
            }
        }
    }

    fn dismiss(&mut self, reason: &str) {
        self.connection
            .close(Farewell::Close(Code::ConnectionForced.with(reason)));
        self.patience = Some((Stage::Stopping, Instant::now() + CLOSING_TIME));
    }

    /// True if the client has just lost its right to be connected.
    fn poll_revocation(&mut self, task: &mut task::Context<'_>) -> bool {
        let Phase::Open(client) = &self.connection.phase else {
            self.revocation = None;
            return false;
        };

        let revocation = self
            .revocation
            .get_or_insert_with(|| client.revoked().boxed());
        let Poll::Ready(reason) = revocation.poll_unpin(task) else {
            return false;
        };
        self.dismiss(&reason);
        true
    }

    /// Passes on all that is due, to the client and to the queues.
    fn exchange(&mut self, task: &mut task::Context<'_>) {
        loop {
            self.connection.gather_output(task);
            self.write(task);
            if !self.connection.flush(task) {
                return;
            }
        }
    }

    fn write(&mut self, task: &mut task::Context<'_>) {
        let Some(stream) = &mut self.stream else {
            return self.connection.output.discard();
        };

        match self.connection.output.poll_write(&mut **stream, task) {
            Poll::Ready(Err(_)) => self.drop_socket(),
            // Reading on to the client's own end keeps a reset from destroying our last words.
            Poll::Ready(Ok(())) if matches!(self.connection.phase, Phase::Ended) => {
                let is_shut = Pin::new(&mut **stream).poll_shutdown(task).is_ready();
                self.stream.take_if(|_| is_shut && self.is_input_over);
            }
            _ => {}
        }
    }

    /// True if anything happened. After a full buffer, other tasks and sockets go first.
    fn read(&mut self, task: &mut task::Context<'_>, may_read: &mut bool) -> bool {
        let Some(stream) = &mut self.stream else {
            return false;
        };
        if self.is_input_over {
            if matches!(self.connection.phase, Phase::Ended) {
                self.write(task);
            }
            return self.stream.is_none();
        }
        if !self.connection.wants_input() {
            return false;
        }

        match self.input.poll_read(&mut **stream, task) {
            Poll::Pending => return false,
            Poll::Ready(Ok(is_full)) => {
                self.silent_beats = 0;
                let used = self.connection.handle_input(self.input.bytes());
                self.input.consume(used);

                if is_full {
                    *may_read = false;
                    wake_after_round(task.waker());
                }
            }
            Poll::Ready(Err(_)) => {
                self.is_input_over = true;
                self.connection.hang_up();
            }
        }
        true
    }

    fn drop_socket(&mut self) {
        self.connection.hang_up();
        self.stream = None;
    }

    /// True if a deadline has come.
    fn poll_time(&mut self, task: &mut task::Context<'_>) -> bool {
        let heartbeat = self.connection.terms.heartbeat;
        match (
            &self.connection.phase,
            self.patience.map(|(stage, _)| stage),
        ) {
            (Phase::Open(_) | Phase::Draining(..), Some(Stage::Handshake)) => {
                self.patience = None;
                self.next_beat = (!heartbeat.is_zero()).then(|| Instant::now() + heartbeat / 2);
            }
            (Phase::AwaitingCloseOk | Phase::Ended, stage) if stage != Some(Stage::Goodbye) => {
                self.patience = Some((Stage::Goodbye, Instant::now() + CLOSING_TIME));
                self.next_beat = None;
            }
            _ => {}
        }

        let deadlines = [
            self.patience.map(|(_, at)| at),
            self.next_beat,
            self.connection.deadline(),
        ];
        if !self.timer.poll(deadlines.into_iter().flatten().min(), task) {
            return false;
        }

        let now = Instant::now();
        match self.patience.take_if(|(_, at)| *at <= now) {
            Some((Stage::Stopping, _)) => self.connection.cut_short(),
            Some((Stage::Handshake | Stage::Goodbye, _)) => self.drop_socket(),
            None => {}
        }
        if self.next_beat.is_some_and(|at| at <= now) {
            self.next_beat = Some(now + heartbeat / 2);
            self.beat();
        }
        if self.connection.deadline().is_some_and(|at| at <= now) {
            self.connection.recheck();
        }
        true
    }

    fn beat(&mut self) {
        let written = self.connection.output.written();
        let is_taking = std::mem::replace(&mut self.written_at_beat, written) < written;
        if !is_taking && self.connection.output.pending() == 0 {
            write_heartbeat(self.connection.output.buffer());
            self.written_at_beat += FRAME_OVERHEAD as u64;
        }

        // A client that we don't read from can't be heard, but must still take what we send.
        if !self.connection.wants_input() && (is_taking || self.connection.is_heard()) {
            self.silent_beats = 0;
        }

        self.silent_beats = self.silent_beats.saturating_add(1);
        if self.silent_beats == SILENT_BEATS_MAX {
            tracing::warn!("closing a connection that has missed its heartbeats");
            self.drop_socket();
        }
    }
}
