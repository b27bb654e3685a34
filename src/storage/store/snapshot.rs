//! What a store puts in its log's snapshot: live ranges and the segments that hold them.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::chunks::select;
use super::segment::SegmentFile;
use super::{Extent, MessageStore, Segment};
use crate::message::Batch;
use crate::storage::{LogId, Position, Ranges, Snapshot, Storage};

/// A few young bodies ride in one checkpoint instead of going to a segment. They are usually
/// settled by the next, so a queue that keeps up never creates a file.
const CARRIED_SIZE_MAX: usize = 32 << 10;

#[derive(Default, Serialize, Deserialize)]
pub struct StoreSnapshot {
    tail: Position,
    live: Ranges,
    segments: Vec<NamedSegment>,
    carried: Vec<(Position, Bytes)>,
}

#[derive(Serialize, Deserialize)]
struct NamedSegment {
    number: u64,
    first: Position,
    end: Position,
    size: u64,
    stored: u64,
}

impl MessageStore {
    /// Describes the persistent messages as they are now. `encode` makes the log's whole state.
    pub fn snapshot(&mut self, encode: impl FnOnce(StoreSnapshot) -> Vec<u8>) -> Snapshot {
        let mut live = self.live.clone();
        self.transient.iter().for_each(|range| live.remove(range));

        let unwritten = self.fresh.from(self.paging.planned_end());
        let mut carried: Vec<_> = unwritten
            .flat_map(|(first, batch)| select(first, batch, &live))
            .collect();

        let size: usize = carried.iter().map(|(_, batch)| batch.size()).sum();
        let is_old = carried
            .first()
            .is_some_and(|run| run.0 < self.snapshot_tail);
        if let Some((first, batch)) = carried.last()
            && (is_old || size > CARRIED_SIZE_MAX)
        {
            self.plan_writes(first + batch.count(), usize::MAX);
            carried.clear();
        }
        self.snapshot_tail = self.tail;

        let mut segments = Vec::new();
        for (&first, segment) in &mut self.segments {
            let Extent { end, size } = segment.planned;
            segment.is_named |= live.within(first..end).next().is_some();
            segments.extend(segment.is_named.then(|| NamedSegment {
                number: segment.file.number(),
                first,
                end,
                size,
                stored: segment.stored,
            }));
        }

        let copy = |(first, batch): &(_, Batch)| (*first, batch.bytes().clone());
        Snapshot {
            segments: segments
                .iter()
                .map(|named| (named.number, named.size))
                .collect(),
            written: self.paging.barrier(),
            is_provisional: !carried.is_empty(),
            state: encode(StoreSnapshot {
                tail: self.tail,
                live,
                segments,
                carried: carried.iter().map(copy).collect(),
            })
            .into(),
        }
    }

    pub fn restore(storage: &Storage, log: LogId, snapshot: StoreSnapshot) -> io::Result<Self> {
        let mut store = Self::new(storage, log);
        store.tail = snapshot.tail;
        store.snapshot_tail = snapshot.tail;
        store.live = snapshot.live;

        let mut planned_end = 0;
        for NamedSegment {
            number,
            first,
            end,
            size,
            stored,
        } in snapshot.segments
        {
            let segment = Segment {
                file: SegmentFile::new(storage, log, number),
                planned: Extent { end, size },
                written: Extent { end, size },
                stored,
                live: store.live.count_within(first..end),
                is_named: true,
                is_sealed: true,
            };

            planned_end = end;
            if segment.live > 0 {
                store.segments.insert(first, segment);
            }
        }
        store.paging.resume_at(planned_end);

        for (first, bytes) in snapshot.carried {
            let batch = Batch::parse(bytes).map_err(io::Error::other)?;
            let count = batch.count();
            store.fresh.insert((first, batch), count);
        }
        Ok(store)
    }
}
