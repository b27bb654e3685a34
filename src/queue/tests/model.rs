//! What one queue's client knows, and so what the queue must and must not deliver.

use std::collections::BTreeMap;
use std::ops::Range;

use super::node::Received;

#[derive(Default)]
pub struct Model {
    messages: BTreeMap<u64, Sent>,
    /// The current channel's messages, by sequence number.
    published: Vec<u64>,
    confirmed: usize,
    /// The highest number delivered since the queue last started.
    highest: Option<u64>,
}

#[derive(Debug)]
struct Sent {
    is_persistent: bool,
    is_confirmed: bool,
    was_delivered: bool,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Ready,
    Held,
    /// Acknowledged, but a crash may undo that.
    Acked,
    /// Either ready or gone.
    Unknown,
}

impl Model {
    pub fn publish(&mut self, numbers: Range<u64>, is_persistent: bool) {
        for number in numbers {
            let sent = Sent {
                is_persistent,
                is_confirmed: false,
                was_delivered: false,
                place: Place::Ready,
            };
            self.messages.insert(number, sent);
            self.published.push(number);
        }
    }

    pub fn confirm(&mut self, next: u64) {
        for number in &self.published[self.confirmed..next as usize] {
            if let Some(sent) = self.messages.get_mut(number) {
                sent.is_confirmed = true;
            }
        }
        self.confirmed = next as usize;
    }

    pub fn deliver(&mut self, message: &Received) {
        let number = message.number;

        if self.highest < Some(number) {
            let start = self.highest.map_or(0, |highest| highest + 1);
            for (passed, sent) in self.messages.extract_if(start..number, |_, _| true) {
                assert_eq!(sent.place, Place::Unknown, "{passed} is lost or overtaken");
            }
            self.highest = Some(number);
        }

        let sent = self.messages.get_mut(&number);
        let sent = sent.unwrap_or_else(|| panic!("{number} is invented, purged or out of order"));
        let is_due = matches!(sent.place, Place::Ready | Place::Unknown);
        assert!(is_due, "{number} is duplicated: {sent:?}");
        let is_flag_right = message.is_redelivered || !sent.was_delivered;
        assert!(is_flag_right, "{number} is not flagged as redelivered");

        (sent.place, sent.was_delivered) = (Place::Held, true);
    }

    pub fn settle(&mut self, message: &Received, is_requeued: bool) {
        self.messages.get_mut(&message.number).unwrap().place = match is_requeued {
            true => Place::Ready,
            false => Place::Acked,
        };
    }

    pub fn start_purge(&mut self) {
        for sent in self.messages.values_mut() {
            if sent.place == Place::Ready {
                sent.place = Place::Unknown;
            }
        }
    }

    /// The answer to a purge makes it durable, with every acknowledgement before it.
    pub fn finish_purge(&mut self) {
        self.messages.retain(|_, sent| sent.place == Place::Held);
    }

    /// The queue has lost all that was only in memory.
    pub fn restart(&mut self) {
        for sent in self.messages.values_mut() {
            let is_unsettled = matches!(sent.place, Place::Ready | Place::Held);
            sent.place = match is_unsettled && sent.is_persistent && sent.is_confirmed {
                true => Place::Ready,
                false => Place::Unknown,
            };
        }

        self.published.clear();
        (self.confirmed, self.highest) = (0, None);
    }

    /// The messages that the queue has yet to deliver.
    pub fn owed(&self) -> Vec<u64> {
        let messages = self.messages.iter();
        let ready = messages.filter(|(_, sent)| sent.place == Place::Ready);
        ready.map(|(number, _)| *number).collect()
    }
}
