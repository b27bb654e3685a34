//! Finds the messages whose deadlines have come, wherever they stand in a queue.
//!
//! A stretch is read when its earliest deadline is due. The next deadlines in it are then scheduled,
//! as many as a fixed allowance lets, and it is read again when those have run out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::deadlines::Stretch;
use super::state::Runs;
use crate::storage::{MessageStore, Position};

/// The runs that a queue's stretches may schedule together, at 24 bytes each.
const SCHEDULED_MAX: usize = 256 << 10;
const SCHEDULED_PER_STRETCH_MIN: usize = 64;

const READ_SIZE: usize = 1 << 20;

const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub struct Expiry {
    /// By first position.
    stretches: BTreeMap<Position, Watched>,
    /// The stretches, by when each next needs a look.
    order: BTreeSet<(u64, Position)>,
}

struct Watched {
    end: Position,
    /// The positions before this one have been read.
    read_end: Position,
    /// The earliest deadlines among those, the latest first.
    schedule: Vec<(u64, Range<Position>)>,
    /// The earliest that the schedule had no room for.
    unscheduled_ms: u64,
    unread_ms: u64,
}

impl Watched {
    fn due_ms(&self) -> u64 {
        let scheduled = self.schedule.last().map_or(NEVER, |(at, _)| *at);
        scheduled.min(self.unscheduled_ms).min(self.unread_ms)
    }

    /// False if it has to wait for bodies.
    fn read(&mut self, store: &mut MessageStore, now_ms: u64, due: &mut Runs) -> bool {
        loop {
            let Some(live) = store.live_within(self.read_end..self.end).next() else {
                (self.read_end, self.unread_ms) = (self.end, NEVER);
                return true;
            };
            let Some(batch) = store.read_aside(live.clone(), READ_SIZE) else {
                return false;
            };

            for (position, message) in live.clone().zip(batch.messages()) {
                match (
                    message.expires_at_ms,
                    due.last_mut(),
                    self.schedule.last_mut(),
                ) {
                    (None, ..) => {}
                    (Some(at), Some(last), _) if at <= now_ms && last.end == position => {
                        last.end += 1
                    }
                    (Some(at), ..) if at <= now_ms => due.push(position..position + 1),
                    (Some(at), _, Some(last)) if last.0 == at && last.1.end == position => {
                        last.1.end += 1
                    }
                    (Some(at), ..) => self.schedule.push((at, position..position + 1)),
                }
            }
            self.read_end = live.start + batch.count();
        }
    }

    fn trim_schedule(&mut self, length_max: usize) {
        let latest_first = |(at, run): &(u64, Range<Position>)| std::cmp::Reverse((*at, run.start));
        self.schedule.sort_by_key(latest_first);

        let excess = self.schedule.len().saturating_sub(length_max);
        if let Some((at, _)) = self.schedule.drain(..excess).next_back() {
            self.unscheduled_ms = self.unscheduled_ms.min(at);
        }
        self.schedule.shrink_to(length_max);
    }
}

impl Expiry {
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// No deadline is earlier.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.order.first().map(|(due_ms, _)| *due_ms)
    }

    /// Adds the latest messages of the stretch that begins at `start`.
    pub fn watch(&mut self, start: Position, new: &Stretch, store: &MessageStore) {
        if !self.stretches.contains_key(&start) && self.stretches.len().is_power_of_two() {
            self.drop_emptied(store);
        }

        let stretch = self.stretches.entry(start).or_insert(Watched {
            end: new.positions.end,
            read_end: new.positions.start,
            schedule: Vec::new(),
            unscheduled_ms: NEVER,
            unread_ms: NEVER,
        });
        let before_ms = stretch.due_ms();
        stretch.end = new.positions.end;
        stretch.unread_ms = stretch.unread_ms.min(new.earliest_ms.min(NEVER - 1));

        if stretch.due_ms() != before_ms {
            self.order.remove(&(before_ms, start));
            self.order.insert((stretch.due_ms(), start));
        }
    }

    fn drop_emptied(&mut self, store: &MessageStore) {
        self.stretches.retain(|&start, stretch| {
            let is_needed = store.has_live_within(start..stretch.end);
            if !is_needed {
                self.order.remove(&(stretch.due_ms(), start));
            }
            is_needed
        });
    }

    /// Adds the positions that are due to `due`, though some may have left the queue. It stops
    /// early if it has to wait for bodies.
    pub fn take_due(&mut self, store: &mut MessageStore, now_ms: u64, due: &mut Runs) {
        let length_max =
            (SCHEDULED_MAX / self.stretches.len().max(1)).max(SCHEDULED_PER_STRETCH_MIN);

        while let Some(&(due_ms, start)) = self.order.first().filter(|first| first.0 <= now_ms)
            && let Some(stretch) = self.stretches.get_mut(&start)
        {
            self.order.remove(&(due_ms, start));
            while let Some((_, run)) = stretch.schedule.pop_if(|(at, _)| *at <= now_ms) {
                due.push(run);
            }

            if stretch.unscheduled_ms <= now_ms {
                stretch.schedule.clear();
                stretch.read_end = start;
                stretch.unread_ms = std::mem::replace(&mut stretch.unscheduled_ms, NEVER);
            }

            let mut is_read = true;
            if stretch.unread_ms <= now_ms {
                is_read = stretch.read(store, now_ms, due);
                stretch.trim_schedule(length_max);
            }

            match stretch.due_ms() {
                NEVER => drop(self.stretches.remove(&start)),
                due_ms => drop(self.order.insert((due_ms, start))),
            }
            if !is_read {
                return;
            }
        }
    }
}
