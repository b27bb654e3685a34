//! Version vectors: how many of each run's durable writes a node has taken in.
//!
//! They count by run, not by node. So a write can go to peers before it is on disk: if a crash
//! loses it, its number is never used again, and the node gets it back from those peers.

use std::collections::BTreeMap;

use ring::digest;
use serde::{Deserialize, Serialize};

use crate::id::RunId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vector(BTreeMap<RunId, u64>);

impl Vector {
    pub fn get(&self, run: RunId) -> u64 {
        self.0.get(&run).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, run: RunId, sequence: u64) {
        let known = self.0.entry(run).or_default();
        *known = sequence.max(*known);
    }

    pub fn covers(&self, other: &Vector) -> bool {
        other.0.iter().all(|(run, count)| self.get(*run) >= *count)
    }

    /// Adds what `other` has.
    pub fn join(&mut self, other: &Vector) {
        for (run, sequence) in &other.0 {
            self.raise(*run, *sequence);
        }
    }

    /// Keeps only what `other` has too.
    pub fn meet(&mut self, other: &Vector) {
        for (run, sequence) in &mut self.0 {
            *sequence = other.get(*run).min(*sequence);
        }
    }

    pub fn digest(&self) -> Digest {
        let mut writes = 0u64;
        let mut hash = digest::Context::new(&digest::SHA256);
        for (run, sequence) in &self.0 {
            writes = writes.saturating_add(*sequence);
            hash.update(&run.0.to_le_bytes());
            hash.update(&sequence.to_le_bytes());
        }

        let hash = hash.finish();
        let hash = hash.as_ref().first_chunk().copied().unwrap_or_default();
        Digest {
            writes,
            hash: u64::from_le_bytes(hash),
        }
    }
}

/// A vector, shrunk to a fixed size for gossip.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest {
    writes: u64,
    hash: u64,
}

impl Digest {
    /// Whether `other` surely has a write that this lacks. Of two that differ, one always does.
    pub fn lags(self, other: Digest) -> bool {
        self != other && self.writes <= other.writes
    }

    /// At least so many of `other`'s writes are missing here.
    pub fn shortfall(self, other: Digest) -> u64 {
        other.writes.saturating_sub(self.writes)
    }

    pub fn to_fact(self) -> String {
        format!("{} {}", self.writes, self.hash)
    }

    pub fn from_fact(fact: &str) -> Option<Digest> {
        let mut numbers = fact.split(' ').map(|number| number.parse().ok());
        Some(Digest {
            writes: numbers.next()??,
            hash: numbers.next()??,
        })
    }
}
