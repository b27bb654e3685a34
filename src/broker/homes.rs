//! The queues that live on this node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};

use super::{Broker, QueueEntry};
use crate::log::Log;
use crate::queue::{Conditions, Queue, QueueContext, QueueId, QueueState, Setup};

pub struct Homes {
    context: Arc<QueueContext>,
    queues: RwLock<BTreeMap<QueueId, Queue>>,
    /// Logs that recovery found, until the catalog says whose they are.
    recovered: Mutex<BTreeMap<QueueId, Log<QueueState>>>,
}

impl Homes {
    pub fn new(context: QueueContext, recovered: BTreeMap<QueueId, Log<QueueState>>) -> Self {
        Self {
            context: context.into(),
            queues: RwLock::default(),
            recovered: recovered.into(),
        }
    }

    pub fn get(&self, id: QueueId) -> Option<Queue> {
        self.queues.read().get(&id).cloned()
    }

    pub fn for_each(&self, visit: impl FnMut(&Queue)) {
        self.queues.read().values().for_each(visit);
    }

    pub fn start(&self, broker: &Broker, entry: &QueueEntry) {
        let id = entry.id;
        if self.get(id).is_some() {
            return;
        }

        // A new queue is most likely used by whoever declared it.
        let storage = &self.context.storage;
        let (log, arbiter) = match self.recovered.lock().remove(&id) {
            Some(log) => (log, broker.host.spawner.next_arbiter()),
            None if entry.record.is_stored() => {
                (Log::durable(storage, id.log()), broker.near_arbiter())
            }
            None => (Log::transient(storage, id.log()), broker.near_arbiter()),
        };

        let on_auto_delete = entry.record.is_auto_delete.then(|| {
            let broker = broker.clone();
            Box::new(move || broker.delete_in_background(id)) as _
        });
        self.spawn(
            arbiter,
            Setup {
                id,
                log,
                on_auto_delete,
            },
        );
    }

    /// Keeps data that no record names: only a deletion of its id may erase it.
    pub fn start_unclaimed(&self) {
        for (id, log) in std::mem::take(&mut *self.recovered.lock()) {
            let messages = log.machine().messages().live().count();
            if messages > 0 {
                tracing::warn!(queue = %id, messages, "keeping the data of a queue that has no record");
            }

            let arbiter = self.context.host.spawner.next_arbiter();
            self.spawn(
                arbiter,
                Setup {
                    id,
                    log,
                    on_auto_delete: None,
                },
            );
        }
    }

    /// Lets go of a queue that has left the catalog, and erases its messages.
    pub fn erase(&self, id: QueueId) {
        let recovered = self.recovered.lock().remove(&id);
        if let Some(log) = recovered {
            self.spawn(
                0,
                Setup {
                    id,
                    log,
                    on_auto_delete: None,
                },
            );
        }

        if let Some(queue) = self.queues.write().remove(&id) {
            drop(queue.delete(Conditions::default()));
        }
    }

    pub fn prepare_to_stop(&self) {
        self.context.is_stopping.store(true, Ordering::SeqCst);
    }

    pub async fn stop(&self) {
        let stopping: Vec<_> = self.queues.read().values().map(Queue::stop).collect();
        join_all(stopping).await;
    }

    fn spawn(&self, arbiter: usize, setup: Setup) {
        let id = setup.id;
        let queue = Queue::start(&self.context, arbiter, setup);
        self.queues.write().insert(id, queue);
    }
}
