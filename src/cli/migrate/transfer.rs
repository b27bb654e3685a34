//! Moves one queue's messages, in rounds: take some, store them, acknowledge those that are stored.
//!
//! Two things could lose a message, and both are kept from happening:
//! - A full queue on Warren confirms a message by dropping another. So nothing is sent beyond a limit.
//! - A message that goes back to the source counts against its delivery limit. So a round takes no
//!   more than there is room for, and a message that has no return left is published anew instead.

use std::time::Duration;

use indicatif::ProgressBar;

use super::source::{Source, SourceQueue};
use super::target::Target;
use crate::cli::Failure;
use crate::cli::amqp::{Channel, Delivery, Error, Event};
use crate::cli::signals::Interruption;
use crate::message::{Properties, Value};

/// Bounds a request to Warren and this command's memory. A larger message goes alone.
const BATCH_SIZE_MAX: u64 = 4 << 20;

/// Bounds what is moved twice if the command is killed.
const ROUND_COUNT_MAX: u64 = 1000;

/// Rounds start with one message, so that little has to go back if Warren refuses the first.
const ROUND_GROWTH: u64 = 4;

/// For a delivery that another consumer may have got instead.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(5);

/// The header in which a queue says how often a message has been returned.
const DELIVERY_COUNT: &str = "x-delivery-count";

pub struct Transfer<'a> {
    queue: &'a SourceQueue,
    target: &'a Target,
    bar: &'a ProgressBar,
    pub moved: u64,
    /// The bytes that the queue on Warren may still take, if it has a limit.
    size_room: Option<u64>,
}

#[derive(Default)]
struct Round {
    taken: u64,
    largest_size: u64,
    /// Taken and not yet sent.
    batch: Vec<Delivery>,
    /// For each of those, whether the source would drop it if it came back.
    is_on_last_delivery: Vec<bool>,
    batch_size: u64,
    /// The tag up to which every message is stored.
    stored_through: Option<u64>,
    has_gap: bool,
    /// The tags of those that are stored although an earlier one is not.
    stored_after_gap: Vec<u64>,
    /// Once there is one, nothing more is sent, so that no message overtakes another.
    refusal: Option<String>,
    /// Not stored, and on their last delivery.
    endangered: Vec<Delivery>,
}

impl<'a> Transfer<'a> {
    pub fn new(queue: &'a SourceQueue, target: &'a Target, bar: &'a ProgressBar) -> Self {
        Self {
            queue,
            target,
            bar,
            moved: 0,
            size_room: None,
        }
    }

    /// Moves up to `planned` messages. Afterwards the source holds all that is not moved.
    pub fn run(
        &mut self,
        source: &mut Source,
        planned: u64,
        interruption: &Interruption,
    ) -> Result<(), Failure> {
        let (mut wanted, user) = (1, source.user());

        while self.moved < planned && !interruption.has_come() {
            let depth = source.depth(self.queue)?;
            if depth.ready == 0 {
                break;
            }
            if self.moved == 0 && depth.consumers > 0 && self.queue.has_single_active_consumer() {
                return Err("its single active consumer keeps others from it; stop that".into());
            }
            let count = (self.room()?.min(wanted)).min(depth.ready.min(planned - self.moved));

            let round = self.play(source.channel(&self.queue.vhost)?, count, &user);
            let round = round.inspect_err(|_| source.abandon())?;
            // A delivery that comes after its round must not be taken for another queue's.
            if round.refusal.is_some() || round.taken < count {
                source.disconnect();
            }
            if let Some(refusal) = round.refusal {
                return Err(refusal.into());
            }
            if round.taken == 0 && source.depth(self.queue)?.ready > 0 {
                return Err("it delivers nothing, perhaps because of its other consumers".into());
            }

            let size = self
                .size_room
                .map_or(BATCH_SIZE_MAX, |it| it.min(BATCH_SIZE_MAX));
            let fitting = size / round.largest_size.max(1);
            wanted = fitting.clamp(1, ROUND_COUNT_MAX.min(wanted * ROUND_GROWTH));
        }
        Ok(())
    }

    /// How many messages the queue on Warren can take, which is at least one.
    fn room(&mut self) -> Result<u64, Failure> {
        let standing = self.target.standing(self.queue)?;

        if let (None, Some(limit)) = (self.size_room, standing.terms.limit("max-length-bytes")) {
            let held = self.target.size_of(self.queue, standing.messages)?;
            self.size_room = Some(limit.saturating_sub(held));
        }
        match standing.terms.limit("max-length") {
            Some(limit) if standing.messages >= limit => {
                Err(format!("on Warren it has reached its max-length of {limit}").into())
            }
            limit => Ok(limit.map_or(u64::MAX, |limit| limit - standing.messages)),
        }
    }

    fn play(&mut self, channel: &mut Channel, count: u64, user: &[u8]) -> Result<Round, Error> {
        let mut round = Round::default();
        // An auto-delete queue would go with its consumer, and what is left in it too.
        match self.queue.is_auto_delete {
            true => self.take_by_getting(channel, count, &mut round)?,
            false => self.take_by_consuming(channel, count, &mut round)?,
        }
        self.send(&mut round);

        // One ack, not many: a quorum queue's channel holds back those that come in a burst, and
        // forgets them when it closes.
        if let Some(tag) = round.stored_through {
            channel.ack_through(tag);
        }
        for tag in &round.stored_after_gap {
            channel.ack(*tag);
        }
        channel.flush()?;

        if let Some(refusal) = round
            .refusal
            .as_mut()
            .filter(|_| !round.endangered.is_empty())
        {
            let count = round.endangered.len();
            *refusal += &match self.publish_anew(channel, &round.endangered, user) {
                Ok(()) => format!("; {count} at the delivery limit went to the back of the queue"),
                Err(error) => format!("; {count} at the delivery limit may be dropped: {error}"),
            };
        }
        Ok(round)
    }

    fn take_by_getting(
        &mut self,
        channel: &mut Channel,
        count: u64,
        round: &mut Round,
    ) -> Result<(), Error> {
        (0..count).for_each(|_| channel.get(&self.queue.name));

        for _ in 0..count {
            if let Event::Delivered(delivery) = channel.next_due()? {
                self.take(delivery, round);
            }
        }
        Ok(())
    }

    /// No ack is sent before the cancel, so the prefetch is the most that comes.
    fn take_by_consuming(
        &mut self,
        channel: &mut Channel,
        count: u64,
        round: &mut Round,
    ) -> Result<(), Error> {
        channel.consume(&self.queue.name, count.try_into().unwrap_or(u16::MAX))?;
        while round.taken < count {
            match channel.next_within(DELIVERY_PATIENCE)? {
                Some(Event::Delivered(delivery)) => self.take(delivery, round),
                _ => break,
            }
        }

        channel.cancel()?;
        while let Some(event) = channel.next_received() {
            if let Event::Delivered(delivery) = event {
                self.take(delivery, round);
            }
        }
        Ok(())
    }

    fn take(&mut self, mut delivery: Delivery, round: &mut Round) {
        let limit = self.queue.delivery_limit();
        let returns = match self.queue.is_quorum() || limit.is_some() {
            true => remove_delivery_count(&mut delivery),
            false => 0,
        };

        let body_size = delivery.body.len() as u64;
        let size = body_size + delivery.properties.len() as u64;
        let fits = self.size_room.is_none_or(|room| body_size <= room);
        if !fits || round.batch_size + size > BATCH_SIZE_MAX {
            self.send(round);
        }
        if !fits {
            let refusal = "on Warren its max-length-bytes leaves no room for the next message";
            round.refusal.get_or_insert(refusal.into());
        }

        self.size_room = self.size_room.map(|room| room.saturating_sub(body_size));
        round.taken += 1;
        round.largest_size = round.largest_size.max(size);
        round.batch_size += size;
        round.batch.push(delivery);
        (round.is_on_last_delivery).push(limit.is_some_and(|limit| returns >= limit));
    }

    fn send(&mut self, round: &mut Round) {
        let mut stored = Vec::new();
        if round.refusal.is_none() && !round.batch.is_empty() {
            round.refusal = self.store(&round.batch, &mut stored).err();
        }

        let batch = round
            .batch
            .drain(..)
            .zip(round.is_on_last_delivery.drain(..));
        for (index, (delivery, is_on_last_delivery)) in batch.enumerate() {
            if stored.get(index) != Some(&true) {
                round.has_gap = true;
                round
                    .endangered
                    .extend(is_on_last_delivery.then_some(delivery));
                continue;
            }

            match round.has_gap {
                true => round.stored_after_gap.push(delivery.tag),
                false => round.stored_through = Some(delivery.tag),
            }
            self.moved += 1;
            self.bar.inc(1);
        }
        round.batch_size = 0;
    }

    /// Adds to `stored` whether each message is, as far as that is known. Fails unless all are.
    fn store(&self, batch: &[Delivery], stored: &mut Vec<bool>) -> Result<(), String> {
        match self.target.store(self.queue, batch) {
            Ok(answers) => {
                stored.extend(&answers);
                match answers == vec![true; batch.len()] {
                    true => Ok(()),
                    false => Err("Warren refused a message: the queue is full or down".into()),
                }
            }
            // One bad message fails a whole request, and those before it should still be moved.
            Err(error) if error.has_status(400) && batch.len() > 1 => {
                let (front, back) = batch.split_at(batch.len() / 2);
                self.store(front, stored)?;
                self.store(back, stored)
            }
            Err(error) => Err(format!("Warren did not take a message: {error}")),
        }
    }

    fn publish_anew(
        &self,
        channel: &mut Channel,
        deliveries: &[Delivery],
        user: &[u8],
    ) -> Result<(), Error> {
        for delivery in deliveries {
            // A broker takes no user's name but the publisher's own.
            let (mut properties, mut encoded) =
                (Properties::parse(&delivery.properties)?, Vec::new());
            properties.user_id = properties.user_id.filter(|name| *name == user);
            properties.encode(&mut encoded);

            channel.publish("", &self.queue.name, &encoded, &delivery.body);
            match channel.confirms()? {
                confirms if confirms.acked > confirms.returned => channel.ack(delivery.tag),
                _ => return Err(Error::Nacked),
            }
        }
        Ok(())
    }
}

/// Returns the count. It is the source's own, and the message starts anew on Warren.
fn remove_delivery_count(delivery: &mut Delivery) -> u64 {
    let Ok(properties) = Properties::parse(&delivery.properties) else {
        return 0;
    };
    let mut headers = properties.headers();
    let Some(count) = headers.remove(DELIVERY_COUNT) else {
        return 0;
    };

    delivery.properties = properties.with_headers(&headers);
    Value::as_integer(&count).map_or(0, i64::unsigned_abs)
}
