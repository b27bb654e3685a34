//! The deliveries that a channel holds, by tag. A batch is one entry, however it is settled.

use std::collections::BTreeMap;
use std::ops::Range;

use tokio::time::Instant;

use crate::queue::{ConsumerId, Incarnation, QueueId};
use crate::storage::Position;

/// Consecutive tags for consecutive positions in one queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub queue: QueueId,
    pub incarnation: Incarnation,
    /// `None` for a message that was fetched.
    pub consumer: Option<ConsumerId>,
    pub positions: Range<Position>,
    /// When they are taken back.
    pub deadline: Option<Instant>,
}

impl Held {
    pub fn count(&self) -> u64 {
        self.positions.end - self.positions.start
    }
}

#[derive(Default)]
pub struct Unsettled {
    /// By the tag after the last.
    runs: BTreeMap<u64, Held>,
    count: u64,
}

impl Unsettled {
    pub fn insert(&mut self, first_tag: u64, held: Held) {
        self.count += held.count();
        self.runs.insert(first_tag + held.count(), held);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Held> {
        self.runs.values()
    }

    /// If the tag is held, the end of the run of held tags that it is in.
    pub fn run_end(&self, tag: u64) -> Option<u64> {
        let (&end, held) = self.runs.range(tag.checked_add(1)?..).next()?;
        (tag >= end - held.count()).then_some(end)
    }

    /// Removes the runs that match, and returns each with the tag after its last.
    pub fn extract(&mut self, matches: impl Fn(&Held) -> bool) -> Vec<(u64, Held)> {
        let runs = self.runs.extract_if(.., |_, held| matches(held));
        runs.inspect(|(_, held)| self.count -= held.count())
            .collect()
    }

    /// Removes the first run of held tags within `tags`, and returns it with its first tag.
    pub fn take(&mut self, tags: Range<u64>) -> Option<(u64, Held)> {
        let (&end, run) = self.runs.range_mut(tags.start + 1..).next()?;
        let start = end - run.count();
        if start >= tags.end {
            return None;
        }

        let whole = run.clone();
        let position = |tag: u64| whole.positions.start + (tag.clamp(start, end) - start);
        if tags.end < end {
            run.positions.start = position(tags.end);
        } else {
            self.runs.remove(&end);
        }
        if start < tags.start {
            let positions = whole.positions.start..position(tags.start);
            self.runs.insert(tags.start, Held { positions, ..whole });
        }

        let positions = position(tags.start)..position(tags.end);
        self.count -= positions.end - positions.start;
        Some((start.max(tags.start), Held { positions, ..whole }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_from_the_middle_leaves_both_sides() {
        let mut unsettled = Unsettled::default();
        let held = Held {
            queue: QueueId(1),
            incarnation: Incarnation(0),
            consumer: None,
            positions: 100..105,
            deadline: None,
        };
        unsettled.insert(1, held);

        assert_eq!(unsettled.take(3..4).unwrap().1.positions, 102..103);
        assert_eq!(unsettled.take(3..4), None);
        assert_eq!(
            [0, 2, 3, 4, 6].map(|tag| unsettled.run_end(tag)),
            [None, Some(3), None, Some(6), None]
        );
        assert_eq!(unsettled.take(0..5).unwrap().1.positions, 100..102);
        assert_eq!(unsettled.take(0..5).unwrap().1.positions, 103..104);
        assert_eq!(unsettled.take(0..u64::MAX).unwrap().1.positions, 104..105);
    }
}
