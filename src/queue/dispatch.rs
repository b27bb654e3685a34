//! Who gets which message. Every live message is either ready or held by one channel.
//!
//! Ready messages go out lowest position first, so a requeued one returns to its place.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use smallvec::SmallVec;

use super::request::{Answer, ChannelId, ConsumerId, Counts, Credit, Delivery, Incarnation, News};
use crate::message::Batch;
use crate::storage::{MessageStore, Position, Ranges};

/// With several consumers, each turn takes this fraction of a fair share. So a short queue
/// alternates message by message, and a long one still moves in batches.
const TURNS_PER_SHARE: u64 = 16;

/// How far a message may overdraw byte credit. A larger one needs a permit, of which a connection
/// has few, so that many consumers can't pull many large messages into memory at once.
const OVERDRAFT_MAX: usize = 4 << 10;

type ConsumerKey = (ChannelId, ConsumerId);

/// News for a channel, with the batches that belong to it.
pub type Outgoing = (ChannelId, News, SmallVec<[Batch; 1]>);

pub struct Dispatcher {
    incarnation: Incarnation,
    ready: Ranges,
    held: BTreeMap<ChannelId, Ranges>,
    unsettled: u64,
    /// Positions before this one may have been delivered.
    delivered_end: Position,
    delivered: u64,
    /// The first position that can't be read here. Nothing may overtake it.
    readable_end: Position,
    consumers: BTreeMap<ConsumerKey, Consumer>,
    /// Consumers with credit, in turn.
    turns: VecDeque<ConsumerKey>,
    /// Metered consumers that have no credit and have not been told that messages are ready.
    dormant: Vec<ConsumerKey>,
    /// Metered consumers that may be holding credit.
    borrowers: Vec<ConsumerKey>,
    permit_holders: Vec<ConsumerKey>,
    fetchers: VecDeque<ChannelId>,
}

struct Consumer {
    credit: Credit,
    is_exclusive: bool,
    is_metered: bool,
    has_turn: bool,
    is_waiting: bool,
    permit: Permit,
    /// Where this pass's deliveries to it are collected.
    outgoing: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Permit {
    None,
    Wanted,
    Held,
    Used,
}

impl Consumer {
    fn has_credit(&self) -> bool {
        self.credit.messages > 0 && self.credit.bytes > 0
    }
}

impl Dispatcher {
    pub fn new(incarnation: Incarnation, live: Ranges, delivered_end: Position) -> Self {
        Self {
            incarnation,
            ready: live,
            held: BTreeMap::new(),
            unsettled: 0,
            delivered_end,
            delivered: 0,
            readable_end: Position::MAX,
            consumers: BTreeMap::new(),
            turns: VecDeque::new(),
            dormant: Vec::new(),
            borrowers: Vec::new(),
            permit_holders: Vec::new(),
            fetchers: VecDeque::new(),
        }
    }

    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    pub fn counts(&self) -> Counts {
        Counts {
            ready: self.ready.count(),
            unsettled: self.unsettled,
            consumers: self.consumers.len() as u64,
        }
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    pub fn delivered_end(&self) -> Position {
        self.delivered_end
    }

    /// The next position that would be delivered for the first time.
    pub fn next_new(&self) -> Position {
        let new = self.ready.within(self.delivered_end..Position::MAX).next();
        new.map_or(self.delivered_end, |range| range.start)
    }

    pub fn has_readers(&self) -> bool {
        !self.consumers.is_empty() || !self.fetchers.is_empty()
    }

    /// Whether a message is ready for a reader that could take it.
    pub fn has_work(&self) -> bool {
        let has_takers = !self.turns.is_empty() || !self.fetchers.is_empty();
        has_takers && !self.ready.is_empty()
    }

    pub fn add(&mut self, positions: Range<Position>) {
        self.ready.insert(positions);
    }

    /// Takes positions out of the ready ones, wherever they are.
    pub fn withdraw(&mut self, positions: Range<Position>) {
        self.ready.remove(positions);
    }

    pub fn stop_at(&mut self, unreadable: Option<Position>) {
        self.readable_end = unreadable.unwrap_or(Position::MAX);
    }

    pub fn take_ready(&mut self) -> Ranges {
        std::mem::take(&mut self.ready)
    }

    /// False if exclusive use forbids it.
    pub fn subscribe(&mut self, key: ConsumerKey, is_exclusive: bool, is_metered: bool) -> bool {
        let other = self.consumers.values().next();
        if other.is_some_and(|other| is_exclusive || other.is_exclusive) {
            return false;
        }

        let consumer = Consumer {
            credit: Credit::default(),
            is_exclusive,
            is_metered,
            has_turn: false,
            is_waiting: false,
            permit: Permit::None,
            outgoing: None,
        };
        self.consumers.insert(key, consumer);
        self.dormant.extend(is_metered.then_some(key));
        true
    }

    pub fn cancel(&mut self, key: ConsumerKey) {
        self.consumers.remove(&key);

        // The lists pass over consumers that are gone, so they need cleaning only now and then.
        if self.turns.len().max(self.dormant.len()) > 2 * self.consumers.len() {
            self.drop_cancelled();
        }
    }

    /// Ends a channel's consumers and fetches. It keeps what it holds. True if it had consumers.
    pub fn cancel_all(&mut self, channel: ChannelId) -> bool {
        let all = (channel, ConsumerId(0))..=(channel, ConsumerId(u64::MAX));
        let had_consumers = self.consumers.extract_if(all, |_, _| true).count() > 0;
        if had_consumers {
            self.drop_cancelled();
        }
        self.fetchers.retain(|other| *other != channel);
        had_consumers
    }

    fn drop_cancelled(&mut self) {
        let is_there = |key: &ConsumerKey| self.consumers.contains_key(key);
        self.turns.retain(is_there);
        self.dormant.retain(is_there);
        self.borrowers.retain(is_there);
        self.permit_holders.retain(is_there);
    }

    pub fn meter(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get_mut(&key)
            && !std::mem::replace(&mut consumer.is_metered, true)
        {
            consumer.credit.messages = 0;
            self.dormant.push(key);
        }
    }

    /// Takes effect with the grant that it comes with.
    pub fn permit(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get_mut(&key) {
            consumer.permit = Permit::Held;
            self.permit_holders.push(key);
        }
    }

    pub fn grant(&mut self, key: ConsumerKey, credit: Credit) {
        let Some(consumer) = self.consumers.get_mut(&key) else {
            return;
        };

        if consumer.is_metered && credit.messages > 0 {
            consumer.is_waiting = false;
            self.borrowers.push(key);
        }
        consumer.credit.messages = consumer.credit.messages.saturating_add(credit.messages);
        consumer.credit.bytes = consumer.credit.bytes.saturating_add(credit.bytes);

        if consumer.has_credit() && !std::mem::replace(&mut consumer.has_turn, true) {
            self.turns.push_back(key);
        }
    }

    pub fn fetch(&mut self, channel: ChannelId) {
        self.fetchers.push_back(channel);
    }

    /// Takes positions from a channel, and reports the parts that it really held.
    pub fn release(
        &mut self,
        channel: ChannelId,
        positions: Range<Position>,
        mut released: impl FnMut(Range<Position>),
    ) {
        if let Some(held) = self.held.get_mut(&channel) {
            held.take(positions, |part| {
                self.unsettled -= part.end - part.start;
                released(part);
            });
        }
    }

    pub fn requeue(&mut self, channel: ChannelId, positions: Range<Position>) {
        let mut ready = std::mem::take(&mut self.ready);
        self.release(channel, positions, |part| ready.insert(part));
        self.ready = ready;
    }

    pub fn requeue_all(&mut self, channel: ChannelId) {
        self.requeue(channel, 0..Position::MAX);
        self.held.remove(&channel);
    }

    /// Gives a channel back a delivery that it still holds, if nobody else has it by now.
    pub fn reclaim(&mut self, channel: ChannelId, positions: Range<Position>) {
        let held = self.held.entry(channel).or_default();
        let delivered = positions.start..positions.end.min(self.delivered_end);

        self.ready.take(delivered, |part| {
            self.unsettled += part.end - part.start;
            held.insert(part);
        });
    }

    /// Hands out ready messages before `limit`, as far as credit and bodies in memory go.
    pub fn dispatch(&mut self, store: &mut MessageStore, limit: Position, out: &mut Vec<Outgoing>) {
        while let Some(&channel) = self.fetchers.front() {
            let (delivery, batches) = match self.peek(store, limit, 1, usize::MAX) {
                Some(batch) => (Some(self.hold(channel, 1)), [batch].into()),
                None if self.ready.is_empty() => (None, SmallVec::new()),
                None => return,
            };

            let answer = Answer::Fetched(delivery, self.ready.count());
            out.push((channel, News::Answer(answer), batches));
            self.fetchers.pop_front();
        }

        let start = out.len();
        self.take_turns(store, limit, out);
        for (channel, news, _) in &out[start..] {
            if let News::Deliver(id, _) = news
                && let Some(consumer) = self.consumers.get_mut(&(*channel, *id))
            {
                consumer.outgoing = None;
            }
        }

        self.account_for_metered(out);
        self.return_permits(out);
    }

    fn take_turns(&mut self, store: &mut MessageStore, limit: Position, out: &mut Vec<Outgoing>) {
        while !self.ready.is_empty()
            && let Some(&key) = self.turns.front()
        {
            let Some(consumer) = self.consumers.get(&key).filter(|one| one.has_credit()) else {
                self.end_turns(key);
                continue;
            };

            let share = match self.turns.len() as u64 {
                1 => u64::MAX,
                rivals => (self.ready.count() / (rivals * TURNS_PER_SHARE)).max(1),
            };
            let (count_max, size_max) = (
                consumer.credit.messages.min(share),
                consumer.credit.bytes as usize,
            );
            let has_permit = consumer.permit == Permit::Held;
            let Some(mut batch) = self.peek(store, limit, count_max, size_max) else {
                return;
            };

            let mut is_overdrawn = batch.size() > size_max + OVERDRAFT_MAX;
            if is_overdrawn && !has_permit {
                (batch, is_overdrawn) = (batch.slice(0..batch.count() - 1), false);
            }
            if batch.count() > 0 {
                self.deliver(key, batch, is_overdrawn, out);
                self.turns.rotate_left(1);
            } else if let Some(consumer) = self.end_turns(key)
                && consumer.permit == Permit::None
            {
                consumer.permit = Permit::Wanted;
                out.push((key.0, News::PermitWanted(key.1), SmallVec::new()));
            }
        }
    }

    /// Takes the consumer whose turn it is out of the round, until its next grant.
    fn end_turns(&mut self, key: ConsumerKey) -> Option<&mut Consumer> {
        self.turns.pop_front();
        let consumer = self.consumers.get_mut(&key)?;
        consumer.has_turn = false;
        Some(consumer)
    }

    fn deliver(
        &mut self,
        key: ConsumerKey,
        batch: Batch,
        uses_permit: bool,
        out: &mut Vec<Outgoing>,
    ) {
        let delivery = self.hold(key.0, batch.count());
        let Some(consumer) = self.consumers.get_mut(&key) else {
            return;
        };

        consumer.credit.messages -= batch.count();
        consumer.credit.bytes -= batch.size() as i64;
        if uses_permit {
            consumer.permit = Permit::Used;
        }

        let index = *consumer.outgoing.get_or_insert_with(|| {
            out.push((
                key.0,
                News::Deliver(key.1, SmallVec::new()),
                SmallVec::new(),
            ));
            out.len() - 1
        });
        if let (_, News::Deliver(_, deliveries), batches) = &mut out[index] {
            deliveries.push(delivery);
            batches.push(batch);
        }
    }

    /// The first ready messages, if they may go and their bodies are in memory.
    fn peek(
        &self,
        store: &mut MessageStore,
        limit: Position,
        count_max: u64,
        size_max: usize,
    ) -> Option<Batch> {
        let Range { start, end } = self.ready.first()?;
        let bound = if start < self.delivered_end {
            self.delivered_end
        } else {
            limit
        };
        let end = end.min(bound).min(self.readable_end);
        let positions = start..end.min(start.saturating_add(count_max));

        (!positions.is_empty()).then(|| store.read(positions, size_max))?
    }

    /// Gives the first ready messages to a channel.
    fn hold(&mut self, channel: ChannelId, count: u64) -> Delivery {
        let first = self.ready.first().map_or(0, |range| range.start);
        let is_redelivered = first < self.delivered_end;

        self.delivered_end = self.delivered_end.max(first + count);
        self.delivered += count;
        self.unsettled += count;
        self.ready.remove(first..first + count);
        self.held
            .entry(channel)
            .or_default()
            .insert(first..first + count);

        Delivery {
            incarnation: self.incarnation,
            first,
            is_redelivered,
        }
    }

    /// A permit goes back once it is used, or has no use.
    fn return_permits(&mut self, out: &mut Vec<Outgoing>) {
        self.permit_holders.retain(|key| {
            let Some(consumer) = self.consumers.get_mut(key) else {
                return false;
            };
            let is_kept =
                consumer.permit == Permit::Held && consumer.has_turn && !self.ready.is_empty();

            if !is_kept {
                consumer.permit = Permit::None;
                out.push((key.0, News::PermitReturned(key.1), SmallVec::new()));
            }
            is_kept
        });
    }

    /// Shared credit must not lie idle here, and must be asked for when there is a use for it.
    fn account_for_metered(&mut self, out: &mut Vec<Outgoing>) {
        let is_drained = self.ready.is_empty();

        self.borrowers.retain(|key| {
            let Some(consumer) = self.consumers.get_mut(key) else {
                return false;
            };
            if is_drained && consumer.credit.messages > 0 {
                let unused = std::mem::take(&mut consumer.credit.messages);
                out.push((key.0, News::Unused(key.1, unused), SmallVec::new()));
            }

            self.dormant
                .extend((consumer.credit.messages == 0).then_some(*key));
            consumer.credit.messages > 0
        });

        if !is_drained {
            for key in self.dormant.drain(..) {
                if let Some(consumer) = self.consumers.get_mut(&key)
                    && consumer.credit.messages == 0
                    && !std::mem::replace(&mut consumer.is_waiting, true)
                {
                    out.push((key.0, News::Waiting(key.1), SmallVec::new()));
                }
            }
        }
    }
}
