//! What a lane puts in its log's snapshot: live ranges and the segments that hold them.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::chunks::select;
use super::lane::{Extent, Lane, Segment};
use super::segment::SegmentFile;
use crate::message::Batch;
use crate::storage::{LaneId, LogId, Position, Ranges, Snapshot, Storage};

/// A few young bodies ride in one checkpoint instead of going to a segment. They are usually
/// settled by the next, so a queue that keeps up never creates a file.
const CARRIED_SIZE_MAX: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct LaneSnapshot {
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

impl Lane {
    /// Describes the persistent messages as they are now, and adds what that needs to `whole`.
    pub fn snapshot(&mut self, whole: &mut Snapshot) -> LaneSnapshot {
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

        let named = segments.iter().map(|named| (named.number, named.size));
        whole.segments.extend(named);
        whole.written.extend(self.paging.barrier());
        whole.is_provisional |= !carried.is_empty();

        let copy = |(first, batch): &(_, Batch)| (*first, batch.bytes().clone());
        LaneSnapshot {
            tail: self.tail,
            live,
            segments,
            carried: carried.iter().map(copy).collect(),
        }
    }

    pub fn restore(storage: &Storage, log: LogId, snapshot: LaneSnapshot) -> io::Result<Self> {
        let mut lane = Self::new(storage, log, LaneId::of(snapshot.tail));
        lane.tail = snapshot.tail;
        lane.snapshot_tail = snapshot.tail;
        lane.live = snapshot.live;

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
                live: lane.live.count_within(first..end),
                is_named: true,
                is_sealed: true,
            };

            planned_end = end;
            if segment.live > 0 {
                lane.segments.insert(first, segment);
            }
        }
        lane.paging.resume_at(planned_end);

        for (first, bytes) in snapshot.carried {
            let batch = Batch::parse(bytes).map_err(io::Error::other)?;
            let count = batch.count();
            lane.fresh.insert((first, batch), count);
        }
        Ok(lane)
    }
}
