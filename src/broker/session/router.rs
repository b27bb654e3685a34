//! Finds the queues for an exchange and a routing key, and remembers the last answer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use crate::broker::catalog::{Destination, ExchangeEntry};
use crate::broker::{Client, Error};
use crate::exchange::ExchangeKind;
use crate::message::Properties;
use crate::queue::QueueId;

#[derive(Default)]
pub struct Router {
    /// The catalog's generation when the exchange was looked up, or `None` to look again.
    generation: Option<u64>,
    exchange: Vec<u8>,
    sources: SmallVec<[Arc<ExchangeEntry>; 1]>,
    /// Messages not yet added to the exchange's count.
    uncounted: u64,
    key: Vec<u8>,
    /// The exchanges that the last route went through, with their tables' versions.
    visited: SmallVec<[(Arc<ExchangeEntry>, u64); 1]>,
    is_reusable: bool,
    found: Vec<Destination>,
}

impl Router {
    pub fn forget(&mut self) {
        self.generation = None;
    }

    pub fn count_published(&mut self) {
        let messages = std::mem::take(&mut self.uncounted);
        if let Some(source) = self.sources.first().filter(|_| messages > 0) {
            source.exchange.count_published(messages);
        }
    }

    /// Whether the last route also holds for this message.
    #[inline]
    pub fn repeats(&mut self, client: &Client, exchange: &[u8], key: &[u8]) -> bool {
        let repeats = self.is_reusable
            && self.key == key
            && self.has_exchange(client, exchange)
            && self
                .visited
                .iter()
                .all(|(entry, version)| entry.exchange.version() == *version);

        self.uncounted += u64::from(repeats);
        repeats
    }

    #[inline]
    fn has_exchange(&self, client: &Client, exchange: &[u8]) -> bool {
        self.generation == Some(client.broker.generation.load(Ordering::Acquire))
            && self.exchange == exchange
    }

    /// Fills `queues`, in order and without repeats. Some may no longer exist.
    pub fn route(
        &mut self,
        client: &Client,
        exchange: &[u8],
        key: &[u8],
        properties: &[u8],
        queues: &mut Vec<QueueId>,
    ) -> Result<(), Error> {
        if !self.has_exchange(client, exchange) {
            self.look_up(client, exchange)?;
        }

        self.uncounted += 1;
        key.clone_into(&mut self.key);
        self.visited.clear();
        self.is_reusable = true;
        queues.clear();

        if exchange.is_empty() {
            let catalog = client.broker.catalog.read();
            let named = str::from_utf8(key).map(|name| catalog.queues_named(client.vhost, name));
            queues.extend(named.unwrap_or_default().first().map(|queue| queue.id));
            return Ok(());
        }

        self.visited
            .extend(self.sources.iter().map(|source| (source.clone(), 0)));
        self.follow_bindings(client, key, properties, queues);
        if queues.len() > 1 {
            queues.sort_unstable();
            queues.dedup();
        }
        Ok(())
    }

    /// Visits each exchange once, however the bindings between exchanges loop.
    fn follow_bindings(
        &mut self,
        client: &Client,
        key: &[u8],
        properties: &[u8],
        queues: &mut Vec<QueueId>,
    ) {
        let headers = || {
            Properties::parse(properties)
                .map(|found| found.headers())
                .unwrap_or_default()
        };
        let mut seen = BTreeSet::new();

        let mut next = 0;
        while let Some((entry, version)) = self.visited.get_mut(next) {
            next += 1;
            *version = entry.exchange.version();
            self.is_reusable &= entry.record.kind != ExchangeKind::Headers;
            entry.exchange.route(key, headers, &mut self.found);

            for destination in self.found.drain(..) {
                match destination {
                    Destination::Queue(id) => queues.push(id),
                    Destination::Exchange(id) => {
                        let catalog = client.broker.catalog.read();
                        let named = catalog.exchange(id).map(|entry| {
                            catalog.exchanges_named(entry.record.vhost, &entry.record.name)
                        });

                        let is_new = |entry: &&Arc<ExchangeEntry>| {
                            self.sources.iter().all(|source| source.id != entry.id)
                                && seen.insert(entry.id)
                        };
                        let new = named.unwrap_or_default().iter().filter(is_new);
                        self.visited.extend(new.map(|entry| (entry.clone(), 0)));
                    }
                }
            }
        }
    }

    fn look_up(&mut self, client: &Client, exchange: &[u8]) -> Result<(), Error> {
        self.count_published();
        self.generation = None;
        self.sources.clear();

        let catalog = client.broker.catalog.read();
        if !exchange.is_empty() {
            let name = String::from_utf8_lossy(exchange);
            match catalog.exchanges_named(client.vhost, &name) {
                [] => return Err(Error::NotFound(client.exchange_resource(&name))),
                [first, ..] if first.record.is_internal => {
                    return Err(Error::InternalExchange(client.exchange_resource(&name)));
                }
                named => self.sources.extend(named.iter().cloned()),
            }
        }

        exchange.clone_into(&mut self.exchange);
        self.generation = Some(client.broker.generation.load(Ordering::Acquire));
        Ok(())
    }
}
