//! A session's consumers, fetches and settlements.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::credit::{Consumers, Subscription};
use super::permit::Permit;
use super::unsettled::{Held, Unsettled};
use super::{Event, Session};
use crate::broker::{Error, QueueEntry};
use crate::message::Batch;
use crate::queue::{Call, ConsumerId, Delivery, QueueId};

/// A delivery's number on its channel, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryTag(pub u64);

/// Messages with consecutive tags.
#[derive(Debug)]
pub struct Deliveries {
    pub first: DeliveryTag,
    pub is_redelivered: bool,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Remove,
    Requeue,
}

#[derive(Default)]
pub struct Consuming {
    pub consumers: Consumers,
    pub unsettled: Unsettled,
    last_tag: u64,
    /// Tags that were removed one after another, and are not yet taken from `unsettled`.
    acked: Range<u64>,
    /// How far `acked` may grow without another look at `unsettled`.
    ackable_end: u64,
    /// Deliveries that settle themselves, once the socket has taken them.
    unwritten: Vec<Held>,
    pub fetch: Option<Fetch>,
}

pub struct Fetch {
    queue: Arc<QueueEntry>,
    pub is_auto_settled: bool,
    /// The queue is asked once there is one.
    permit: Option<Permit>,
}

/// How the client's socket is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    KeepsUp,
    Behind,
    /// What is delivered from now on may never reach the client.
    Closing,
}

impl Session {
    /// Replies `Done` before the first delivery.
    pub fn subscribe(&mut self, queue: &Arc<QueueEntry>, subscription: Subscription) -> ConsumerId {
        let id = self
            .consuming
            .consumers
            .add(queue.id, subscription, self.client.consumer_count());
        self.client.consumers.fetch_add(1, Ordering::Relaxed);

        if let Some(call) = self.consuming.consumers.subscribe(id) {
            self.call(queue, call);
        }
        id
    }

    /// Replies `Done` after the last delivery. What the consumer holds can still be settled.
    pub fn cancel(&mut self, id: Option<ConsumerId>) {
        let call = |id| Some((self.consuming.consumers.get(id)?.queue, Call::Cancel(id)));
        self.call_attached(id.and_then(call));
    }

    /// Replies `Fetched`.
    pub fn fetch(&mut self, queue: &Arc<QueueEntry>, is_auto_settled: bool) {
        self.consuming.fetch = Some(Fetch {
            queue: queue.clone(),
            is_auto_settled,
            permit: None,
        });
    }

    /// Whether it needs another `flush` when the connection's other sessions have had answers.
    pub fn is_short_of_permits(&self) -> bool {
        let Consuming {
            consumers, fetch, ..
        } = &self.consuming;
        consumers.is_short_of_permits()
            || fetch.as_ref().is_some_and(|fetch| fetch.permit.is_none())
    }

    /// Limits what all the consumers hold together, 0 for no limit. Replies `Done`.
    pub fn set_shared_prefetch(&mut self, prefetch: u64) {
        let metered = self.consuming.consumers.set_shared_prefetch(prefetch);
        self.call_attached(
            metered
                .into_iter()
                .map(|(queue, ids)| (queue, Call::Meter(ids))),
        );
    }

    /// With `is_multiple`, also settles all before the tag, or for tag 0 everything.
    /// Returns how many that was.
    #[inline]
    pub fn settle(
        &mut self,
        tag: DeliveryTag,
        is_multiple: bool,
        verdict: Verdict,
    ) -> Result<u64, Error> {
        let Consuming {
            acked, ackable_end, ..
        } = &mut self.consuming;

        if !is_multiple && verdict == Verdict::Remove && tag.0 == acked.end && tag.0 < *ackable_end
        {
            acked.end += 1;
            return Ok(1);
        }
        self.settle_anew(tag.0, is_multiple, verdict)
    }

    fn settle_anew(&mut self, tag: u64, is_multiple: bool, verdict: Verdict) -> Result<u64, Error> {
        self.settle_acked();
        if is_multiple && tag == 0 {
            return Ok(self.settle_tags(0..u64::MAX, verdict));
        }

        let run_end = self.consuming.unsettled.run_end(tag);
        let run_end = run_end.ok_or(Error::UnknownDeliveryTag(tag))?;
        if !is_multiple && verdict == Verdict::Remove {
            (self.consuming.acked, self.consuming.ackable_end) = (tag..tag + 1, run_end);
            return Ok(1);
        }
        Ok(self.settle_tags(if is_multiple { 0 } else { tag }..tag + 1, verdict))
    }

    pub(super) fn settle_acked(&mut self) {
        self.consuming.ackable_end = 0;
        let acked = std::mem::take(&mut self.consuming.acked);
        if !acked.is_empty() {
            self.settle_tags(acked, Verdict::Remove);
        }
    }

    fn settle_tags(&mut self, tags: Range<u64>, verdict: Verdict) -> u64 {
        let mut count = 0;

        while let Some(held) = self.consuming.unsettled.take(tags.clone()) {
            count += held.count();
            if let Some(consumer) = held.consumer {
                self.consuming.consumers.settled(consumer, held.count());
            }
            self.tell_queue(held, verdict);
        }
        count
    }

    /// If the queue has been lost meanwhile, it has requeued the messages itself.
    fn tell_queue(&mut self, held: Held, verdict: Verdict) {
        if let Some(attachment) = self.attachments.get_mut(&held.queue) {
            attachment.settle(held.incarnation, held.positions, verdict);
            attachment.touch(&mut self.touched);
        }
    }

    /// Ends the turn's settling, and returns credit.
    pub(super) fn finish_consuming(&mut self, socket: Socket) {
        self.settle_acked();
        let has_room = socket == Socket::KeepsUp;

        if socket != Socket::Behind
            && let Some(fetch @ Fetch { permit: None, .. }) = &mut self.consuming.fetch
            && let Some(permit) = self.client.permits.take()
        {
            fetch.permit = Some(permit);
            let queue = fetch.queue.clone();
            self.call(&queue, Call::Fetch);
        }

        if has_room {
            while let Some(held) = self.consuming.unwritten.pop() {
                self.tell_queue(held, Verdict::Remove);
            }
        }

        let mut send = |queue, grant| {
            if let Some(attachment) = self.attachments.get_mut(&queue) {
                attachment.settlement.grants.push(grant);
                attachment.touch(&mut self.touched);
            }
        };
        let consumers = &mut self.consuming.consumers;
        consumers.grant(has_room, self.client.consumer_count(), &mut send);
        if has_room {
            consumers.grant_permits(&self.client.permits, send);
        }
    }

    pub(super) fn take_deliveries(
        &mut self,
        queue: QueueId,
        id: ConsumerId,
        delivery: Delivery,
        batch: Batch,
    ) {
        let Some(consumer) = self.consuming.consumers.get(id) else {
            return;
        };
        let is_auto_settled = consumer.subscription.is_auto_settled;

        self.consuming
            .consumers
            .delivered(id, batch.count(), batch.size());
        let deliveries = self.hold(queue, Some(id), is_auto_settled, delivery, batch);
        self.events.push_back(Event::Delivered(id, deliveries));
    }

    /// Gives tags to messages that have come from a queue.
    pub(super) fn hold(
        &mut self,
        queue: QueueId,
        consumer: Option<ConsumerId>,
        is_auto_settled: bool,
        delivery: Delivery,
        batch: Batch,
    ) -> Deliveries {
        let Delivery {
            incarnation,
            first,
            is_redelivered,
        } = delivery;
        if let Some(attachment) = self.attachments.get_mut(&queue) {
            attachment.adopt(incarnation);
        }

        let metrics = &self.client.broker.metrics;
        metrics.delivered.inc_by(batch.count());
        if is_redelivered {
            metrics.redelivered.inc_by(batch.count());
        }

        let first_tag = self.consuming.last_tag + 1;
        self.consuming.last_tag += batch.count();
        let held = Held {
            queue,
            incarnation,
            consumer,
            positions: first..first.saturating_add(batch.count()),
        };
        match is_auto_settled {
            true => self.consuming.unwritten.push(held),
            false => self.consuming.unsettled.insert(first_tag, held),
        }

        Deliveries {
            first: DeliveryTag(first_tag),
            is_redelivered,
            batch,
        }
    }

    /// Everything from a queue that the channel has not finished with.
    pub(super) fn held_from(&self, queue: QueueId) -> impl Iterator<Item = &Held> {
        let all = self
            .consuming
            .unsettled
            .iter()
            .chain(&self.consuming.unwritten);
        all.filter(move |held| held.queue == queue)
    }

    /// The queues that the channel consumes from, or holds deliveries of.
    pub(super) fn queues_in_use(&self) -> BTreeSet<QueueId> {
        let held = self
            .consuming
            .unsettled
            .iter()
            .chain(&self.consuming.unwritten);
        held.map(|held| held.queue)
            .chain(self.consuming.consumers.queues())
            .collect()
    }

    pub(super) fn drop_consumer(&mut self, id: ConsumerId) -> bool {
        let was_there = self.consuming.consumers.remove(id);
        self.client
            .consumers
            .fetch_sub(was_there.into(), Ordering::Relaxed);
        was_there
    }
}
