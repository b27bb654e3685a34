//! One log's handle on the shared journal and checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::journal::{Record, RecordNumber, Urgency};
use super::{LogId, Storage};

/// A log's state at one moment, from which its later records can be replayed.
#[derive(Default)]
pub struct Snapshot {
    pub state: Bytes,
    /// The segments that it names, by number, with their sizes.
    pub segments: BTreeMap<u64, u64>,
    /// All resolve when those segments have been written up to those sizes.
    pub written: Vec<oneshot::Receiver<()>>,
    /// It carries bodies that should move to a segment if they are still there next time.
    pub is_provisional: bool,
}

pub(super) enum Answer {
    Snapshot(RecordNumber, Snapshot),
    Deleted,
}

/// The checkpoint's standing question to one log.
pub struct SnapshotRequest(oneshot::Sender<Answer>);

pub(super) struct Slot {
    pub log: LogId,
    is_changed: AtomicBool,
    is_asked: AtomicBool,
    owner: Mutex<Owner>,
    waker: AtomicWaker,
}

enum Owner {
    Present(Option<SnapshotRequest>),
    Deleted,
    /// Its records stay in the journal until a new writer takes the log over.
    Gone,
}

impl Slot {
    pub fn mark_changed(self: &Arc<Self>, storage: &Storage) {
        if !self.is_changed.swap(true, Ordering::SeqCst) {
            let mut changed = storage.changed.lock();
            let is_gone = matches!(*self.owner.lock(), Owner::Gone);
            if !(is_gone && changed.contains_key(&self.log)) {
                changed.insert(self.log, self.clone());
            }
        }
    }

    pub fn ask(&self) -> oneshot::Receiver<Answer> {
        let (request, answer) = oneshot::channel();
        self.is_changed.store(false, Ordering::SeqCst);

        match &mut *self.owner.lock() {
            Owner::Present(slot) => *slot = Some(SnapshotRequest(request)),
            Owner::Deleted => drop(request.send(Answer::Deleted)),
            Owner::Gone => {}
        }
        self.is_asked.store(true, Ordering::SeqCst);
        self.waker.wake();
        answer
    }
}

pub struct LogWriter {
    storage: Storage,
    slot: Arc<Slot>,
    last: RecordNumber,
    /// The record for which the journal already holds our waker.
    awaited: RecordNumber,
}

impl LogWriter {
    pub fn new(storage: &Storage, log: LogId) -> Self {
        let slot = Arc::new(Slot {
            log,
            is_changed: AtomicBool::new(false),
            is_asked: AtomicBool::new(false),
            owner: Mutex::new(Owner::Present(None)),
            waker: AtomicWaker::new(),
        });

        Self {
            storage: storage.clone(),
            slot,
            last: RecordNumber::default(),
            awaited: RecordNumber::default(),
        }
    }

    /// Notes that recovery has brought the log's state up to this record.
    pub(super) fn recovered_through(&mut self, last: RecordNumber) {
        self.last = last;
        self.slot.mark_changed(&self.storage);
    }

    /// The record must not be empty.
    pub fn append(&mut self, record: Record, urgency: Urgency) -> RecordNumber {
        self.slot.mark_changed(&self.storage);
        self.last = self.storage.journal.append(self.slot.log, record, urgency);
        self.last
    }

    pub fn last(&self) -> RecordNumber {
        self.last
    }

    /// For an owner that always polls from the same task.
    pub fn poll_synced(&mut self, number: RecordNumber, context: &mut Context<'_>) -> Poll<()> {
        let journal = &self.storage.journal;
        if journal.synced() >= number {
            return Poll::Ready(());
        }
        if std::mem::replace(&mut self.awaited, number) == number {
            return Poll::Pending;
        }
        journal.poll_synced(number, context.waker())
    }

    pub fn poll_snapshot_request(&self, context: &mut Context<'_>) -> Poll<SnapshotRequest> {
        self.slot.waker.register(context.waker());

        if self.slot.is_asked.load(Ordering::SeqCst) {
            self.slot.is_asked.store(false, Ordering::SeqCst);
            if let Owner::Present(request) = &mut *self.slot.owner.lock()
                && let Some(request) = request.take()
            {
                return Poll::Ready(request);
            }
        }
        Poll::Pending
    }

    /// Hands over a snapshot that covers this log's records up to `through`.
    pub fn answer(&self, request: SnapshotRequest, through: RecordNumber, snapshot: Snapshot) {
        if snapshot.is_provisional {
            self.slot.mark_changed(&self.storage);
        }
        let _ = request.0.send(Answer::Snapshot(through, snapshot));
    }

    /// Asks for a checkpoint soon, because one would free disk space.
    pub fn want_checkpoint(&self) {
        self.slot.mark_changed(&self.storage);
        self.storage.wants_round.store(true, Ordering::Relaxed);
    }

    /// Ends the log for good. Its snapshot and segments go at the next checkpoint.
    pub fn delete(mut self) {
        if self.last != RecordNumber::default() {
            self.append(Record::default(), Urgency::Soon);
        }

        let owner = std::mem::replace(&mut *self.slot.owner.lock(), Owner::Deleted);
        if let Owner::Present(Some(request)) = owner {
            let _ = request.0.send(Answer::Deleted);
        }
        self.want_checkpoint();
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        let mut owner = self.slot.owner.lock();
        if let Owner::Present(_) = *owner {
            *owner = Owner::Gone;
        }
    }
}
