//! Entries that live in memory and belong to one boot of one node.
//!
//! The owner sends all of them when a link starts, and each edit after that. So they need neither
//! versions nor tombstones.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::NodeId;

/// A key with its new value, or with `None` to remove it.
pub(crate) type TransientEdit = (Bytes, Option<Bytes>);

#[derive(Default)]
pub(crate) struct Transients(BTreeMap<NodeId, BTreeMap<Bytes, Bytes>>);

impl Transients {
    /// If several nodes have put the key, the one with the lowest id counts.
    pub fn get(&self, key: &[u8]) -> Option<&Bytes> {
        self.0.values().find_map(|entries| entries.get(key))
    }

    pub fn owned_by(&self, owner: NodeId) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        self.0.get(&owner).into_iter().flatten()
    }

    /// Adds the keys that change to `changed`.
    pub fn edit(&mut self, owner: NodeId, edits: Vec<TransientEdit>, changed: &mut Vec<Bytes>) {
        let entries = self.0.entry(owner).or_default();

        for (key, value) in edits {
            let before = match &value {
                Some(value) => entries.insert(key.clone(), value.clone()),
                None => entries.remove(&key),
            };
            if before != value {
                changed.push(key);
            }
        }
    }

    /// Edits that would leave `owner` with nothing but what `edits` puts.
    pub fn replacement(&self, owner: NodeId, edits: Vec<TransientEdit>) -> Vec<TransientEdit> {
        let removals = self.owned_by(owner).map(|(key, _)| (key.clone(), None));
        let by_key: BTreeMap<_, _> = removals.chain(edits).collect();
        by_key.into_iter().collect()
    }
}
