//! The size of each live body, for a queue that limits their sum. It costs four bytes a message.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::message::Batch;
use crate::storage::{LaneId, MessageStore, Position, Ranges};

const PAGE_LENGTH: u64 = 256;

pub struct Sizes {
    /// By position over the page length.
    pages: BTreeMap<u64, Box<[u32; PAGE_LENGTH as usize]>>,
    /// Emptied pages are dropped whenever there are this many in all.
    sweeps_at: usize,
    /// They were there before the limit was, and count as empty until they have been read.
    pub unmeasured: Ranges,
}

impl Sizes {
    pub fn new(unmeasured: Ranges) -> Self {
        Self {
            pages: BTreeMap::new(),
            sweeps_at: 0,
            unmeasured,
        }
    }

    pub fn record(&mut self, first: Position, batch: &Batch, store: &MessageStore) {
        if self.pages.len() >= self.sweeps_at {
            self.pages.retain(|page, _| {
                let positions = page * PAGE_LENGTH..(page + 1) * PAGE_LENGTH;
                positions.end > store.tail(LaneId::of(positions.start))
                    || store.has_live_within(positions)
            });
            self.sweeps_at = self.pages.len() * 2 + 2;
        }

        let mut messages = batch.messages();
        for (page, slots) in pages_of(first..first + batch.count()) {
            let blank = || Box::new([0; PAGE_LENGTH as usize]);
            let slots = &mut self.pages.entry(page).or_insert_with(blank)[slots];
            for (slot, message) in slots.iter_mut().zip(&mut messages) {
                *slot = message.body.len() as u32;
            }
        }
    }

    pub fn of(&self, positions: Range<Position>) -> impl Iterator<Item = u64> {
        const UNMEASURED: &[u32] = &[0; PAGE_LENGTH as usize];

        pages_of(positions)
            .flat_map(|(page, slots)| {
                &self.pages.get(&page).map_or(UNMEASURED, |it| &it[..])[slots]
            })
            .map(|size| u64::from(*size))
    }
}

/// Each page that some positions lie in, with their slots in it.
fn pages_of(Range { start, end }: Range<Position>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (start / PAGE_LENGTH..end.div_ceil(PAGE_LENGTH)).map(move |page| {
        let slot =
            |position: Position| position.saturating_sub(page * PAGE_LENGTH).min(PAGE_LENGTH);
        (page, slot(start) as usize..slot(end) as usize)
    })
}
