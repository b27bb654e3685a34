//! A queue's consumers: their credit, and whose turn it is.
//!
//! Those of the highest priority that have credit take turns. With a single active consumer, the
//! others are passed over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Outgoing;
use crate::queue::request::{ChannelId, ConsumerId, ConsumerKey, Credit, Grant, GrantKind, News};

/// A consumer whose prefetch has room may still have to wait for its socket, for shared credit or
/// for a sync. So long, a message is neither dropped nor given to a consumer of lower priority.
pub const GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Consumers {
    all: BTreeMap<ConsumerKey, Consumer>,
    /// How many there are of each priority.
    priorities: BTreeMap<i64, usize>,
    last_number: u64,
    /// Consumers with credit, by priority and then in turn.
    turns: VecDeque<(i64, ConsumerKey)>,
    /// Metered consumers that have no credit and have not been told that messages are ready.
    dormant: Vec<ConsumerKey>,
    /// Metered consumers that may be holding credit.
    borrowers: Vec<ConsumerKey>,
    permit_holders: Vec<ConsumerKey>,
    audience: Audience,
}

/// Who may be sent messages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Audience {
    #[default]
    All,
    Only(ConsumerKey),
    Nobody,
}

impl Audience {
    fn includes(self, key: ConsumerKey) -> bool {
        self == Self::All || self == Self::Only(key)
    }
}

pub struct Consumer {
    pub credit: Credit,
    pub priority: i64,
    /// In order of subscribing.
    number: u64,
    is_exclusive: bool,
    is_metered: bool,
    has_turn: bool,
    is_waiting: bool,
    is_declined: bool,
    /// Since when consumers of lower priority have been waiting for it.
    pub awaited_since: Option<Instant>,
    pub permit: Permit,
    /// Where this pass's deliveries to it are collected.
    pub outgoing: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    None,
    Wanted,
    Held,
    Used,
}

impl Consumer {
    fn has_credit(&self) -> bool {
        self.credit.messages > 0 && self.credit.bytes > 0
    }

    /// How many messages its prefetch would let it take, as far as the queue knows.
    fn appetite(&self) -> u64 {
        let may_borrow = self.is_metered && !self.is_declined;
        self.credit.messages.max(may_borrow.into())
    }
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get_mut(&mut self, key: ConsumerKey) -> Option<&mut Consumer> {
        self.all.get_mut(&key)
    }

    pub fn channels(&self) -> impl Iterator<Item = ChannelId> {
        self.all.keys().map(|(channel, _)| *channel)
    }

    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    /// How many messages they would take at once, if only prefetch held them back.
    pub fn appetite(&self) -> u64 {
        (self.all.iter())
            .filter(|(key, _)| self.audience.includes(**key))
            .fold(0, |sum, (_, one)| sum.saturating_add(one.appetite()))
    }

    pub fn priority_of(&self, key: ConsumerKey) -> Option<i64> {
        self.all.get(&key).map(|consumer| consumer.priority)
    }

    pub fn top_priority(&self) -> Option<i64> {
        self.priorities.keys().next_back().copied()
    }

    /// The earliest of the highest priority.
    pub fn foremost(&self) -> Option<ConsumerKey> {
        let all = self.all.iter();
        let found = all.min_by_key(|(_, one)| (Reverse(one.priority), one.number));
        found.map(|(key, _)| *key)
    }

    pub fn set_audience(&mut self, audience: Audience) {
        if std::mem::replace(&mut self.audience, audience) == audience {
            return;
        }

        let admitted = match audience {
            Audience::All => self.all.keys().copied().collect(),
            Audience::Only(key) => vec![key],
            Audience::Nobody => Vec::new(),
        };
        for key in admitted {
            let is_metered = self.all.get(&key).is_some_and(|one| one.is_metered);
            self.dormant.extend(is_metered.then_some(key));
            self.offer_turn(key);
        }
    }

    /// False if exclusive use forbids it.
    pub fn subscribe(
        &mut self,
        key: ConsumerKey,
        priority: i64,
        is_exclusive: bool,
        is_metered: bool,
    ) -> bool {
        self.cancel(key);
        let other = self.all.values().next();
        if other.is_some_and(|other| is_exclusive || other.is_exclusive) {
            return false;
        }

        self.last_number += 1;
        let consumer = Consumer {
            credit: Credit::default(),
            priority,
            number: self.last_number,
            is_exclusive,
            is_metered,
            has_turn: false,
            is_waiting: false,
            is_declined: false,
            awaited_since: None,
            permit: Permit::None,
            outgoing: None,
        };
        self.all.insert(key, consumer);
        *self.priorities.entry(priority).or_default() += 1;
        self.dormant.extend(is_metered.then_some(key));
        true
    }

    pub fn cancel(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.all.remove(&key) else {
            return;
        };
        if let Some(count) = self.priorities.get_mut(&consumer.priority) {
            *count -= 1;
            if *count == 0 {
                self.priorities.remove(&consumer.priority);
            }
        }

        // The lists pass over consumers that are gone, so they need cleaning only now and then.
        if self.turns.len().max(self.dormant.len()) > 2 * self.all.len() {
            self.drop_cancelled();
        }
    }

    /// True if the channel had consumers.
    pub fn cancel_all(&mut self, channel: ChannelId) -> bool {
        let all = (channel, ConsumerId(0))..=(channel, ConsumerId(u64::MAX));
        let keys: Vec<_> = self.all.range(all).map(|(key, _)| *key).collect();

        keys.iter().for_each(|key| self.cancel(*key));
        if !keys.is_empty() {
            self.drop_cancelled();
        }
        !keys.is_empty()
    }

    fn drop_cancelled(&mut self) {
        let is_there = |key: &ConsumerKey| self.all.contains_key(key);
        self.turns.retain(|(_, key)| is_there(key));
        self.dormant.retain(is_there);
        self.borrowers.retain(is_there);
        self.permit_holders.retain(is_there);
    }

    pub fn meter(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(&key)
            && !std::mem::replace(&mut consumer.is_metered, true)
        {
            consumer.credit.messages = 0;
            self.dormant.push(key);
        }
    }

    pub fn grant(&mut self, channel: ChannelId, grant: Grant) {
        let (key, credit) = ((channel, grant.consumer), grant.credit);
        let Some(consumer) = self.all.get_mut(&key) else {
            return;
        };

        match grant.kind {
            GrantKind::Permit => {
                consumer.permit = Permit::Held;
                self.permit_holders.push(key);
            }
            GrantKind::Declined => consumer.is_declined = true,
            GrantKind::Credit if consumer.is_metered && credit.messages > 0 => {
                (consumer.is_waiting, consumer.is_declined) = (false, false);
                self.borrowers.push(key);
            }
            GrantKind::Credit => {}
        }
        consumer.credit.messages = consumer.credit.messages.saturating_add(credit.messages);
        consumer.credit.bytes = consumer.credit.bytes.saturating_add(credit.bytes);
        self.offer_turn(key);
    }

    fn offer_turn(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(&key)
            && consumer.has_credit()
            && !std::mem::replace(&mut consumer.has_turn, true)
        {
            let priority = consumer.priority;
            self.turns
                .insert(self.count_from(priority), (priority, key));
        }
    }

    /// How many consumers of this priority or a higher one have a turn.
    fn count_from(&self, priority: i64) -> usize {
        match self.turns.back() {
            Some(last) if last.0 < priority => self.turns.partition_point(|it| it.0 >= priority),
            _ => self.turns.len(),
        }
    }

    /// Whose turn it is, and how many it shares its round with, itself included.
    pub fn next_turn(&mut self) -> Option<(ConsumerKey, &Consumer, usize)> {
        loop {
            let &(priority, key) = self.turns.front()?;
            if self.audience.includes(key) && self.all.get(&key).is_some_and(Consumer::has_credit) {
                return Some((key, self.all.get(&key)?, self.count_from(priority)));
            }
            self.end_turns();
        }
    }

    pub fn pass_turn(&mut self) {
        if let Some(turn) = self.turns.pop_front() {
            self.turns.insert(self.count_from(turn.0), turn);
        }
    }

    /// Takes the consumer whose turn it is out of the round, until its next grant.
    pub fn end_turns(&mut self) -> Option<&mut Consumer> {
        let (_, key) = self.turns.pop_front()?;
        let consumer = self.all.get_mut(&key)?;
        consumer.has_turn = false;
        Some(consumer)
    }

    /// Until when the next turn must wait for a consumer of higher priority, if it must.
    pub fn awaits_betters(&mut self) -> Option<Instant> {
        if self.priorities.len() < 2 || self.audience != Audience::All {
            return None;
        }

        let (priority, now) = (self.turns.front()?.0, Instant::now());
        (self.all.values_mut())
            .filter(|one| one.priority > priority && one.appetite() > 0)
            .map(|one| *one.awaited_since.get_or_insert(now) + GRACE)
            .filter(|until| *until > now)
            .min()
    }

    /// A permit goes back once it is used, or has no use.
    pub fn return_permits(&mut self, is_drained: bool, out: &mut Vec<Outgoing>) {
        self.permit_holders.retain(|key| {
            let Some(consumer) = self.all.get_mut(key) else {
                return false;
            };
            let is_kept = consumer.permit == Permit::Held
                && consumer.has_turn
                && !is_drained
                && self.audience.includes(*key);

            if !is_kept {
                consumer.permit = Permit::None;
                out.push((key.0, News::PermitReturned(key.1), SmallVec::new()));
            }
            is_kept
        });
    }

    /// Shared credit must not lie idle here, and must be asked for when there is a use for it.
    pub fn account_for_metered(&mut self, is_drained: bool, out: &mut Vec<Outgoing>) {
        self.borrowers.retain(|key| {
            let Some(consumer) = self.all.get_mut(key) else {
                return false;
            };
            if (is_drained || !self.audience.includes(*key)) && consumer.credit.messages > 0 {
                let unused = std::mem::take(&mut consumer.credit.messages);
                out.push((key.0, News::Unused(key.1, unused), SmallVec::new()));
            }

            self.dormant
                .extend((consumer.credit.messages == 0).then_some(*key));
            consumer.credit.messages > 0
        });

        if is_drained {
            return;
        }
        if self.priorities.len() > 1 {
            self.dormant
                .sort_by_key(|key| Reverse(self.all.get(key).map(|one| one.priority)));
        }
        for key in self.dormant.drain(..) {
            if let Some(consumer) = self.all.get_mut(&key)
                && consumer.credit.messages == 0
                && self.audience.includes(key)
                && !std::mem::replace(&mut consumer.is_waiting, true)
            {
                out.push((key.0, News::Waiting(key.1), SmallVec::new()));
            }
        }
    }
}
