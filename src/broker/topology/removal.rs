//! Works out all that goes with a vhost, a queue, an exchange or a binding, as one atomic write.

use std::collections::BTreeSet;

use bytes::Bytes;
use warren_cluster::{NodeId, Write};

use crate::broker::catalog::{
    BindingRecord, Catalog, Destination, ExchangeId, Holder, Key, PolicyKind, VhostId,
    standard_exchanges,
};
use crate::queue::QueueId;

pub struct Removal<'a> {
    catalog: &'a Catalog,
    here: NodeId,
    writes: Vec<Write>,
    bindings: BTreeSet<Bytes>,
    exchanges: BTreeSet<ExchangeId>,
    /// Exchanges that have lost a binding, and go if they delete themselves and it was the last.
    bereft: BTreeSet<ExchangeId>,
}

impl<'a> Removal<'a> {
    pub fn new(catalog: &'a Catalog, here: NodeId) -> Self {
        Self {
            catalog,
            here,
            writes: Vec::new(),
            bindings: BTreeSet::new(),
            exchanges: BTreeSet::new(),
            bereft: BTreeSet::new(),
        }
    }

    /// Whether anything would still be bound to an exchange.
    pub fn is_used(&self, id: ExchangeId) -> bool {
        self.catalog.bindings_from(id).any(|(key, binding)| {
            !self.bindings.contains(key) && self.catalog.contains(binding.destination)
        })
    }

    pub fn queue(&mut self, id: QueueId) {
        if let Some(queue) = self.catalog.queue(id) {
            let key = Key::Queue(id).encode();
            self.writes.push(match queue.record.is_stored() {
                true => Write::Bury { key },
                false => Write::RemoveTransient { key },
            });
            self.dependents_of(Destination::Queue(id));
        }
    }

    pub fn exchange(&mut self, id: ExchangeId) {
        if self.exchanges.insert(id) {
            let key = Key::Exchange(id).encode();
            self.writes.push(Write::Bury { key });
            self.bindings_of(Destination::Exchange(id));
        }
    }

    pub fn contents_of(&mut self, vhost: VhostId) {
        let catalog = self.catalog;

        for (id, queue) in catalog.queues_in(vhost) {
            if queue.record.is_stored() || queue.record.home == self.here {
                self.queue(id);
            }
        }

        let mut declared = catalog.exchanges_in(vhost);
        for (id, _) in standard_exchanges(vhost) {
            declared.remove(&id);
            self.bindings_of(Destination::Exchange(id));
        }
        declared.into_iter().for_each(|id| self.exchange(id));

        for kind in [PolicyKind::Regular, PolicyKind::Operator] {
            let policies = catalog.policies.of(vhost, kind);
            self.writes
                .extend(policies.map(|(name, _)| Key::Policy(vhost, kind, name.clone()).remove()));
        }
        self.writes
            .extend(catalog.accounts.removal_of(Holder::Vhost(vhost)));
    }

    pub fn dependents_of(&mut self, end: Destination) {
        if let Destination::Queue(id) = end {
            for placement in self.catalog.placements(id) {
                let key = Key::Placement(id, placement.generation).encode();
                self.writes.push(Write::Bury { key });
            }
        }
        self.bindings_of(end);
    }

    fn bindings_of(&mut self, end: Destination) {
        let catalog = self.catalog;

        catalog
            .bindings_to(end)
            .for_each(|(key, binding)| self.binding(key, binding));
        if let Destination::Exchange(id) = end {
            catalog
                .bindings_from(id)
                .for_each(|(key, binding)| self.binding(key, binding));
        }
    }

    pub fn binding(&mut self, key: &Bytes, binding: &BindingRecord) {
        if !self.catalog.has_binding(binding.source, key) || !self.bindings.insert(key.clone()) {
            return;
        }
        self.bereft.insert(binding.source);

        let queue = match binding.destination {
            Destination::Queue(id) => self.catalog.queue(id),
            Destination::Exchange(_) => None,
        };
        let key = key.clone();
        match queue
            .map(|queue| &queue.record)
            .filter(|record| !record.is_stored())
        {
            None => self.writes.push(Write::Remove { key }),
            Some(record) if record.home == self.here => {
                self.writes.push(Write::RemoveTransient { key })
            }
            // Only its home may write it, and does when it sees that the exchange is gone.
            Some(_) => {}
        }
    }

    pub fn finish(mut self) -> Vec<Write> {
        while let Some(id) = self.bereft.pop_first() {
            let entry = self.catalog.exchange(id);
            if entry.is_some_and(|entry| entry.record.is_auto_delete) && !self.is_used(id) {
                self.exchange(id);
            }
        }
        self.writes
    }
}
