//! Decides how much each of a channel's consumers may be sent.
//!
//! Message credit carries out prefetch. Byte credit returns only as the socket takes what was
//! delivered, so a client that stops reading holds bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::permit::{Permit, Permits};
use crate::broker::observation::ConsumerCard;
use crate::queue::{Call, ConsumerId, Credit, Grant, GrantKind, QueueId};

/// The bytes that a connection's consumers may have on their way to its socket, together.
const CONNECTION_WINDOW: i64 = 4 << 20;

/// A consumer's window starts small, and doubles each time that it is used.
const WINDOW_MIN: i64 = 4 << 10;
const WINDOW_FIRST: i64 = 16 << 10;
const WINDOW_MAX: i64 = 1 << 20;

fn window_max(rivals: usize) -> i64 {
    (CONNECTION_WINDOW / rivals.max(1) as i64).clamp(WINDOW_MIN, WINDOW_MAX)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Subscription {
    /// How many unsettled deliveries it may hold, or 0 for any number.
    pub prefetch: u64,
    pub is_auto_settled: bool,
    pub is_exclusive: bool,
    pub priority: i64,
    /// How long it may hold a delivery. `None` leaves that to its queue.
    pub timeout: Option<Duration>,
}

pub struct Consumer {
    pub queue: QueueId,
    pub subscription: Subscription,
    pub card: Option<Arc<ConsumerCard>>,
    is_metered: bool,
    unsettled: u64,
    /// Shared credit that its queue holds.
    lent: u64,
    window: i64,
    /// Used up since the last grant.
    spent: Credit,
    is_listed: bool,
    permit: Option<Permit>,
}

impl Consumer {
    fn set_unsettled(&mut self, unsettled: u64) {
        self.unsettled = unsettled;
        if let Some(card) = &self.card {
            card.unsettled.store(unsettled, Ordering::Relaxed);
        }
    }

    /// Bytes go back in quarters of the window, so that most deliveries need no grant.
    fn is_owed_bytes(&self) -> bool {
        self.spent.bytes >= self.window / 4
    }

    fn list_if_owed(&mut self, id: ConsumerId, owed: &mut Vec<ConsumerId>) {
        if !self.is_listed && (self.spent.messages > 0 || self.is_owed_bytes()) {
            self.is_listed = true;
            owed.push(id);
        }
    }

    /// How many more its own prefetch allows.
    fn room(&self) -> u64 {
        match self.subscription {
            Subscription { prefetch: 0, .. }
            | Subscription {
                is_auto_settled: true,
                ..
            } => u64::MAX,
            Subscription { prefetch, .. } => prefetch.saturating_sub(self.unsettled + self.lent),
        }
    }
}

#[derive(Default)]
pub struct Consumers {
    all: BTreeMap<ConsumerId, Consumer>,
    last_id: u64,
    /// The prefetch that they share, once one has been set. 0 is no limit.
    shared_prefetch: Option<u64>,
    /// Unsettled deliveries and lent credit, which count against the shared prefetch.
    shared_use: u64,
    /// Metered consumers whose queues have messages for them, in turn.
    waiting: VecDeque<ConsumerId>,
    /// Those of them that have had no answer yet.
    unanswered: Vec<ConsumerId>,
    /// Consumers that are due a grant.
    owed: Vec<ConsumerId>,
    wanting_permits: VecDeque<ConsumerId>,
}

impl Consumers {
    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.all.get_mut(&id)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> impl Iterator<Item = (ConsumerId, QueueId)> {
        self.all.iter().map(|(id, consumer)| (*id, consumer.queue))
    }

    pub fn of_queue(&self, queue: QueueId) -> Vec<ConsumerId> {
        let of_queue = self
            .all
            .iter()
            .filter(|(_, consumer)| consumer.queue == queue);
        of_queue.map(|(id, _)| *id).collect()
    }

    pub fn add(&mut self, queue: QueueId, subscription: Subscription, rivals: usize) -> ConsumerId {
        self.last_id += 1;
        let consumer = Consumer {
            queue,
            subscription,
            card: None,
            is_metered: self.shared_prefetch.is_some() && !subscription.is_auto_settled,
            unsettled: 0,
            lent: 0,
            window: window_max(rivals).min(WINDOW_FIRST),
            spent: Credit::default(),
            is_listed: false,
            permit: None,
        };

        self.all.insert(ConsumerId(self.last_id), consumer);
        ConsumerId(self.last_id)
    }

    pub fn remove(&mut self, id: ConsumerId) -> bool {
        let removed = self.all.remove(&id);
        removed
            .inspect(|consumer| self.shared_use -= consumer.lent)
            .is_some()
    }

    /// The call that starts a consumer at its queue, with all the credit that it should have.
    pub fn subscribe(&mut self, id: ConsumerId) -> Option<Call> {
        let consumer = self.all.get_mut(&id)?;
        self.shared_use -= std::mem::take(&mut consumer.lent);
        self.waiting.retain(|other| *other != id);
        self.wanting_permits.retain(|other| *other != id);
        consumer.permit = None;
        consumer.spent = Credit::default();

        Some(Call::Subscribe {
            consumer: id,
            is_exclusive: consumer.subscription.is_exclusive,
            is_metered: consumer.is_metered,
            priority: consumer.subscription.priority,
            credit: Credit {
                messages: if consumer.is_metered {
                    0
                } else {
                    consumer.room()
                },
                bytes: consumer.window,
            },
        })
    }

    /// Returns the consumers that have just become metered, by queue.
    pub fn set_shared_prefetch(&mut self, prefetch: u64) -> BTreeMap<QueueId, Vec<ConsumerId>> {
        let mut metered = BTreeMap::<_, Vec<_>>::new();
        if prefetch == 0 && self.shared_prefetch.is_none() {
            return metered;
        }

        self.shared_prefetch = Some(prefetch);
        for (id, consumer) in &mut self.all {
            if !consumer.subscription.is_auto_settled
                && !std::mem::replace(&mut consumer.is_metered, true)
            {
                consumer.spent.messages = 0;
                metered.entry(consumer.queue).or_default().push(*id);
            }
        }
        metered
    }

    pub fn delivered(&mut self, id: ConsumerId, count: u64, size: usize) {
        let Some(consumer) = self.all.get_mut(&id) else {
            return;
        };

        if !consumer.subscription.is_auto_settled {
            let borrowed = consumer.lent.min(count);
            consumer.lent -= borrowed;
            consumer.set_unsettled(consumer.unsettled + count);
            self.shared_use += count - borrowed;
        }
        consumer.spent.bytes += size as i64;
        consumer.list_if_owed(id, &mut self.owed);
    }

    pub fn settled(&mut self, id: ConsumerId, count: u64) {
        self.shared_use -= count;

        if let Some(consumer) = self.all.get_mut(&id) {
            consumer.set_unsettled(consumer.unsettled - count);
            if !consumer.is_metered && consumer.subscription.prefetch > 0 {
                consumer.spent.messages += count;
                consumer.list_if_owed(id, &mut self.owed);
            }
        }
    }

    pub fn is_waiting(&mut self, id: ConsumerId) {
        self.waiting.push_back(id);
        self.unanswered.push(id);
    }

    pub fn wants_permit(&mut self, id: ConsumerId) {
        self.wanting_permits.push_back(id);
    }

    pub fn take_permit_back(&mut self, id: ConsumerId) {
        self.all
            .get_mut(&id)
            .and_then(|consumer| consumer.permit.take());
    }

    pub fn is_short_of_permits(&self) -> bool {
        !self.wanting_permits.is_empty()
    }

    pub fn grant_permits(&mut self, permits: &Permits, mut grant: impl FnMut(QueueId, Grant)) {
        while let Some(&id) = self.wanting_permits.front()
            && let Some(permit) = permits.take()
        {
            self.wanting_permits.pop_front();
            if let Some(consumer) = self.all.get_mut(&id) {
                consumer.permit = Some(permit);
                grant(
                    consumer.queue,
                    Grant {
                        consumer: id,
                        credit: Credit::default(),
                        kind: GrantKind::Permit,
                    },
                );
            }
        }
    }

    pub fn take_back(&mut self, id: ConsumerId, unused: u64) {
        if let Some(consumer) = self.all.get_mut(&id) {
            let unused = unused.min(consumer.lent);
            consumer.lent -= unused;
            self.shared_use -= unused;
        }
    }

    /// Makes the grants that are due. Bytes are given back only if the socket `has_room`.
    pub fn grant(&mut self, has_room: bool, rivals: usize, mut grant: impl FnMut(QueueId, Grant)) {
        let window_max = window_max(rivals);

        self.owed.retain(|&id| {
            let Some(consumer) = self.all.get_mut(&id) else {
                return false;
            };

            let mut credit = Credit {
                messages: std::mem::take(&mut consumer.spent.messages),
                bytes: 0,
            };
            if has_room && consumer.is_owed_bytes() {
                let window = (consumer.window * 2).min(window_max);
                credit.bytes = std::mem::take(&mut consumer.spent.bytes) + window - consumer.window;
                consumer.window = window;
            }

            if credit != Credit::default() {
                grant(
                    consumer.queue,
                    Grant {
                        consumer: id,
                        credit,
                        kind: GrantKind::Credit,
                    },
                );
            }
            consumer.is_listed = consumer.is_owed_bytes();
            consumer.is_listed
        });

        self.lend(&mut grant);
        for id in self.unanswered.drain(..) {
            if let Some(consumer) = self.all.get(&id).filter(|consumer| consumer.lent == 0) {
                let (credit, kind) = (Credit::default(), GrantKind::Declined);
                grant(
                    consumer.queue,
                    Grant {
                        consumer: id,
                        credit,
                        kind,
                    },
                );
            }
        }
    }

    /// Splits what is left of the shared prefetch among the consumers that wait for it.
    fn lend(&mut self, mut grant: impl FnMut(QueueId, Grant)) {
        for rivals in (1..=self.waiting.len() as u64).rev() {
            let free = match self.shared_prefetch {
                Some(0) | None => u32::MAX.into(),
                Some(prefetch) => prefetch.saturating_sub(self.shared_use),
            };
            let Some(id) = self.waiting.pop_front_if(|_| free > 0) else {
                return;
            };
            let Some(consumer) = self.all.get_mut(&id) else {
                continue;
            };

            let messages = free.div_ceil(rivals).min(consumer.room());
            if messages == 0 {
                self.waiting.push_back(id);
                continue;
            }

            consumer.lent += messages;
            self.shared_use += messages;
            let credit = Credit { messages, bytes: 0 };
            grant(
                consumer.queue,
                Grant {
                    consumer: id,
                    credit,
                    kind: GrantKind::Credit,
                },
            );
        }
    }
}
