//! Keeps the cluster's records and snapshots in the node's journal.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use warren_cluster::{Cluster, Store};

use crate::storage::{LogId, LogWriter, Record, Snapshot, Storage, Urgency};

/// No queue is given this id.
pub const CATALOG_LOG: LogId = LogId(0);

pub struct CatalogStore {
    storage: Storage,
    writer: Mutex<LogWriter>,
}

impl CatalogStore {
    pub fn new(storage: &Storage, writer: LogWriter) -> Arc<Self> {
        Arc::new(Self {
            storage: storage.clone(),
            writer: writer.into(),
        })
    }

    pub async fn answer_checkpoints(self: Arc<Self>, cluster: Cluster) {
        loop {
            let asked = std::future::poll_fn(|task| self.writer.lock().poll_snapshot_request(task));
            let request = asked.await;

            let through = self.writer.lock().last();
            let snapshot = Snapshot {
                state: cluster.snapshot(),
                ..Snapshot::default()
            };
            self.writer.lock().answer(request, through, snapshot);
        }
    }
}

impl Store for CatalogStore {
    fn append(&self, record: Bytes) -> BoxFuture<'static, io::Result<()>> {
        let record = Record {
            head: Vec::new(),
            bodies: [record].into(),
        };
        let number = self.writer.lock().append(record, Urgency::Now);

        let storage = self.storage.clone();
        Box::pin(async move {
            tokio::select! {
                biased;
                () = storage.wait_synced(number) => Ok(()),
                cause = storage.failure() => Err(io::Error::other(cause)),
            }
        })
    }
}
