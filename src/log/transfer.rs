//! Copies bodies to a replica that is catching up, in order of position within each lane.
//!
//! Positions are the same on every replica, so it needs only those after its own last. A message
//! that is removed meanwhile is left out: that removal is committed, and will reach it too.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_cluster::Frame;
use warren_cluster::group::Progress;

use crate::message::Batch;
use crate::storage::{self, Cursors, LaneId, MessageStore, Position};

const PIECE_SIZE: usize = 2 << 20;

/// What a piece holds of one lane.
#[derive(Serialize, Deserialize)]
struct Part {
    /// Any position in here that is in no body has been removed.
    covered: Range<Position>,
    firsts: Vec<Position>,
}

pub struct Piece {
    pub frame: Frame,
    /// Whether it reaches the end of every lane.
    pub is_last: bool,
}

pub fn progress(store: &MessageStore) -> impl Iterator<Item = (u8, u64)> {
    store.tails().map(|tail| (LaneId::of(tail).0, tail))
}

/// The next piece, or `None` while its bodies are being fetched.
pub fn read(store: &mut MessageStore, from: &Progress) -> Option<Piece> {
    let from: Cursors = from.iter().map(|(_, tail)| *tail).collect();
    let (mut parts, mut bodies) = (Vec::new(), Vec::<Bytes>::new());
    let (mut size, mut is_last) = (0, true);

    for tail in store.tails().collect::<Vec<_>>() {
        let start = from.get(LaneId::of(tail));
        let mut part = Part {
            covered: start..start,
            firsts: Vec::new(),
        };

        while is_last {
            let Some(positions) = store.live_within(part.covered.end..tail).next() else {
                part.covered.end = part.covered.end.max(tail);
                break;
            };
            let found = (size < PIECE_SIZE)
                .then(|| store.read_aside(positions.clone(), PIECE_SIZE - size))
                .flatten();
            let Some(batch) = found else {
                bodies.first()?;
                is_last = false;
                break;
            };

            part.covered.end = positions.start + batch.count();
            part.firsts.push(positions.start);
            size += batch.size();
            bodies.push(batch.bytes().clone());
        }
        parts.push(part);
    }

    let envelope = storage::encode(&parts).into();
    let frame = Frame { envelope, bodies };
    Some(Piece { frame, is_last })
}

pub fn fill(store: &mut MessageStore, frame: Frame) -> io::Result<()> {
    let mut bodies = frame.bodies.into_iter();

    for Part { covered, firsts } in storage::decode::<Vec<Part>>(&frame.envelope)? {
        let runs: Vec<_> = firsts.into_iter().zip(bodies.by_ref()).collect();

        if covered.start <= store.tail(LaneId::of(covered.start)) {
            for (first, body) in runs {
                store.append_at(first, Batch::parse(body).map_err(io::Error::other)?, true);
            }
            store.skip_to(&Cursors::from_iter([covered.end]));
        }
    }
    Ok(())
}
