//! A session's publishes: routed one by one, packed per queue, and sent once per turn.

use std::ops::Range;

use super::Session;
use super::confirms::Confirms;
use super::router::Router;
use crate::broker::{Error, QueueEntry};
use crate::message::{Batch, BatchBuilder, Message};
use crate::queue::QueueId;

pub enum Content<'a> {
    /// A message to copy from a socket's buffer, and about how many more like it are there.
    Borrowed(&'a Message<'a>, usize),
    /// One message that is already in a buffer of its own.
    Packed(Batch),
}

#[derive(Default)]
pub struct Publishing {
    pub router: Router,
    pub confirms: Option<Confirms>,
    /// Where the next message goes. The session is attached to each of these.
    queues: Vec<QueueId>,
    next_queues: Vec<QueueId>,
    /// Consecutive messages for several queues, which will all share one buffer.
    shared: BatchBuilder,
    shared_numbers: Range<u64>,
    shared_is_persistent: bool,
    /// Over the session's life. No queue has been sent a higher number.
    pub published: u64,
    counted: u64,
}

impl Session {
    pub fn enable_confirms(&mut self) {
        self.share_out();
        self.publishing.confirms.get_or_insert_default();
    }

    /// Decides where the next `publish` goes. False if that is nowhere.
    #[inline]
    pub fn route(&mut self, exchange: &[u8], key: &[u8], properties: &[u8]) -> Result<bool, Error> {
        if !self.publishing.router.repeats(&self.client, exchange, key) {
            self.route_anew(exchange, key, properties)?;
        }
        Ok(!self.publishing.queues.is_empty())
    }

    fn route_anew(&mut self, exchange: &[u8], key: &[u8], properties: &[u8]) -> Result<(), Error> {
        let Publishing {
            router,
            next_queues,
            queues,
            ..
        } = &mut self.publishing;
        router.route(&self.client, exchange, key, properties, next_queues)?;
        if next_queues == queues {
            return Ok(());
        }

        self.share_out();
        let mut found = std::mem::take(&mut self.publishing.next_queues);
        found.retain(|id| {
            if self.attachments.contains_key(id) {
                return true;
            }
            let queue = self.client.broker.catalog.read().queue(*id).cloned();
            queue.is_some_and(|queue| {
                self.attach(&queue);
                true
            })
        });
        self.publishing.next_queues = std::mem::replace(&mut self.publishing.queues, found);
        Ok(())
    }

    /// Sends the next `publish` to one queue, whatever its name leads to.
    pub(in crate::broker) fn route_to(&mut self, queue: &std::sync::Arc<QueueEntry>) {
        self.forget_route();
        self.attach(queue);
        self.publishing.queues.push(queue.id);
    }

    pub(super) fn forget_route(&mut self) {
        self.share_out();
        self.publishing.router.forget();
        self.publishing.queues.clear();
    }

    #[inline]
    pub fn publish(&mut self, content: Content<'_>, is_persistent: bool) {
        let publishing = &mut self.publishing;
        publishing.published += 1;
        let numbers = publishing.confirms.as_mut().map_or(0..0, |confirms| {
            let number = confirms.track(publishing.queues.len());
            number..number + 1
        });

        match (content, &publishing.queues[..]) {
            (_, []) => self.client.broker.metrics.unroutable.inc(),
            (Content::Borrowed(message, more), [only]) => {
                if let Some(attachment) = self.attachments.get_mut(only) {
                    attachment
                        .outbox
                        .push(message, is_persistent, numbers, || more);
                    attachment.touch(&mut self.touched);
                }
            }
            (Content::Borrowed(message, more), _) => {
                if publishing.shared_is_persistent != is_persistent {
                    self.share_out();
                }

                let publishing = &mut self.publishing;
                if publishing.shared.is_empty() {
                    publishing.shared_numbers.start = numbers.start;
                    publishing.shared_is_persistent = is_persistent;
                }
                publishing.shared_numbers.end = numbers.end;
                publishing.shared.push(message, || more);
            }
            (Content::Packed(batch), _) => {
                self.share_out();
                self.push_to_all(&batch, is_persistent, numbers);
            }
        }
    }

    /// Ends the turn's packing and counting.
    pub(super) fn finish_publishing(&mut self) {
        let Publishing {
            published,
            counted,
            router,
            ..
        } = &mut self.publishing;

        if *counted < *published {
            let new = *published - std::mem::replace(counted, *published);
            self.client.broker.metrics.published.inc_by(new);
            router.count_published();
            self.share_out();
        }
    }

    fn share_out(&mut self) {
        let publishing = &mut self.publishing;

        if !publishing.shared.is_empty() {
            let (batch, numbers) = (
                publishing.shared.finish(),
                publishing.shared_numbers.clone(),
            );
            self.push_to_all(&batch, self.publishing.shared_is_persistent, numbers);
        }
    }

    fn push_to_all(&mut self, batch: &Batch, is_persistent: bool, numbers: Range<u64>) {
        for id in &self.publishing.queues {
            if let Some(attachment) = self.attachments.get_mut(id) {
                attachment
                    .outbox
                    .push_batch(batch.clone(), is_persistent, numbers.clone());
                attachment.touch(&mut self.touched);
            }
        }
    }
}
