//! One channel's messages for one queue, from publishing until the queue has stored them.
//!
//! They are numbered, sent as far as byte credit goes, and kept so that they can be sent again.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;
use tokio::time::Instant;

use crate::message::{Batch, BatchBuilder, Message};
use crate::queue::{Action, PUBLISHER_MEMORY, Sequence};

/// What a channel may have on its way to one queue. Two journal batches' worth, so that one can
/// fill while the other syncs.
const CREDIT: usize = 4 << 20;

/// Keeps journal records and peer frames small. One batch may exceed it.
const PARCEL_SIZE_MAX: usize = 512 << 10;

/// What keeping a batch costs beside its bytes.
const BATCH_OVERHEAD: usize = 128;

pub struct Outbox {
    parcels: VecDeque<Parcel>,
    /// The end of the last parcel, while it is still being packed.
    builder: BatchBuilder,
    sent: usize,
    sent_size: usize,
    size: usize,
    next: Sequence,
}

struct Parcel {
    sequences: Range<Sequence>,
    size: usize,
    is_persistent: bool,
    batches: SmallVec<[Batch; 1]>,
    /// The messages' confirm numbers, for those that have one.
    numbers: SmallVec<[Range<u64>; 1]>,
    first_sent_at: Option<Instant>,
}

impl Outbox {
    pub fn new(next: Sequence) -> Self {
        Self {
            parcels: VecDeque::new(),
            builder: BatchBuilder::default(),
            sent: 0,
            sent_size: 0,
            size: 0,
            next,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn unsent_size(&self) -> usize {
        self.size - self.sent_size
    }

    #[inline]
    pub fn push(
        &mut self,
        message: &Message<'_>,
        is_persistent: bool,
        numbers: Range<u64>,
        expected_more: impl FnOnce() -> usize,
    ) {
        self.make_room(1, message.size(), is_persistent, numbers);
        self.builder.push(message, expected_more);
    }

    pub fn push_batch(&mut self, batch: Batch, is_persistent: bool, numbers: Range<u64>) {
        self.finish_packing();
        self.make_room(
            batch.count(),
            batch.size() + BATCH_OVERHEAD,
            is_persistent,
            numbers,
        );
        self.parcels
            .back_mut()
            .into_iter()
            .for_each(|last| last.batches.push(batch.clone()));
    }

    #[inline]
    fn make_room(&mut self, count: u64, size: usize, is_persistent: bool, numbers: Range<u64>) {
        let fits =
            |last: &Parcel| last.is_persistent == is_persistent && last.size < PARCEL_SIZE_MAX;
        if self.sent == self.parcels.len() || !self.parcels.back().is_some_and(fits) {
            self.start_parcel(is_persistent);
        }

        self.next += count;
        self.size += size;
        if let Some(parcel) = self.parcels.back_mut() {
            parcel.sequences.end = self.next;
            parcel.size += size;
            match parcel.numbers.last_mut() {
                Some(last) if last.end == numbers.start => last.end = numbers.end,
                _ if numbers.is_empty() => {}
                _ => parcel.numbers.push(numbers),
            }
        }
    }

    fn start_parcel(&mut self, is_persistent: bool) {
        self.finish_packing();
        self.size += BATCH_OVERHEAD;
        self.parcels.push_back(Parcel {
            sequences: self.next..self.next,
            size: BATCH_OVERHEAD,
            is_persistent,
            batches: SmallVec::new(),
            numbers: SmallVec::new(),
            first_sent_at: None,
        });
    }

    fn finish_packing(&mut self) {
        if !self.builder.is_empty()
            && let Some(last) = self.parcels.back_mut()
        {
            last.batches.push(self.builder.finish());
        }
    }

    /// The next parcel that credit allows. While the node `is_crowded`, only one is out at a time.
    pub fn next_to_send(&mut self, is_crowded: bool) -> Option<(Action, SmallVec<[Batch; 1]>)> {
        let credit = if is_crowded { 1 } else { CREDIT };
        if self.sent_size >= credit || self.sent == self.parcels.len() {
            return None;
        }
        self.finish_packing();

        let awaited = self.parcels.front()?.sequences.start;
        let parcel = self.parcels.get_mut(self.sent)?;
        parcel.first_sent_at.get_or_insert_with(Instant::now);

        let action = Action::Publish {
            first: parcel.sequences.start,
            awaited,
            is_persistent: parcel.is_persistent,
        };
        self.sent += 1;
        self.sent_size += parcel.size;
        Some((action, parcel.batches.clone()))
    }

    /// Whether the queue may have forgotten what it has stored of this, as it has if this node was
    /// frozen for long. It would then store it twice.
    pub fn is_too_old_to_resend(&self) -> bool {
        let oldest = self.parcels.front().and_then(|parcel| parcel.first_sent_at);
        oldest.is_some_and(|at| at.elapsed() > PUBLISHER_MEMORY / 2)
    }

    /// Makes everything unsent again.
    pub fn rewind(&mut self) {
        (self.sent, self.sent_size) = (0, 0);
    }

    /// Lets go of the parcels that end by `next`, and reports their confirm numbers.
    /// Returns how many messages that was.
    pub fn release(&mut self, next: Sequence, mut numbers: impl FnMut(Range<u64>)) -> u64 {
        self.finish_packing();

        let mut count = 0;
        while let Some(parcel) = self
            .parcels
            .pop_front_if(|parcel| parcel.sequences.end <= next)
        {
            self.size -= parcel.size;
            if self.sent > 0 {
                self.sent -= 1;
                self.sent_size -= parcel.size;
            }

            count += parcel.sequences.end - parcel.sequences.start;
            parcel.numbers.into_iter().for_each(&mut numbers);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn age_counts_from_the_first_send_however_many_follow() {
        let mut outbox = Outbox::new(0);
        outbox.push_batch(Batch::of(["body"]), true, 0..0);
        tokio::time::advance(PUBLISHER_MEMORY).await;

        for _ in 0..2 {
            assert!(!outbox.is_too_old_to_resend());
            assert!(outbox.next_to_send(false).is_some());
            tokio::time::advance(PUBLISHER_MEMORY / 3).await;
            outbox.rewind();
        }
        assert!(outbox.is_too_old_to_resend());
    }
}
