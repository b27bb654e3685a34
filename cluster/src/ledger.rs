//! All that a node keeps across restarts, as a series of records. A running node and a restarting
//! one apply the same records in the same way, and a snapshot is one record that has everything.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::encoding::{decode, encode};
use crate::id::ClusterId;
use crate::map::{Delta, Durable, Touched, Vector};
use crate::{Boot, NodeId};

/// Where records become durable.
pub trait Store: Send + Sync {
    /// Stores the record whole or not at all, in the order of the calls, even if the future is
    /// dropped. The future resolves once the record is synced. The call itself must not block.
    fn append(&self, record: Bytes) -> BoxFuture<'static, io::Result<()>>;
}

/// What a [`Store`] held at start. The records may include some that the snapshot covers.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub snapshot: Option<Bytes>,
    pub records: Vec<Bytes>,
}

/// Writes that the whole roster was known to have at some time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stable {
    pub since_us: u64,
    pub seen: Vector,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// Counts up from one. Set by [`Ledger::commit`].
    pub index: u64,
    pub identity: Option<(NodeId, Boot)>,
    pub cluster: Option<ClusterId>,
    pub delta: Option<Delta>,
    /// Collect the tombstones that this covers.
    pub collect: Option<Vector>,
    pub stable: Option<Stable>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    index: u64,
    pub identity: Option<(NodeId, Boot)>,
    pub cluster: Option<ClusterId>,
    pub durable: Durable,
    pub stable: Option<Stable>,
}

impl Ledger {
    pub fn load(stored: &Stored) -> io::Result<Ledger> {
        let mut ledger = Ledger::default();
        if let Some(snapshot) = &stored.snapshot {
            ledger.apply(decode(snapshot)?);
        }

        let mut unbroken = true;
        for record in &stored.records {
            let mut record: Record = decode(record)?;
            if record.index <= ledger.index {
                continue;
            }

            // If the store refused or lost a record, peers must send its writes again.
            unbroken &= record.index - 1 == ledger.index;
            if !unbroken && let Some(delta) = &mut record.delta {
                delta.claim_nothing_seen();
            }
            ledger.apply(record);
        }

        Ok(ledger)
    }

    /// Applies a new record, and returns the bytes to store for it.
    pub fn commit(&mut self, mut record: Record) -> (Bytes, Touched) {
        record.index = self.index + 1;
        (encode(&record), self.apply(record))
    }

    pub fn snapshot(&self) -> Record {
        Record {
            index: self.index,
            identity: self.identity,
            cluster: self.cluster,
            delta: Some(self.durable.whole()),
            collect: None,
            stable: self.stable.clone(),
        }
    }

    fn apply(&mut self, record: Record) -> Touched {
        self.index = record.index;
        self.identity = record.identity.or(self.identity);
        self.cluster = record.cluster.or(self.cluster);
        self.stable = record.stable.or(self.stable.take());

        if let Some(stable) = &record.collect {
            self.durable.collect(stable);
        }

        let merged = record.delta.map(|delta| self.durable.merge(delta));
        merged.unwrap_or_default()
    }
}
