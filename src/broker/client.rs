//! One logged-in connection, as the broker knows it.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::access::Identity;
use super::catalog::{ClientId, VhostId};
use super::session::Permits;
use super::{Broker, Conditions, Error, QueueEntry, Resource};
use crate::queue::QueueId;

#[derive(Clone)]
pub struct Client(Arc<Connected>);

pub struct Connected {
    pub(super) broker: Broker,
    pub(super) id: ClientId,
    pub(super) vhost: VhostId,
    pub(super) vhost_name: Arc<str>,
    /// `None` for the broker itself.
    pub(super) identity: Option<Identity>,
    /// Over all its channels. They share one allowance of bytes on their way to the socket.
    pub(super) consumers: AtomicUsize,
    pub(super) permits: Permits,
    pub(super) exclusive_queues: Mutex<BTreeSet<QueueId>>,
}

impl Deref for Client {
    type Target = Connected;

    fn deref(&self) -> &Connected {
        &self.0
    }
}

impl Client {
    pub(super) fn new(
        broker: &Broker,
        vhost: VhostId,
        vhost_name: Arc<str>,
        identity: Option<Identity>,
    ) -> Self {
        if identity.is_some() {
            broker.metrics.connections.inc();
        }

        Self(Arc::new(Connected {
            broker: broker.clone(),
            id: ClientId(broker.next_channel()),
            vhost,
            vhost_name,
            identity,
            consumers: AtomicUsize::new(0),
            permits: Permits::default(),
            exclusive_queues: Mutex::default(),
        }))
    }

    /// The broker itself, which may do anything in a vhost, and counts as no connection.
    pub(super) fn of_broker(broker: &Broker, vhost: VhostId) -> Option<Self> {
        let name = broker.catalog.read().vhost_name(vhost)?;
        Some(Self::new(broker, vhost, name, None))
    }

    /// A queue that this client may use.
    pub fn find_queue(&self, name: &str) -> Result<Arc<QueueEntry>, Error> {
        let catalog = self.broker.catalog.read();
        let named = catalog.queues_named(self.vhost, name);

        // After a name clash, the owner of an exclusive queue keeps its own.
        let own = named
            .iter()
            .find(|queue| queue.record.owner == Some(self.id));
        match own.or(named.first()) {
            None => Err(Error::NotFound(self.queue_resource(name))),
            Some(queue) if queue.record.owner.is_some() && own.is_none() => {
                Err(Error::Locked(self.queue_resource(name)))
            }
            Some(queue) => Ok(queue.clone()),
        }
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.load(Ordering::Relaxed)
    }

    /// Deletes the client's exclusive queues.
    pub async fn close(&self) {
        let queues = std::mem::take(&mut *self.exclusive_queues.lock());
        let deleted = queues
            .into_iter()
            .map(|id| self.broker.delete_here(id, Conditions::default()));
        futures_util::future::join_all(deleted).await;
    }

    pub fn close_in_background(&self) {
        let client = self.clone();
        self.broker.spawn(|_| async move { client.close().await });
    }

    pub(super) fn queue_resource(&self, name: &str) -> Resource {
        self.resource("queue", name)
    }

    pub(super) fn exchange_resource(&self, name: &str) -> Resource {
        self.resource("exchange", name)
    }

    pub(super) fn home_down(&self, queue: &QueueEntry) -> Error {
        let resource = self.queue_resource(&queue.record.name);
        if queue.is_mirrored() {
            return Error::NoLeader(resource);
        }
        if !queue.record.is_stored() {
            return Error::NotFound(resource);
        }

        let home = queue.record.home;
        let member = self
            .broker
            .cluster
            .members()
            .into_iter()
            .find(|member| member.id == home);
        Error::HomeDown {
            queue: resource,
            node: member.map_or_else(|| home.to_string(), |member| member.name),
        }
    }

    fn resource(&self, kind: &'static str, name: &str) -> Resource {
        Resource {
            kind,
            name: name.into(),
            vhost: self.vhost_name.clone(),
        }
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        if self.identity.is_some() {
            self.broker.metrics.connections.dec();
        }
    }
}
