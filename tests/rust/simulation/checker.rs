//! Sees all that clients do and hear, and panics at the first broken promise.
//!
//! It takes a queue's deliveries to arrive in the order of their dispatch, so a queue may have
//! only one consumer at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::client::Delivery;

#[derive(Default)]
pub struct Checker {
    /// By message number.
    messages: Vec<Sent>,
    /// Confirmed, and not delivered yet.
    pub owed: BTreeSet<usize>,
    /// The last message of each publishing channel that came without the redelivered flag.
    last_new: BTreeMap<u64, usize>,
    pub totals: Totals,
    pub trace: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub confirmed: u64,
    pub nacked: u64,
    pub repeated: u64,
    pub dead: u64,
    /// Dead letters that were stored a second time.
    pub dead_again: u64,
    /// Connections, channels and consumers that ended without being asked to.
    pub errors: u64,
}

struct Sent {
    channel: u64,
    queue: String,
    body: Vec<u8>,
    was_delivered: bool,
    has_died: bool,
}

impl Checker {
    pub fn note(&mut self, event: impl Display) {
        let now = turmoil::sim_elapsed().unwrap_or_default();
        let line = format!("{now:?} {event}");

        println!("{line}");
        self.trace.push(line);
    }

    /// Makes the body of a channel's next message.
    pub fn publish(&mut self, channel: u64, queue: &str, padding: usize) -> Vec<u8> {
        let number = self.messages.len();
        let body = [&number.to_le_bytes(), &vec![number as u8; padding][..]].concat();

        self.messages.push(Sent {
            channel,
            queue: queue.into(),
            body: body.clone(),
            was_delivered: false,
            has_died: false,
        });
        body
    }

    pub fn confirm(&mut self, body: &[u8], is_stored: bool) {
        let number = number(body);
        self.note(format_args!("confirm {number} {is_stored}"));

        if !is_stored {
            self.totals.nacked += 1;
            return;
        }
        self.totals.confirmed += 1;
        if !self.messages[number].was_delivered && !self.messages[number].has_died {
            self.owed.insert(number);
        }
    }

    pub fn deliver(&mut self, queue: &str, delivery: &Delivery) {
        let (number, is_redelivered) = (number(&delivery.body), delivery.is_redelivered);
        self.note(format_args!("deliver {number} {queue} {is_redelivered}"));

        let sent = self.messages.get_mut(number);
        let sent = sent.filter(|sent| sent.queue == queue && sent.body == delivery.body);
        let sent = sent.unwrap_or_else(|| panic!("{number} was never sent to {queue}"));

        self.totals.repeated += u64::from(sent.was_delivered);
        if !is_redelivered {
            assert!(!sent.was_delivered, "{number} is repeated with no flag");
            let last = self.last_new.insert(sent.channel, number);
            assert!(last < Some(number), "{number} comes after {last:?}");
        }

        sent.was_delivered = true;
        self.owed.remove(&number);
    }

    /// A client is about to reject a message, which must then arrive as a dead letter or again.
    pub fn reject(&mut self, body: &[u8]) {
        let number = number(body);
        if !self.messages[number].has_died {
            self.owed.insert(number);
        }
    }

    pub fn deliver_dead(&mut self, delivery: &Delivery) {
        let (number, is_redelivered) = (number(&delivery.body), delivery.is_redelivered);
        self.note(format_args!("dead {number} {is_redelivered}"));

        let sent = self.messages.get_mut(number);
        let sent = sent.filter(|sent| sent.body == delivery.body);
        let sent = sent.unwrap_or_else(|| panic!("{number} was never sent"));

        self.totals.dead += u64::from(!sent.has_died);
        self.totals.dead_again += u64::from(sent.has_died && !is_redelivered);
        sent.has_died = true;
        self.owed.remove(&number);
    }
}

fn number(body: &[u8]) -> usize {
    usize::from_le_bytes(*body.first_chunk().expect("a body that was sent"))
}
