//! The routing table of any kind of exchange. A clone takes constant time and is a snapshot.

use super::binding_set::BindingSet;
use super::direct::DirectTable;
use super::hash::HashTable;
use super::headers::HeadersTable;
use super::topic::TopicTable;
use super::{Binding, BindingChange, ExchangeKind};
use crate::message::Table;

#[derive(Clone)]
pub enum RoutingTable<D> {
    Direct(DirectTable<D>),
    Fanout(BindingSet<D>),
    Topic(TopicTable<D>),
    Headers(HeadersTable<D>),
    Hash(HashTable<D>),
}

impl<D: Clone> RoutingTable<D> {
    pub fn new(kind: ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Direct => Self::Direct(DirectTable::new()),
            ExchangeKind::Fanout => Self::Fanout(BindingSet::default()),
            ExchangeKind::Topic => Self::Topic(TopicTable::new()),
            ExchangeKind::Headers => Self::Headers(HeadersTable::new()),
            ExchangeKind::ConsistentHash => Self::Hash(HashTable::new()),
        }
    }

    pub fn apply(&mut self, change: BindingChange<D>) {
        match change {
            BindingChange::Add(binding) => self.add(binding),
            BindingChange::Remove(binding) => self.remove(&binding.key, binding.id),
        }
    }

    pub fn route(&self, key: &[u8], headers: impl FnOnce() -> Table, found: &mut Vec<D>) {
        match self {
            Self::Direct(table) => table.route(key, found),
            Self::Fanout(bindings) => bindings.append_to(found),
            Self::Topic(table) => table.route(key, found),
            Self::Headers(table) => table.route(&headers(), found),
            Self::Hash(table) => table.route(key, found),
        }
    }

    /// Keys are copied, not kept as the `Bytes` that they came in, which may pin a read buffer.
    fn add(&mut self, binding: Binding<D>) {
        let Binding {
            id,
            key,
            arguments,
            destination,
            seed,
        } = binding;

        match self {
            Self::Direct(table) => table.add(&key, id, destination),
            Self::Fanout(bindings) => bindings.insert(id, destination),
            Self::Topic(table) => table.add(&key, id, destination),
            Self::Headers(table) => table.add(&arguments, id, destination),
            Self::Hash(table) => table.add(&key, id, seed, destination),
        }
    }

    fn remove(&mut self, key: &[u8], id: u128) {
        match self {
            Self::Direct(table) => table.remove(key, id),
            Self::Fanout(bindings) => bindings.remove(id),
            Self::Topic(table) => table.remove(key, id),
            Self::Headers(table) => table.remove(id),
            Self::Hash(table) => table.remove(key, id),
        }
    }
}
