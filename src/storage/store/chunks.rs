//! Batches in memory, found by position. Each goes as soon as its last message does.

use std::collections::BTreeMap;
use std::ops::Range;

use super::segment::Run;
use crate::message::Batch;
use crate::storage::{Position, Ranges};

/// What a chunk costs beside its bytes, so that many tiny ones are counted fairly.
const CHUNK_OVERHEAD: usize = 128;

#[derive(Default)]
pub struct Chunks {
    /// By the position after the last message.
    chunks: BTreeMap<Position, Chunk>,
    size: usize,
}

struct Chunk {
    batch: Batch,
    live: u64,
    /// What the last read left of the batch, so that reading on does not walk it again.
    unread: Batch,
}

impl Chunk {
    fn size(&self) -> usize {
        self.batch.size() + CHUNK_OVERHEAD
    }
}

impl Chunks {
    pub fn size(&self) -> usize {
        self.size
    }

    /// The end of the consecutive chunks that hold `position` and what follows it.
    pub fn covered_from(&self, mut position: Position, live: &Ranges) -> Position {
        for (&end, chunk) in self.chunks.range(position + 1..) {
            let start = end - chunk.batch.count();
            if start > position && live.within(position..start).next().is_some() {
                break;
            }
            position = end;
        }
        position
    }

    /// Adds a run, of which `live` messages are live.
    pub fn insert(&mut self, (first, batch): Run, live: u64) {
        let chunk = Chunk {
            batch,
            live,
            unread: Batch::default(),
        };

        self.size += chunk.size();
        if let Some(replaced) = self.chunks.insert(first + chunk.batch.count(), chunk) {
            self.size -= replaced.size();
        }
    }

    /// Messages from the start of `positions`, as far as one chunk and `size_max` go.
    pub fn read(&mut self, positions: Range<Position>, size_max: usize) -> Option<Batch> {
        let (&end, chunk) = self.chunks.range_mut(positions.start + 1..).next()?;
        let wanted = end - positions.start;
        if wanted > chunk.batch.count() {
            return None;
        }

        if wanted > chunk.unread.count() {
            chunk.unread = chunk.batch.clone();
        }
        if wanted < chunk.unread.count() {
            chunk
                .unread
                .split_to(chunk.unread.count() - wanted, usize::MAX);
        }
        Some(
            chunk
                .unread
                .split_to(positions.end - positions.start, size_max),
        )
    }

    /// Counts off positions that were live until now.
    pub fn release(&mut self, mut positions: Range<Position>) {
        while !positions.is_empty()
            && let Some((&end, chunk)) = self.chunks.range_mut(positions.start + 1..).next()
        {
            let start = positions.start.max(end - chunk.batch.count());
            chunk.live -= end.min(positions.end).saturating_sub(start);
            if chunk.live == 0 {
                self.size -= chunk.size();
                self.chunks.remove(&end);
            }
            positions.start = end;
        }
    }

    /// The chunks that start at or after `from`, which must not lie inside one.
    pub fn from(&self, from: Position) -> impl Iterator<Item = (Position, &Batch)> {
        let chunks = self.chunks.range(from + 1..);
        chunks.map(|(end, chunk)| (end - chunk.batch.count(), &chunk.batch))
    }

    pub fn drop_before(&mut self, position: Position) {
        while let Some(first) = self.chunks.first_entry()
            && *first.key() <= position
        {
            self.size -= first.remove().size();
        }
    }

    /// Drops the chunks furthest from `position` until the rest fit.
    pub fn shrink_around(&mut self, position: Position, size_max: usize) {
        while self.size > size_max {
            let is_behind = self
                .chunks
                .keys()
                .next()
                .is_some_and(|&end| end <= position);
            let furthest = if is_behind {
                self.chunks.pop_first()
            } else {
                self.chunks.pop_last()
            };
            self.size -= furthest.map_or(self.size, |(_, chunk)| chunk.size());
        }
    }
}

/// The parts of a run that are in `keep`.
pub fn select(first: Position, batch: &Batch, keep: &Ranges) -> impl Iterator<Item = Run> {
    let end = first + batch.count();
    let mut rest = batch.clone();

    keep.within(first..end).map(move |part| {
        rest.split_to(rest.count() - (end - part.start), usize::MAX);
        (part.start, rest.split_to(part.end - part.start, usize::MAX))
    })
}
