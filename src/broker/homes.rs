//! The queues that live on this node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::time::timeout;

use super::mover::Source;
use super::observation::{Occurrence, TraceEvent, TraceKind};
use super::{Broker, QueueEntry};
use crate::log::Log;
use crate::message::Reason;
use crate::queue::{Conditions, Dock, Queue, QueueContext, QueueId, QueueState, Setup, Steward};

/// How long a stopping node waits for the last acks to be committed, on queues that it still leads.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

pub struct Homes {
    context: Arc<QueueContext>,
    queues: RwLock<BTreeMap<QueueId, Queue>>,
    mirrored: Mutex<BTreeSet<QueueId>>,
    /// Logs that recovery found, until the catalog says whose they are.
    recovered: Mutex<BTreeMap<QueueId, Log<QueueState>>>,
}

/// What one queue can ask of its node.
struct Home {
    broker: Broker,
    id: QueueId,
    source: Source,
}

impl Steward for Home {
    fn note_deletion(&self) {
        self.broker.remove_in_background(self.id);
    }

    fn start_mover(&self, dock: Dock) {
        let source = self.source.clone();
        self.broker.spawn(|broker| broker.run_mover(source, dock));
    }

    fn note_dropped(&self, reason: Reason, count: u64) {
        let tracer = &self.broker.observation.tracer;
        let Source { vhost, name } = &self.source;
        let vhost = tracer
            .is_on()
            .then(|| self.broker.catalog.read().vhost_name(*vhost));

        if let Some(vhost) = vhost.flatten() {
            let occurrence = Occurrence::in_queue(&vhost, TraceKind::Dropped, name);
            tracer.record(&occurrence, || TraceEvent {
                death: Some((reason.name().into(), count)),
                ..self.broker.trace_event()
            });
        }
    }
}

impl Homes {
    pub fn new(context: QueueContext, recovered: BTreeMap<QueueId, Log<QueueState>>) -> Self {
        Self {
            context: context.into(),
            queues: RwLock::default(),
            mirrored: Mutex::default(),
            recovered: recovered.into(),
        }
    }

    pub fn get(&self, id: QueueId) -> Option<Queue> {
        self.queues.read().get(&id).cloned()
    }

    pub fn for_each(&self, visit: impl FnMut(&Queue)) {
        self.queues.read().values().for_each(visit);
    }

    /// These queues, or all.
    pub fn visit(&self, ids: Option<&[QueueId]>, mut visit: impl FnMut(QueueId, &Queue)) {
        let queues = self.queues.read();
        let visit = |(id, queue): (&QueueId, &Queue)| visit(*id, queue);

        match ids {
            Some(ids) => ids
                .iter()
                .filter_map(|id| queues.get_key_value(id))
                .for_each(visit),
            None => queues.iter().for_each(visit),
        }
    }

    /// Starts a queue or gives it its new settings, and tells a mirrored one where its replicas are.
    pub fn start(&self, broker: &Broker, entry: &QueueEntry) {
        let id = entry.id;
        if let Some(queue) = self.get(id) {
            queue.configure(entry.settings.clone());
        } else {
            let (log, arbiter) = self.open_log(broker, entry);
            let steward = Arc::new(Home {
                broker: broker.clone(),
                id,
                source: Source {
                    vhost: entry.record.vhost,
                    name: entry.record.name.clone(),
                },
            });
            let (settings, steward) = (entry.settings.clone(), Some(steward as _));
            self.spawn(
                arbiter,
                Setup {
                    id,
                    log,
                    settings,
                    steward,
                },
            );
        }

        if let Some((queue, mirrored)) = self.get(id).zip(entry.record.mirrored.as_ref()) {
            self.mirrored.lock().insert(id);
            queue.mirror(broker.mirroring(id, mirrored.placement.clone()));
        }
    }

    /// A new queue is most likely used by whoever declared it, so it starts on that arbiter.
    fn open_log(&self, broker: &Broker, entry: &QueueEntry) -> (Log<QueueState>, usize) {
        let (storage, log) = (&self.context.storage, entry.id.log());
        let is_declared_here = entry.record.home == broker.cluster.node_id();
        let spawner = &broker.host.spawner;

        match self.recovered.lock().remove(&entry.id) {
            Some(log) => (log, spawner.next_arbiter()),
            None if !is_declared_here => (Log::mirrored(storage, log), spawner.next_arbiter()),
            None if entry.is_mirrored() => (Log::mirrored(storage, log), broker.near_arbiter()),
            None if entry.record.is_stored() => (Log::durable(storage, log), broker.near_arbiter()),
            None => (Log::transient(storage, log), broker.near_arbiter()),
        }
    }

    /// This node's replicas of mirrored queues.
    pub fn replicas(&self) -> Vec<(QueueId, Queue)> {
        let ids = self.mirrored.lock().clone();
        ids.into_iter()
            .filter_map(|id| Some((id, self.get(id)?)))
            .collect()
    }

    /// Keeps data that no record names: only a deletion of its id may erase it.
    pub fn start_unclaimed(&self) {
        for (id, log) in std::mem::take(&mut *self.recovered.lock()) {
            let messages = log.machine().messages().live().count();
            if messages > 0 {
                tracing::warn!(queue = %id, messages, "keeping the data of a queue that has no record");
            }

            let arbiter = self.context.host.spawner.next_arbiter();
            self.spawn_unclaimed(arbiter, id, log);
        }
    }

    /// Lets go of a queue that has left the catalog, and erases its messages.
    pub fn erase(&self, broker: &Broker, id: QueueId) {
        let recovered = self.recovered.lock().remove(&id);
        if let Some(log) = recovered {
            self.spawn_unclaimed(0, id, log);
        }

        let Some(queue) = self.queues.write().remove(&id) else {
            return;
        };
        if !self.mirrored.lock().remove(&id) {
            return drop(queue.delete(Conditions::default()));
        }

        // A crash must not leave the record without the replica, which would then vote anew.
        broker.spawn(|broker| async move {
            if broker.cluster.write(Vec::new()).await.is_ok() {
                drop(queue.delete(Conditions::default()));
            }
        });
    }

    /// Lets the queues act on their settings, which the node now knows to be current.
    pub fn open(&self) {
        self.context.is_open.store(true, Ordering::SeqCst);
        self.for_each(Queue::wake);
    }

    pub fn prepare_to_stop(&self) {
        self.context.is_stopping.store(true, Ordering::SeqCst);
    }

    pub async fn stop(&self) {
        // Before any replica stops, since a peer that is stopping too needs their answers.
        let replicas = self.replicas();
        let flushes = join_all(replicas.iter().map(|(_, replica)| replica.flush()));
        let _ = timeout(FLUSH_PATIENCE, flushes).await;

        let stopping: Vec<_> = self.queues.read().values().map(Queue::stop).collect();
        join_all(stopping).await;
    }

    fn spawn_unclaimed(&self, arbiter: usize, id: QueueId, log: Log<QueueState>) {
        let (settings, steward) = (Arc::default(), None);
        self.spawn(
            arbiter,
            Setup {
                id,
                log,
                settings,
                steward,
            },
        );
    }

    fn spawn(&self, arbiter: usize, setup: Setup) {
        let id = setup.id;
        let queue = Queue::start(&self.context, arbiter, setup);
        self.queues.write().insert(id, queue);
    }
}
