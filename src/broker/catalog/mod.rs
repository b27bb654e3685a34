//! This node's view of the catalog, indexed for declaring and routing.
//!
//! Entries may arrive in any order, and a partition may leave two of one name. Exchanges of one
//! name then act as one. Of two queues, one wins and the other is merged into it.

mod record;
mod settings;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;
use warren_cluster::host::Host;
use warren_cluster::{Change, EntryState, NodeId};

pub use self::record::{
    ALTERNATE_EXCHANGE, BindingRecord, ClientId, Destination, ExchangeId, ExchangeRecord, Key,
    Mirrored, QUEUE_TYPE, QueueRecord, QueueType, VhostId, VhostRecord,
};
pub use self::settings::DURATION_MAX_MS;
pub use self::store::{CATALOG_LOG, CatalogStore};
use super::access::User;
use crate::exchange::{BindingChange, Exchange, ExchangeKind};
use crate::log::Placement;
use crate::message::Properties;
use crate::queue::{QueueId, Settings};
use crate::storage::decode;

pub struct ExchangeEntry {
    pub id: ExchangeId,
    pub record: ExchangeRecord,
    pub exchange: Exchange<Destination>,
}

impl ExchangeEntry {
    /// Appends the destination of every binding that matches.
    pub fn route(&self, key: &[u8], properties: &[u8], found: &mut Vec<Destination>) {
        let headers = || {
            Properties::parse(properties)
                .map(|found| found.headers())
                .unwrap_or_default()
        };
        self.exchange.route(key, headers, found);
    }

    /// Whether two messages with one routing key always go the same way.
    pub fn routes_by_key_alone(&self) -> bool {
        self.record.kind != ExchangeKind::Headers
    }

    /// Whether it also routes by the keys in `CC` and `BCC`.
    pub fn takes_extra_keys(&self) -> bool {
        matches!(self.record.kind, ExchangeKind::Direct | ExchangeKind::Topic)
    }
}

#[derive(Debug)]
pub struct QueueEntry {
    pub id: QueueId,
    pub record: QueueRecord,
    pub settings: Arc<Settings>,
    /// Where a session last found a mirrored queue's leader.
    leader: AtomicU64,
}

impl QueueEntry {
    /// A transient queue that the catalog does not list.
    pub fn unlisted(id: QueueId, vhost: VhostId, name: Arc<str>, home: NodeId) -> Self {
        let record = QueueRecord {
            vhost,
            name,
            home,
            is_durable: false,
            is_auto_delete: false,
            owner: None,
            arguments: Default::default(),
            mirrored: None,
        };

        Self {
            id,
            record,
            settings: Arc::default(),
            leader: home.0.into(),
        }
    }

    pub fn is_mirrored(&self) -> bool {
        self.record.mirrored.is_some()
    }

    pub fn leader(&self) -> NodeId {
        NodeId(self.leader.load(Ordering::Relaxed))
    }

    pub fn note_leader(&self, leader: Option<NodeId>) {
        leader.inspect(|leader| self.leader.store(leader.0, Ordering::Relaxed));
    }
}

/// The mirrored queues that a node has replicas of, and was the first to lead.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub replicas: isize,
    pub founded: isize,
}

/// What applying changes asks of the rest of the broker.
#[derive(Default)]
pub struct Effects {
    pub bindings: BTreeMap<ExchangeId, Vec<BindingChange<Destination>>>,
    /// Also those that have changed, each as it last was.
    pub queues_added: BTreeMap<QueueId, Arc<QueueEntry>>,
    pub queues_removed: Vec<QueueId>,
    /// Whether more than bindings has changed.
    pub changes_routes: bool,
    /// Deleted for good, so their bindings are garbage.
    pub buried: Vec<Destination>,
}

/// Hash maps here are only ever looked up, never iterated.
#[derive(Default)]
pub struct Catalog {
    vhosts: BTreeMap<VhostId, VhostRecord>,
    users: BTreeMap<String, User>,
    exchanges: HashMap<ExchangeId, Arc<ExchangeEntry>>,
    queues: BTreeMap<QueueId, Arc<QueueEntry>>,
    placements: BTreeMap<(QueueId, u64), Placement>,
    loads: BTreeMap<NodeId, Load>,
    exchange_names: Names<ExchangeEntry>,
    queue_names: Names<QueueEntry>,
    by_source: BTreeMap<(ExchangeId, Bytes), Arc<BindingRecord>>,
    by_destination: BTreeSet<(Destination, ExchangeId, Bytes)>,
}

/// The entries of each name, winner first.
struct Names<E>(HashMap<VhostId, HashMap<Arc<str>, Named<E>>>);

type Named<E> = SmallVec<[Arc<E>; 1]>;

impl<E> Default for Names<E> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<E> Names<E> {
    fn get(&self, vhost: VhostId, name: &str) -> &[Arc<E>] {
        let entries = self.0.get(&vhost).and_then(|names| names.get(name));
        entries.map_or(&[], |entries| entries)
    }

    fn insert<K: Ord>(
        &mut self,
        vhost: VhostId,
        name: &Arc<str>,
        entry: Arc<E>,
        rank: fn(&E) -> K,
    ) {
        let entries = self
            .0
            .entry(vhost)
            .or_default()
            .entry(name.clone())
            .or_default();
        entries.push(entry);
        entries.sort_by_key(|entry| rank(entry));
    }

    fn remove(&mut self, vhost: VhostId, name: &str, entry: &Arc<E>) {
        if let Some(names) = self.0.get_mut(&vhost)
            && let Some(entries) = names.get_mut(name)
        {
            entries.retain(|other| !Arc::ptr_eq(other, entry));
            if entries.is_empty() {
                names.remove(name);
            }
        }
    }
}

impl Catalog {
    pub fn vhost(&self, name: &str) -> Option<(VhostId, Arc<str>)> {
        let (&id, record) = self
            .vhosts
            .iter()
            .find(|(_, record)| &*record.name == name)?;
        Some((id, record.name.clone()))
    }

    pub fn vhost_name(&self, id: VhostId) -> Option<Arc<str>> {
        Some(self.vhosts.get(&id)?.name.clone())
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn exchange(&self, id: ExchangeId) -> Option<&Arc<ExchangeEntry>> {
        self.exchanges.get(&id)
    }

    pub fn exchanges_named(&self, vhost: VhostId, name: &str) -> &[Arc<ExchangeEntry>] {
        self.exchange_names.get(vhost, name)
    }

    /// The name of the exchange that takes what this one routes nowhere.
    pub fn alternate_of(&self, exchange: &ExchangeEntry) -> Option<Arc<str>> {
        let name = exchange.record.arguments.get(ALTERNATE_EXCHANGE)?;
        Some(String::from_utf8_lossy(name.as_bytes()?).into())
    }

    pub fn queue(&self, id: QueueId) -> Option<&Arc<QueueEntry>> {
        self.queues.get(&id)
    }

    pub fn queues_named(&self, vhost: VhostId, name: &str) -> &[Arc<QueueEntry>] {
        self.queue_names.get(vhost, name)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values()
    }

    /// Those written since the queue was declared, by generation.
    pub fn placements(&self, id: QueueId) -> impl Iterator<Item = &Placement> {
        let of_queue = self.placements.range((id, 0)..=(id, u64::MAX));
        of_queue.map(|(_, placement)| placement)
    }

    pub fn load(&self, node: NodeId) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    fn count_load(&mut self, queue: &QueueEntry, step: isize) {
        if queue.is_mirrored() {
            self.loads.entry(queue.record.home).or_default().founded += step;
            for node in queue.record.nodes() {
                self.loads.entry(*node).or_default().replicas += step;
            }
        }
    }

    pub fn queue_count(&self) -> usize {
        self.queues.len()
    }

    pub fn has_binding(&self, source: ExchangeId, key: &Bytes) -> bool {
        self.by_source.contains_key(&(source, key.clone()))
    }

    pub fn bindings_from(
        &self,
        source: ExchangeId,
    ) -> impl Iterator<Item = (&Bytes, &Arc<BindingRecord>)> {
        let from_source = self.by_source.range((source, Bytes::new())..);
        from_source
            .take_while(move |((other, _), _)| *other == source)
            .map(|((_, key), binding)| (key, binding))
    }

    pub fn bindings_to(
        &self,
        destination: Destination,
    ) -> impl Iterator<Item = (&Bytes, &Arc<BindingRecord>)> {
        self.by_destination
            .range((destination, ExchangeId(0), Bytes::new())..)
            .take_while(move |(other, ..)| *other == destination)
            .filter_map(|(_, source, key)| {
                Some((key, self.by_source.get(&(*source, key.clone()))?))
            })
    }

    pub fn contains(&self, destination: Destination) -> bool {
        match destination {
            Destination::Queue(id) => self.queues.contains_key(&id),
            Destination::Exchange(id) => self.exchanges.contains_key(&id),
        }
    }

    pub fn apply(&mut self, change: &Change, host: &Host, effects: &mut Effects) -> io::Result<()> {
        let is_buried = matches!(change.state, EntryState::Buried);
        let value = match &change.state {
            EntryState::Present(value) => Some(&value[..]),
            EntryState::Removed | EntryState::Buried => None,
        };

        let key = decode(&change.key)?;
        effects.changes_routes |= !matches!(key, Key::Binding(_));

        match (key, value) {
            (Key::User(name), Some(value)) => drop(self.users.insert(name, decode(value)?)),
            (Key::User(name), None) => drop(self.users.remove(&name)),
            (Key::Vhost(id), Some(value)) => {
                self.vhosts.insert(id, decode(value)?);
                for (id, record) in record::standard_exchanges(id) {
                    self.add_exchange(id, record, host, effects);
                }
            }
            (Key::Vhost(id), None) => {
                self.vhosts.remove(&id);
                record::standard_exchanges(id).for_each(|(id, _)| self.remove_exchange(id));
            }
            (Key::Exchange(id), Some(value)) => {
                self.add_exchange(id, decode(value)?, host, effects)
            }
            (Key::Exchange(id), None) => {
                self.remove_exchange(id);
                effects
                    .buried
                    .extend(is_buried.then_some(Destination::Exchange(id)));
            }
            (Key::Queue(id), Some(value)) => self.set_queue(id, decode(value)?, effects),
            (Key::Placement(id, generation), Some(value)) => {
                self.placements.insert((id, generation), decode(value)?);
                if let Some(record) = self.queue(id).map(|queue| queue.record.clone()) {
                    self.set_queue(id, record, effects);
                }
            }
            (Key::Placement(id, generation), None) => {
                self.placements.remove(&(id, generation));
            }
            (Key::Queue(id), None) => {
                self.remove_queue(id);
                effects.queues_removed.push(id);
                effects
                    .buried
                    .extend(is_buried.then_some(Destination::Queue(id)));
            }
            (Key::Binding(binding), value) => {
                self.set_binding(&change.key, binding, value.is_some(), effects);
            }
        }
        Ok(())
    }

    fn add_exchange(
        &mut self,
        id: ExchangeId,
        record: ExchangeRecord,
        host: &Host,
        effects: &mut Effects,
    ) {
        if self.exchanges.contains_key(&id) {
            return;
        }

        let early = self.bindings_from(id);
        let early = early.map(|(key, binding)| BindingChange::Add(binding.for_exchange(key)));
        effects.bindings.insert(id, early.collect());

        let exchange = Exchange::start(record.kind, host);
        let entry = Arc::new(ExchangeEntry {
            id,
            record,
            exchange,
        });
        let ExchangeRecord { vhost, name, .. } = &entry.record;
        self.exchange_names
            .insert(*vhost, name, entry.clone(), |entry| entry.id);
        self.exchanges.insert(id, entry);
    }

    fn remove_exchange(&mut self, id: ExchangeId) {
        if let Some(entry) = self.exchanges.remove(&id) {
            self.exchange_names
                .remove(entry.record.vhost, &entry.record.name, &entry);
        }
    }

    fn set_queue(&mut self, id: QueueId, mut record: QueueRecord, effects: &mut Effects) {
        if let Some((mirrored, latest)) = record.mirrored.as_mut().zip(self.placements(id).last()) {
            mirrored.placement = latest.clone();
        }

        let leader = self.queue(id).map_or(record.home, |old| old.leader());
        let leader = leader.0.into();
        let settings = Arc::new(settings::settings_of(&record));
        let entry = Arc::new(QueueEntry {
            id,
            record,
            settings,
            leader,
        });
        self.add_queue(entry.clone());
        effects.queues_added.insert(id, entry);
    }

    fn add_queue(&mut self, entry: Arc<QueueEntry>) {
        self.remove_queue(entry.id);
        self.count_load(&entry, 1);

        let rank = |entry: &QueueEntry| {
            (
                !entry.is_mirrored(),
                !entry.record.is_stored(),
                entry.record.owner.is_some(),
                entry.id,
            )
        };
        self.queue_names
            .insert(entry.record.vhost, &entry.record.name, entry.clone(), rank);
        self.queues.insert(entry.id, entry);
    }

    fn remove_queue(&mut self, id: QueueId) {
        if let Some(entry) = self.queues.remove(&id) {
            self.count_load(&entry, -1);
            self.queue_names
                .remove(entry.record.vhost, &entry.record.name, &entry);
        }
    }

    fn set_binding(
        &mut self,
        key: &Bytes,
        binding: BindingRecord,
        is_present: bool,
        effects: &mut Effects,
    ) {
        let BindingRecord {
            source,
            destination,
            ..
        } = binding;
        if self.has_binding(source, key) == is_present {
            return;
        }

        let for_exchange = binding.for_exchange(key);
        let change = if is_present {
            self.by_source.insert((source, key.clone()), binding.into());
            self.by_destination
                .insert((destination, source, key.clone()));
            BindingChange::Add(for_exchange)
        } else {
            self.by_source.remove(&(source, key.clone()));
            self.by_destination
                .remove(&(destination, source, key.clone()));
            BindingChange::Remove(for_exchange)
        };
        effects.bindings.entry(source).or_default().push(change);
    }
}
