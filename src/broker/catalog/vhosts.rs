//! The vhosts, by id and by name.
//!
//! A vhost's id follows from its name and from the last deletion of that name. So both sides of a
//! partition create the same vhost, and one that is created again inherits nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::{VhostId, VhostRecord};
use crate::storage::encode;

#[derive(Default)]
pub struct Vhosts {
    records: BTreeMap<VhostId, VhostRecord>,
    names: BTreeMap<Arc<str>, BTreeSet<VhostId>>,
    /// A random number for each name, written with each deletion.
    pub(super) deletions: BTreeMap<String, u64>,
    pub(super) buried: BTreeSet<VhostId>,
}

impl Vhosts {
    pub fn get(&self, id: VhostId) -> Option<&VhostRecord> {
        self.records.get(&id)
    }

    /// There is one, unless a partition saw the name both deleted and created.
    pub fn named(&self, name: &str) -> impl Iterator<Item = VhostId> + use<'_> {
        self.names.get(name).into_iter().flatten().copied()
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (VhostId, &VhostRecord)> {
        let ids = self.names.values().filter_map(BTreeSet::first);
        ids.filter_map(|id| Some((*id, self.get(*id)?)))
    }

    pub fn next_id(&self, name: &str) -> VhostId {
        let origin = encode(&(name, self.deletions.get(name)));
        let digest = ring::digest::digest(&ring::digest::SHA256, &origin);

        let start = digest.as_ref().iter().take(8);
        VhostId(start.fold(0, |id, &byte| id << 8 | u64::from(byte)) | 1 << 63)
    }

    pub(super) fn insert(&mut self, id: VhostId, record: VhostRecord) {
        self.names
            .entry(record.name.clone())
            .or_default()
            .insert(id);
        self.records.insert(id, record);
    }

    pub(super) fn remove(&mut self, id: VhostId) {
        if let Some(record) = self.records.remove(&id)
            && let Some(ids) = self.names.get_mut(&record.name)
        {
            ids.remove(&id);
            if ids.is_empty() {
                self.names.remove(&record.name);
            }
        }
    }
}
