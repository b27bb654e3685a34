//! Durable entries. Nodes that have merged the same writes hold the same entries, in whatever
//! order the writes came and however their clocks differ.
//!
//! For each write that `seen` covers, the map holds its entries or ones that beat them, unless
//! those were tombstones and have been collected.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Vector;
use crate::EntryState;
use crate::id::RunId;

/// Keeps the cluster's own keys apart from the application's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Space {
    Application,
    Roster,
}

pub(crate) type Edit = (Space, Bytes, EntryState);

/// When a write is made.
#[derive(Clone, Copy)]
pub(crate) enum Time {
    /// Before every other write.
    Founding,
    /// The wall clock, in microseconds. A write is still later than all that its node has seen.
    Wall(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    space: Space,
    key: Bytes,
    state: EntryState,
    time: u64,
    run: RunId,
    sequence: u64,
    /// The key was written at founding, so its tombstone is never collected.
    founding: bool,
}

impl Entry {
    fn rank(&self) -> (bool, u64, RunId) {
        (self.state == EntryState::Buried, self.time, self.run)
    }

    fn is_in(&self, vector: &Vector) -> bool {
        self.sequence <= vector.get(self.run)
    }

    fn is_present(&self) -> bool {
        matches!(self.state, EntryState::Present(_))
    }
}

/// Brings a map that has seen some vector up to `seen`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Delta {
    entries: Vec<Entry>,
    seen: Vector,
    clock: u64,
    /// If set, `entries` is the whole map, and these writes' tombstones are no longer in it.
    collected: Option<Vector>,
}

impl Delta {
    /// Makes the delta safe for a map that has missed the one before it.
    pub fn claim_nothing_seen(&mut self) {
        self.seen = Vector::default();
    }
}

/// What a merge changed.
#[derive(Default)]
pub(crate) struct Touched {
    pub keys: Vec<Bytes>,
    pub roster: bool,
}

impl Touched {
    fn add(&mut self, entry: &Entry) {
        match entry.space {
            Space::Application => self.keys.push(entry.key.clone()),
            Space::Roster => self.roster = true,
        }
    }
}

#[derive(Default)]
pub(crate) struct Durable {
    spaces: [BTreeMap<Bytes, Entry>; 2],
    seen: Vector,
    collected: Vector,
    /// A hybrid logical clock: the latest time of any write seen.
    clock: u64,
}

impl Durable {
    pub fn get(&self, space: Space, key: &[u8]) -> Option<&EntryState> {
        Some(&self.spaces[space as usize].get(key)?.state)
    }

    pub fn iter(&self, space: Space) -> impl Iterator<Item = (&Bytes, &EntryState)> {
        let entries = self.spaces[space as usize].values();
        entries.map(|entry| (&entry.key, &entry.state))
    }

    pub fn seen(&self) -> &Vector {
        &self.seen
    }

    /// The next write of `run`. It takes effect when it is merged, here as elsewhere.
    pub fn author(&self, run: RunId, time: Time, edits: Vec<Edit>) -> Delta {
        let sequence = self.seen.get(run) + 1;
        let mut delta = Delta::default();
        delta.seen.raise(run, sequence);

        for (space, key, state) in edits {
            let current = self.spaces[space as usize].get(&key);
            if current.is_some_and(|entry| entry.state == EntryState::Buried) {
                continue;
            }

            if let Time::Wall(now) = time {
                delta.clock = now.max(delta.clock.max(self.clock).saturating_add(1));
            }
            delta.entries.push(Entry {
                founding: delta.clock == 0 || current.is_some_and(|entry| entry.founding),
                space,
                key,
                state,
                time: delta.clock,
                run,
                sequence,
            });
        }

        delta
    }

    /// What a map that has seen `theirs` lacks.
    pub fn delta_since(&self, theirs: &Vector) -> Delta {
        if theirs.covers(&self.collected) {
            self.delta_of(|entry| !entry.is_in(theirs))
        } else {
            // It has missed removals that only a key's absence still tells of.
            self.whole()
        }
    }

    pub fn whole(&self) -> Delta {
        Delta {
            collected: Some(self.collected.clone()),
            ..self.delta_of(|_| true)
        }
    }

    fn delta_of(&self, wanted: impl Fn(&Entry) -> bool) -> Delta {
        let entries = self.spaces.iter().flat_map(BTreeMap::values);

        Delta {
            entries: entries.filter(|entry| wanted(entry)).cloned().collect(),
            seen: self.seen.clone(),
            clock: self.clock,
            collected: None,
        }
    }

    /// Whether merging the delta could change anything.
    pub fn is_news(&self, delta: &Delta) -> bool {
        !self.seen.covers(&delta.seen) || delta.entries.iter().any(|new| !new.is_in(&self.seen))
    }

    pub fn merge(&mut self, delta: Delta) -> Touched {
        let mut touched = Touched::default();
        if let Some(collected) = &delta.collected {
            self.drop_absent(&delta, &mut touched);
            self.collected.join(collected);
        }

        for new in delta.entries {
            let entries = &mut self.spaces[new.space as usize];
            let wins = entries
                .get(&new.key)
                .is_none_or(|old| new.rank() > old.rank());

            // A write seen before may have lost to a tombstone that is now collected.
            if wins && !new.is_in(&self.seen) {
                touched.add(&new);
                entries.insert(new.key.clone(), new);
            }
        }

        self.seen.join(&delta.seen);
        self.clock = self.clock.max(delta.clock);
        touched
    }

    /// Drops the entries that the sender of a whole map has seen but no longer holds.
    fn drop_absent(&mut self, whole: &Delta, touched: &mut Touched) {
        let held: BTreeSet<_> = whole.entries.iter().map(|e| (e.space, &e.key)).collect();

        self.spaces[Space::Application as usize].retain(|key, entry| {
            let gone = entry.is_in(&whole.seen) && !held.contains(&(entry.space, key));
            if gone && entry.is_present() {
                touched.add(entry);
            }
            !gone
        });
    }

    /// Drops the tombstones that `stable` covers. The roster's stay: they refuse forgotten nodes.
    pub fn collect(&mut self, stable: &Vector) {
        self.spaces[Space::Application as usize].retain(|_, entry| {
            let stays = entry.is_present() || entry.founding || !entry.is_in(stable);
            if !stays {
                self.collected.raise(entry.run, entry.sequence);
            }
            stays
        });
    }
}
