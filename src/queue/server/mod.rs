//! Serves channels from a queue's log: turns their requests into commands and deliveries, and
//! holds each reply back until what it promises is durable.

mod calls;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tokio::time::Instant;
use warren_cluster::NodeId;

use super::QueueId;
use super::dispatch::{Dispatcher, Outgoing};
use super::mark::Mark;
use super::request::{
    Action, Answer, Call, ChannelId, Counts, Epoch, Inbox, Incarnation, News, Notice, Request,
    Sequence, Settlement,
};
use super::state::{Command, Enqueue, Outcome, QueueState};
use crate::log::{Log, Ticket};
use crate::message::Batch;
use crate::storage::{Position, Ranges, Storage};

/// How long a channel whose link broke keeps its deliveries, and waits before it gives up.
pub const REATTACH_TIME: Duration = Duration::from_secs(5);

/// How long a lost channel's numbering is remembered. Channels resend for half as long.
pub const PUBLISHER_MEMORY: Duration = Duration::from_secs(600);

/// How long a new leader holds deliveries back for channels that may still hold some.
const RECLAIM_TIME: Duration = Duration::from_secs(2);

type QueueLog = Log<QueueState>;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Conditions {
    pub if_unused: bool,
    pub if_empty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    InUse,
    NotEmpty,
}

pub struct Server {
    id: QueueId,
    dispatcher: Dispatcher,
    mark: Mark,
    attachments: BTreeMap<ChannelId, Attachment>,
    /// Channels that may still resume, with the time at which they are given up.
    interrupted: BTreeMap<ChannelId, Instant>,
    /// Publishers that are out of touch, with the time at which they are forgotten.
    strays: BTreeMap<ChannelId, Instant>,
    /// No later than the first of those times.
    deadline: Option<Instant>,
    waiting: VecDeque<(Ticket, Waiting)>,
    /// Confirms that are due. They also return credit, so they wait while storage is behind.
    stored: BTreeMap<ChannelId, Sequence>,
    outgoing: Vec<Outgoing>,
    /// Channels that were reading under the last leader, and how long they are waited for.
    expected: BTreeSet<ChannelId>,
    expected_until: Instant,
    /// Whether they may hold some of what seems ready.
    may_be_held: bool,
    /// Calls whose answers depend on those channels.
    postponed: VecDeque<(ChannelId, Epoch, Call)>,
    /// The position after the last message proposed.
    proposed_tail: Position,
    has_had_consumers: bool,
    is_condemned: bool,
}

struct Attachment {
    inbox: Arc<dyn Inbox>,
    epoch: Epoch,
    /// Whether the log has, or will have, anything to forget about it.
    is_remembered: bool,
    is_holder: bool,
    /// It had consumers when its link broke.
    has_absent_consumers: bool,
}

enum Waiting {
    Stored(ChannelId, Sequence),
    News(ChannelId, Epoch, News),
    /// For the proposals before it to be applied.
    Call(ChannelId, Epoch, Call),
    /// For the deliveries that those lead to.
    LateCall(ChannelId, Epoch, Call),
}

impl Server {
    pub fn new(
        id: QueueId,
        incarnation: Incarnation,
        log: &mut QueueLog,
        now: Instant,
        is_in_reach: impl Fn(ChannelId) -> bool,
    ) -> Self {
        let state = log.machine();
        let messages = state.messages();
        let delivered_end = state.mark().min(messages.tail());
        let may_be_held = messages.live().within(0..delivered_end).next().is_some();
        let expected = state.holders().iter().filter(|id| is_in_reach(**id));

        let mut server = Self {
            id,
            dispatcher: Dispatcher::new(incarnation, messages.live().clone(), delivered_end),
            mark: Mark::new(state.mark()),
            attachments: BTreeMap::new(),
            interrupted: BTreeMap::new(),
            strays: state
                .channels()
                .map(|id| (id, now + PUBLISHER_MEMORY))
                .collect(),
            deadline: None,
            waiting: VecDeque::new(),
            stored: BTreeMap::new(),
            outgoing: Vec::new(),
            expected: expected.copied().collect(),
            expected_until: now + RECLAIM_TIME,
            may_be_held,
            postponed: VecDeque::new(),
            proposed_tail: messages.tail(),
            has_had_consumers: false,
            is_condemned: false,
        };
        server.mark.retreat(log, delivered_end);
        server.handle_timeout(log, now);
        server
    }

    pub fn has_readers(&self) -> bool {
        self.dispatcher.has_readers()
    }

    /// Whether a channel has deleted the queue.
    pub fn is_condemned(&self) -> bool {
        self.is_condemned
    }

    pub fn counts(&self) -> Counts {
        self.dispatcher.counts()
    }

    /// Whether it had consumers, and none is left or may come back.
    pub fn is_abandoned(&self) -> bool {
        self.has_had_consumers && self.counts().consumers == 0 && self.interrupted.is_empty()
    }

    pub fn check(&self, conditions: Conditions) -> Result<(), Refusal> {
        let counts = self.counts();
        let mut attachments = self.attachments.values();
        let is_used = counts.consumers > 0 || attachments.any(|one| one.has_absent_consumers);

        if conditions.if_empty && counts.ready > 0 {
            Err(Refusal::NotEmpty)
        } else if conditions.if_unused && is_used {
            Err(Refusal::InUse)
        } else {
            Ok(())
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn handle_request(&mut self, log: &mut QueueLog, request: Request, inbox: Arc<dyn Inbox>) {
        let Request { channel, epoch, .. } = request;

        match self.attachments.get(&channel).map(|known| known.epoch) {
            Some(known) if known > epoch => return,
            Some(known) if known == epoch => {}
            None if !request.needs_reply() => return,
            _ => {
                // A channel that resumes then reclaims what it still holds.
                self.dispatcher.cancel_all(channel);
                self.dispatcher.requeue_all(channel);
                self.interrupted.remove(&channel);
                self.expected.remove(&channel);

                let was_remembered = self
                    .attachments
                    .get(&channel)
                    .is_some_and(|old| old.is_remembered);
                let attachment = Attachment {
                    inbox,
                    epoch,
                    is_remembered: self.strays.remove(&channel).is_some() || was_remembered,
                    is_holder: false,
                    has_absent_consumers: false,
                };
                self.attachments.insert(channel, attachment);
            }
        }

        match request.action {
            Action::Publish {
                first,
                awaited,
                is_persistent,
            } => {
                let is_mirrored = log.is_mirrored();
                let has_room_for_transient = log.machine().messages().has_room_for_transient();
                let position_min = self.proposed_tail;
                self.proposed_tail += request.batches.iter().map(Batch::count).sum::<u64>();
                self.attachments
                    .entry(channel)
                    .and_modify(|known| known.is_remembered = true);

                log.propose(Command::Enqueue(Enqueue {
                    channel,
                    first,
                    // Nothing overtakes on the way to a local queue, but its replay lacks
                    // transient messages.
                    awaited: if is_mirrored { awaited } else { first },
                    position_min,
                    is_persistent: is_persistent || is_mirrored || !has_room_for_transient,
                    batches: request.batches,
                }));
            }
            Action::Settle(settlement) => self.settle(log, channel, settlement),
            Action::Resume {
                incarnation,
                held,
                consumers,
            } => {
                self.send(channel, News::Resumed);
                if incarnation == self.dispatcher.incarnation() {
                    held.into_iter()
                        .for_each(|range| self.dispatcher.reclaim(channel, range));
                }

                for call in consumers {
                    if let Call::Subscribe { consumer, .. } = call
                        && let Some(Answer::InExclusiveUse) = self.carry_out(log, channel, call)
                    {
                        self.send(channel, News::Cancelled(consumer));
                    }
                }
            }
            Action::Call(call) => self.admit_call(log, channel, epoch, call),
            Action::Interrupt => {
                let had_consumers = self.dispatcher.cancel_all(channel);
                self.attachments
                    .entry(channel)
                    .and_modify(|known| known.has_absent_consumers |= had_consumers);

                let deadline = Instant::now() + REATTACH_TIME;
                self.interrupted.insert(channel, deadline);
                self.deadline = self.deadline.into_iter().chain([deadline]).min();
            }
            Action::Detach => {
                if self.detach(log, channel) {
                    log.propose(Command::Forget(channel));
                }
            }
        }
        self.take_outcomes(log);
    }

    /// Channels on a node that is down won't resume, so others get their deliveries now.
    pub fn handle_node_down(&mut self, log: &mut QueueLog, node: NodeId, now: Instant) {
        for (_, deadline) in self
            .interrupted
            .iter_mut()
            .filter(|(id, _)| id.node == node)
        {
            *deadline = now;
        }
        self.handle_timeout(log, now);
    }

    pub fn handle_timeout(&mut self, log: &mut QueueLog, now: Instant) {
        let is_due = |_: &ChannelId, deadline: &mut Instant| *deadline <= now;

        let given_up: Vec<_> = self.interrupted.extract_if(.., is_due).collect();
        for (channel, _) in given_up {
            if self.detach(log, channel) {
                self.strays.insert(channel, now + PUBLISHER_MEMORY);
            }
        }

        for (channel, _) in self.strays.extract_if(.., is_due) {
            log.propose(Command::Forget(channel));
        }
        if self.expected_until <= now {
            self.expected.clear();
        }

        self.deadline = self
            .interrupted
            .values()
            .chain(self.strays.values())
            .chain(self.expected.first().map(|_| &self.expected_until))
            .min()
            .copied();
    }

    pub fn tell_all(&self, news: impl Fn() -> News) {
        for channel in self.attachments.keys() {
            self.send(*channel, news());
        }
    }

    /// Tells every channel the same news, and ends their attachments.
    pub fn dismiss_all(&mut self, news: impl Fn() -> News) {
        self.tell_all(news);

        for channel in std::mem::take(&mut self.attachments).into_keys() {
            self.dispatcher.cancel_all(channel);
            self.dispatcher.requeue_all(channel);
        }
        self.interrupted.clear();
        self.has_had_consumers = false;
    }

    /// Leaves the log as exact as it can be, before the node stops.
    pub fn wind_down(&mut self, log: &mut QueueLog) {
        self.dismiss_all(|| News::Down);
        self.mark.retreat(log, self.dispatcher.delivered_end());
    }

    /// Acts on what the log and the store have finished. True if that has made more work.
    pub fn poll(&mut self, log: &mut QueueLog, context: &mut Context<'_>) -> bool {
        self.take_outcomes(log);
        while self.expected.is_empty()
            && let Some((channel, epoch, call)) = self.postponed.pop_front()
        {
            if self.is_current(channel, epoch) {
                self.admit_call(log, channel, epoch, call);
            }
        }

        self.mark.poll(log, context);
        self.dispatch(log);

        self.release_waiting(log, context) | self.mark.poll(log, context)
    }

    pub fn release_confirms(
        &mut self,
        log: &mut QueueLog,
        storage: &Storage,
        context: &mut Context<'_>,
    ) {
        if !self.stored.is_empty()
            && !log.store().is_behind()
            && (!log.is_durable() || storage.poll_room(context).is_ready())
        {
            while let Some((channel, next)) = self.stored.pop_first() {
                self.send(channel, News::Stored(next));
            }
        }
    }

    fn take_outcomes(&mut self, log: &mut QueueLog) {
        while let Some((ticket, outcome)) = log.next_applied() {
            if let Outcome::Enqueued {
                channel,
                next,
                positions,
            } = outcome
            {
                self.dispatcher.add(positions);
                self.wait(ticket, Waiting::Stored(channel, next));
            }
        }
    }

    fn wait(&mut self, ticket: Ticket, waiting: Waiting) {
        self.waiting.push_back((ticket, waiting));
    }

    /// True if a call was carried out, which may have made more work.
    fn release_waiting(&mut self, log: &mut QueueLog, context: &mut Context<'_>) -> bool {
        let mut has_called = false;

        while let Some((_, waiting)) = self
            .waiting
            .pop_front_if(|(ticket, _)| log.poll_durable(*ticket, context))
        {
            match waiting {
                Waiting::Stored(channel, next) => drop(self.stored.insert(channel, next)),
                Waiting::News(channel, epoch, news) if self.is_current(channel, epoch) => {
                    self.send(channel, news);
                }
                Waiting::Call(channel, epoch, call) if self.is_current(channel, epoch) => {
                    self.call(log, channel, epoch, call);
                    has_called = true;
                }
                Waiting::LateCall(channel, epoch, call) if self.is_current(channel, epoch) => {
                    self.mark.poll(log, context);
                    self.dispatch(log);
                    self.answer(log, channel, call);
                    has_called = true;
                }
                Waiting::News(..) | Waiting::Call(..) | Waiting::LateCall(..) => {}
            }
        }
        has_called
    }

    fn is_current(&self, channel: ChannelId, epoch: Epoch) -> bool {
        let attachment = self.attachments.get(&channel);
        attachment.is_some_and(|attachment| attachment.epoch == epoch)
            && !self.interrupted.contains_key(&channel)
    }

    fn settle(&mut self, log: &mut QueueLog, channel: ChannelId, settlement: Settlement) {
        if settlement.incarnation == self.dispatcher.incarnation() {
            let mut removed = SmallVec::new();
            for range in settlement.removed {
                self.dispatcher
                    .release(channel, range, |part| removed.push(part));
            }
            if !removed.is_empty() {
                log.propose(Command::Remove(removed));
            }

            for range in settlement.requeued {
                self.dispatcher.requeue(channel, range);
            }
        }

        for grant in settlement.grants {
            if grant.is_permit {
                self.dispatcher.permit((channel, grant.consumer));
            }
            self.dispatcher
                .grant((channel, grant.consumer), grant.credit);
        }
        if settlement.wants_receipt {
            self.send_once_durable(log, channel, News::Settled);
        }
    }

    /// True if the log remembers the channel.
    fn detach(&mut self, log: &mut QueueLog, channel: ChannelId) -> bool {
        let attachment = self.attachments.remove(&channel);
        self.interrupted.remove(&channel);
        self.stored.remove(&channel);
        self.dispatcher.cancel_all(channel);
        self.dispatcher.requeue_all(channel);
        self.rest_mark(log);
        attachment.is_some_and(|attachment| attachment.is_remembered)
    }

    fn rest_mark(&mut self, log: &mut QueueLog) {
        if !self.dispatcher.has_readers() {
            self.mark.retreat(log, self.dispatcher.delivered_end());
        }
    }

    /// Removes messages that can't be read, and of which no other copy exists.
    pub fn give_up(&mut self, log: &mut QueueLog, lost: &Ranges) {
        for range in lost.iter() {
            self.dispatcher.withdraw(range.clone());
            for channel in self.attachments.keys() {
                self.dispatcher.release(*channel, range.clone(), drop);
            }
        }
        log.propose(Command::Remove(lost.iter().collect()));
    }

    /// Delivers nothing from a message on that only another replica can read.
    pub fn stop_at(&mut self, unreadable: Option<Position>) {
        self.dispatcher.stop_at(unreadable);
    }

    fn dispatch(&mut self, log: &mut QueueLog) {
        if !self.dispatcher.has_readers() || (self.may_be_held && !self.expected.is_empty()) {
            return;
        }

        let limit = self.mark.limit(log);
        let mut outgoing = std::mem::take(&mut self.outgoing);
        self.dispatcher.dispatch(log.store(), limit, &mut outgoing);
        for (channel, news, batches) in outgoing.drain(..) {
            self.send_with(channel, news, batches);
        }
        self.outgoing = outgoing;

        let (next, delivered) = (self.dispatcher.next_new(), self.dispatcher.delivered());
        self.mark.keep_ahead(log, next, delivered);
    }

    fn send_once_durable(&mut self, log: &mut QueueLog, channel: ChannelId, news: News) {
        if let Some(epoch) = self.attachments.get(&channel).map(|known| known.epoch) {
            self.wait(log.ticket_for_all(), Waiting::News(channel, epoch, news));
        }
    }

    fn send(&self, channel: ChannelId, news: News) {
        self.send_with(channel, news, SmallVec::new());
    }

    fn send_with(&self, channel: ChannelId, news: News, batches: SmallVec<[Batch; 1]>) {
        if let Some(attachment) = self.attachments.get(&channel) {
            attachment.inbox.notify(Notice {
                queue: self.id,
                channel,
                epoch: attachment.epoch,
                news,
                batches,
            });
        }
    }
}
