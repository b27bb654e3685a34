//! The live messages of one queue, by position, wherever their bodies are.
//!
//! Any live position can be read without being consumed, and removed, whether it is in memory or
//! paged out. Bodies go to segments in order, so a backlog costs one entry per segment.

mod chunks;
mod paging;
mod segment;
mod snapshot;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use self::chunks::Chunks;
use self::paging::Paging;
use self::segment::SegmentFile;
pub use self::snapshot::StoreSnapshot;
use super::{LogId, Position, Ranges, Share, Storage};
use crate::message::Batch;

/// Past this many separate runs of transient messages, more are kept as if persistent, so that
/// alternating the two kinds can't grow memory with the backlog.
const TRANSIENT_PIECES_MAX: usize = 4096;

pub struct MessageStore {
    storage: Storage,
    log: LogId,
    live: Ranges,
    /// The live messages that need not outlast the process.
    transient: Ranges,
    tail: Position,
    /// Bodies that no segment holds yet.
    fresh: Chunks,
    /// Bodies read back from segments.
    cached: Chunks,
    /// By first position.
    segments: BTreeMap<Position, Segment>,
    /// The position after the last one read.
    cursor: Position,
    /// Bodies before this were in the last snapshot already.
    snapshot_tail: Position,
    paging: Paging,
    share: Share,
}

struct Segment {
    file: Arc<SegmentFile>,
    /// Counts writes that are planned but not done.
    planned: Extent,
    written: Extent,
    stored: u64,
    live: u64,
    /// A snapshot has named it, so only a checkpoint may remove the file.
    is_named: bool,
    is_sealed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Extent {
    end: Position,
    size: u64,
}

impl MessageStore {
    pub fn new(storage: &Storage, log: LogId) -> Self {
        Self {
            storage: storage.clone(),
            log,
            live: Ranges::default(),
            transient: Ranges::default(),
            tail: 0,
            fresh: Chunks::default(),
            cached: Chunks::default(),
            segments: BTreeMap::new(),
            cursor: 0,
            snapshot_tail: 0,
            paging: Paging::default(),
            share: Share::new(storage.budget()),
        }
    }

    pub fn live(&self) -> &Ranges {
        &self.live
    }

    /// The position that the next message gets.
    pub fn tail(&self) -> Position {
        self.tail
    }

    pub fn has_persistent(&self) -> bool {
        self.live.count() > self.transient.count()
    }

    pub fn has_room_for_transient(&self) -> bool {
        self.transient.pieces() < TRANSIENT_PIECES_MAX
    }

    /// Leaves the positions before `position` unused, if they are still to come.
    pub fn skip_to(&mut self, position: Position) {
        self.tail = self.tail.max(position);
    }

    /// Adds messages from a position on, but for those whose positions are already past.
    pub fn append_at(&mut self, first: Position, mut batch: Batch, is_persistent: bool) {
        if first < self.tail {
            batch.split_to(self.tail - first, usize::MAX);
        }
        self.skip_to(first);

        let count = batch.count();
        if count == 0 {
            return;
        }

        let positions = self.tail..self.tail + count;
        self.tail = positions.end;
        self.fresh.insert((positions.start, batch), count);
        if !is_persistent {
            self.transient.insert(positions.clone());
        }
        self.live.insert(positions);
    }

    /// Live messages from the start of `positions`, which must all be live, or `None` while they
    /// are being fetched. The last may overshoot `size_max`.
    pub fn read(&mut self, positions: Range<Position>, size_max: usize) -> Option<Batch> {
        let found = self.find(positions.clone(), size_max);

        self.cursor = positions.start + found.as_ref().map_or(0, Batch::count);
        self.paging.note_read(found.is_some());
        found
    }

    /// As `read`, for a second reader, which leaves the first one's reading ahead alone.
    pub fn read_aside(&mut self, positions: Range<Position>, size_max: usize) -> Option<Batch> {
        let found = self.find(positions.clone(), size_max);
        if found.is_none() {
            self.paging.note_miss_aside(positions.start);
        }
        found
    }

    fn find(&mut self, positions: Range<Position>, size_max: usize) -> Option<Batch> {
        let found = self.fresh.read(positions.clone(), size_max);
        found.or_else(|| self.cached.read(positions, size_max))
    }

    /// Drops every message, and starts again from the first position.
    pub fn clear(&mut self) {
        self.remove(0..self.tail);
        (self.tail, self.cursor, self.snapshot_tail) = (0, 0, 0);
        self.paging.start_over();
    }

    pub fn remove(&mut self, positions: Range<Position>) {
        let mut emptied = Vec::new();

        self.live.take(positions, |part| {
            self.transient.remove(part.clone());
            self.fresh.release(part.clone());
            self.cached.release(part.clone());

            let overlapping = self.segments.range_mut(..part.end).rev();
            for (&first, segment) in overlapping.take_while(|(_, s)| s.planned.end > part.start) {
                segment.live -= segment.planned.end.min(part.end) - first.max(part.start);
                emptied.extend((segment.live == 0).then_some(first));
                self.paging.note_removal();
            }
        });

        for first in emptied {
            if let Some(segment) = self.segments.remove(&first) {
                self.paging.discard(segment);
            }
        }
    }

    /// The segment that holds a position, and its first position.
    fn segment_of(&self, position: Position) -> Option<(Position, &Segment)> {
        let (&first, segment) = self.segments.range(..=position).next_back()?;
        (position < segment.planned.end).then_some((first, segment))
    }
}
