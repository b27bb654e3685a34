//! Copies bodies to a replica that is catching up, in order of position.
//!
//! Positions are the same on every replica, so it needs only those after its own last. A message
//! that is removed meanwhile is left out: that removal is committed, and will reach it too.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use warren_cluster::Frame;

use crate::message::Batch;
use crate::storage::{self, MessageStore, Position};

const PIECE_SIZE: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Piece {
    /// Any position in here that is in no body has been removed.
    covered: Range<Position>,
    firsts: Vec<Position>,
}

/// The next piece and its end, or `None` while its bodies are being fetched.
pub fn read(store: &mut MessageStore, from: Position) -> Option<(Frame, Position)> {
    let (mut firsts, mut bodies) = (Vec::new(), Vec::new());
    let (mut end, mut size) = (from, 0);

    while size < PIECE_SIZE {
        let Some(positions) = store.live().within(end..store.tail()).next() else {
            end = end.max(store.tail());
            break;
        };
        let Some(batch) = store.read_aside(positions.clone(), PIECE_SIZE - size) else {
            bodies.first()?;
            break;
        };

        end = positions.start + batch.count();
        size += batch.size();
        firsts.push(positions.start);
        bodies.push(batch.bytes().clone());
    }

    let envelope = storage::encode(&Piece {
        covered: from..end,
        firsts,
    })
    .into();
    Some((Frame { envelope, bodies }, end))
}

pub fn fill(store: &mut MessageStore, frame: Frame) -> io::Result<()> {
    let Piece { covered, firsts } = storage::decode(&frame.envelope)?;

    if covered.start <= store.tail() {
        for (first, body) in firsts.into_iter().zip(frame.bodies) {
            store.append_at(first, Batch::parse(body).map_err(io::Error::other)?, true);
        }
        store.skip_to(covered.end);
    }
    Ok(())
}
