//! A coarse, durable index of expiry: for each stretch of a queue, its earliest deadline.
//!
//! Each message carries its own deadline. This says where, and when, it is worth looking for them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::storage::{MessageStore, Position};

/// A stretch is read in one go, so these bound what finding one deadline costs.
const STRETCH_SIZE_MAX: usize = 4 << 20;
const STRETCH_LENGTH_MAX: u64 = 65_536;

/// Consecutive messages, of which some expire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub positions: Range<Position>,
    pub size: usize,
    pub earliest_ms: u64,
}

/// By first position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deadlines(BTreeMap<Position, Stretch>);

impl Deadlines {
    pub fn iter(&self) -> impl Iterator<Item = &Stretch> {
        self.0.values()
    }

    /// The first position of the stretch that holds this one.
    pub fn start_of(&self, position: Position) -> Option<Position> {
        let (&start, stretch) = self.0.range(..=position).next_back()?;
        stretch.positions.contains(&position).then_some(start)
    }

    /// Adds the latest messages of a lane.
    pub fn add(&mut self, new: &Stretch, store: &MessageStore) {
        let last = self.0.range_mut(..new.positions.start).next_back();
        let open = last.filter(|(start, last)| {
            last.size < STRETCH_SIZE_MAX && new.positions.end - **start <= STRETCH_LENGTH_MAX
        });

        if let Some((_, last)) = open {
            last.positions.end = new.positions.end;
            last.size += new.size;
            last.earliest_ms = last.earliest_ms.min(new.earliest_ms);
        } else {
            self.drop_emptied(store);
            self.0.insert(new.positions.start, new.clone());
        }
    }

    pub fn drop_emptied(&mut self, store: &MessageStore) {
        self.0
            .retain(|_, stretch| store.has_live_within(stretch.positions.clone()));
    }
}
