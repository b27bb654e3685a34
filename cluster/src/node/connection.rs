//! The task of one link: it reads, dispatches, checks the peer's pulse and writes.

use std::io;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, poll_fn};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::message::Message;
use super::replication::Applying;
use super::{Node, gossip};
use crate::link::{Kind, Packet, Wire};
use crate::{Frame, Lane, Link};

/// Silence is counted in these beats, not in time, so a stall on this side counts only once.
const PING_PERIOD: Duration = Duration::from_millis(180);

/// After this many silent beats, the peer's failure detector is asked for a sign of life.
const BEATS_UNTIL_DOUBT: u32 = 2;

/// A peer that sends neither packets nor datagrams for this long is frozen or cut off.
const BEATS_UNTIL_FROZEN: u32 = 4;

/// A peer that still sends datagrams is probably just busy, and gets five seconds.
const BEATS_UNTIL_STUCK: u32 = 28;

impl Node {
    pub(super) async fn run_link(self: Arc<Self>, link: Link, wire: Wire) {
        let mut beats = interval(PING_PERIOD);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);

        let mut task = LinkTask {
            node: &self,
            link: &link,
            wire,
            received: Vec::new(),
            held: Some(Vec::new()),
            applying: FuturesOrdered::new(),
            beats,
            beats_without_packets: 0,
            beats_without_life: 0,
        };

        let run = poll_fn(move |context| match task.turn(context) {
            Ok(()) if task.link.is_open() => Poll::Pending,
            ended => Poll::Ready(ended),
        });
        let ended = AssertUnwindSafe(run).catch_unwind().await;

        if let Ok(Err(error)) = &ended {
            tracing::info!(peer = %link.peer(), %error, "lost a link");
        }
        self.handle_closed(&link);

        if let Err(panic) = ended {
            resume_unwind(panic);
        }
    }
}

struct LinkTask<'a> {
    node: &'a Arc<Node>,
    link: &'a Link,
    wire: Wire,
    received: Vec<Packet>,
    /// Until the catch-up is applied, the packets for the application wait here.
    held: Option<Vec<Packet>>,
    /// The peer's writes that the application is working on. Each yields its count.
    applying: FuturesOrdered<BoxFuture<'static, u64>>,
    beats: Interval,
    beats_without_packets: u32,
    beats_without_life: u32,
}

impl LinkTask<'_> {
    fn turn(&mut self, context: &mut Context) -> io::Result<()> {
        let mut received = std::mem::take(&mut self.received);
        let read = self.wire.read(context, &mut received);
        for packet in received.drain(..) {
            self.handle_packet(packet)?;
        }
        self.received = received;

        if !self.link.is_open() {
            return Ok(());
        }
        if read? {
            self.beats_without_packets = 0;
            self.beats_without_life = 0;
        }

        self.acknowledge(context)?;
        while self.beats.poll_tick(context).is_ready() {
            self.beat()?;
        }

        self.wire.write(context, self.link)
    }

    fn handle_packet(&mut self, packet: Packet) -> io::Result<()> {
        let (Some(application), true) = (self.node.application.get(), self.link.is_open()) else {
            return Ok(());
        };

        match (packet.kind, &mut self.held) {
            (Kind::Ping, _) => {}
            (Kind::Cluster, _) => self.handle_message(Message::from_frame(packet.frame)?),
            (_, Some(held)) => held.push(packet),
            (Kind::Frame, None) => application.frame(self.link, packet.frame),
            (Kind::Reply(number), None) => self.link.handle_reply(number, packet.frame.envelope),
            (Kind::Request(number), None) => {
                let link = self.link.clone();
                let reply = application.request(&link, packet.frame.envelope);

                self.node.spawn_here(async move {
                    match AssertUnwindSafe(reply).catch_unwind().await {
                        Ok(reply) => {
                            link.enqueue(Lane::Control, Packet::new(Kind::Reply(number), reply));
                        }
                        // Only the end of the link can tell the peer to stop waiting.
                        Err(panic) => {
                            link.reset();
                            resume_unwind(panic);
                        }
                    }
                });
            }
        }

        Ok(())
    }

    fn handle_message(&mut self, message: Message) {
        let (node, link, peer) = (self.node, self.link, self.link.peer());

        match message {
            Message::CatchUp { update, linked } => {
                self.await_applied(update.count, node.handle_catch_up(link, update, linked));
            }
            Message::Push(update) => {
                let state = &mut node.state.lock();
                let committed = node.merge(state, peer, update.durable, update.transient);
                self.await_applied(update.count, committed.applying);
            }
            Message::Applied(count) => node.acknowledgements.lock().handle_applied(peer, count),
            Message::Pull(theirs) => {
                let delta = node.state.lock().ledger.durable.delta_since(&theirs);
                Message::Pulled(delta).send(link);
            }
            Message::Pulled(delta) => {
                node.merge(&mut node.state.lock(), peer, Some(delta), Vec::new());
            }
            Message::Seen(seen) => node.state.lock().peer(peer).seen = seen,
            Message::Gossip(bytes) => node.gossip(gossip::Input::Received(link.clone(), bytes)),
            Message::Lock { name, ticket } => node.names.lock().claim(name, Some(link), ticket),
            Message::Granted { ticket } => node.names.lock().handle_granted(ticket),
            Message::Unlock { name, ticket } => {
                node.names.lock().release(&name, Some(link.id()), ticket);
            }
            Message::Farewell => {
                node.handle_farewell(link);
                link.reset();
            }
        }
    }

    fn await_applied(&mut self, count: u64, applying: Applying) {
        let applied = applying.wait().map(move |()| count);
        self.applying.push_back(applied.boxed());
    }

    /// Tells the peer how far its writes are applied. The first of them is its catch-up.
    fn acknowledge(&mut self, context: &mut Context) -> io::Result<()> {
        let mut applied = None;
        while let Poll::Ready(Some(count)) = self.applying.poll_next_unpin(context) {
            applied = Some(count);
        }

        let Some(count) = applied else {
            return Ok(());
        };
        Message::Applied(count).send(self.link);

        if let Some(held) = self.held.take() {
            self.node.establish(self.link);
            for packet in held {
                self.handle_packet(packet)?;
            }
        }
        Ok(())
    }

    fn beat(&mut self) -> io::Result<()> {
        if self.link.take_heard() {
            self.beats_without_life = 0;
        }

        if self.beats_without_life >= BEATS_UNTIL_FROZEN
            || self.beats_without_packets >= BEATS_UNTIL_STUCK
        {
            self.link.mark_silent();
            let reason = "the peer has gone silent";
            return Err(io::Error::new(io::ErrorKind::TimedOut, reason));
        }
        if self.beats_without_packets >= BEATS_UNTIL_DOUBT {
            self.node.greet(&self.node.state.lock(), self.link.peer());
        }

        self.beats_without_packets += 1;
        self.beats_without_life += 1;

        let ping = Packet::new(Kind::Ping, Frame::default());
        self.link.enqueue(Lane::Control, ping);
        Ok(())
    }
}
