//! The node's one write-ahead journal, shared by every log.
//!
//! Whatever arrives during one `fdatasync` is the next batch. A batch is one frame, padded to a
//! sector, and is synced before the next is written. Its payload is records:
//!
//! ```text
//! 0      8        12
//! | log  | length | bytes
//! ```
//!
//! A record of no bytes says that its log was deleted. The journal is read only to recover.

mod files;
mod reader;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Wake, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tokio::sync::Notify;
use warren_cluster::host::wake_after_round;

pub use self::files::{Boundary, Files};
pub use self::reader::{Replayed, replay};
pub use self::writer::Writer;
use super::LogId;

const RECORD_HEADER_SIZE: usize = 12;

/// A record's place in the journal, counted from 1 over the life of the data directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordNumber(pub u64);

/// The bytes of a record: a small head, then bodies that are shared and not copied.
#[derive(Debug, Default)]
pub struct Record {
    pub head: Vec<u8>,
    pub bodies: SmallVec<[Bytes; 1]>,
}

impl Record {
    fn size(&self) -> usize {
        self.head.len() + self.bodies.iter().map(Bytes::len).sum::<usize>()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Someone waits for the sync.
    Now,
    /// Rides with the next batch, so that it costs no sync of its own under load.
    Soon,
}

#[derive(Default)]
pub struct Journal {
    state: Mutex<State>,
    work: Arc<Work>,
    synced: AtomicU64,
    congested: AtomicBool,
}

/// Tells the writer that there is something to do.
#[derive(Default)]
struct Work(Notify);

impl Wake for Work {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[derive(Default)]
struct State {
    pending: VecDeque<(LogId, Record)>,
    appended: u64,
    /// The last record that someone waits for.
    urgent: u64,
    /// The writer sleeps with no timer, so even a record that can wait must wake it.
    asleep: bool,
    closing: bool,
    awaiting_sync: Vec<(RecordNumber, Waker)>,
    awaiting_room: Vec<Waker>,
}

impl Journal {
    /// Continues the numbering after recovery.
    pub fn resume(&self, last: RecordNumber) {
        self.state.lock().appended = last.0;
        self.synced.store(last.0, Ordering::Release);
    }

    pub fn append(&self, log: LogId, record: Record, urgency: Urgency) -> RecordNumber {
        let mut state = self.state.lock();
        state.pending.push_back((log, record));
        state.appended += 1;

        let number = state.appended;
        let must_wake = std::mem::take(&mut state.asleep) || urgency == Urgency::Now;
        if urgency == Urgency::Now {
            state.urgent = number;
        }

        drop(state);
        if must_wake {
            wake_after_round(&self.work.clone().into());
        }
        RecordNumber(number)
    }

    pub fn synced(&self) -> RecordNumber {
        RecordNumber(self.synced.load(Ordering::Acquire))
    }

    /// Whether the record is synced. If it is not, the waker is woken when it is.
    pub fn poll_synced(&self, number: RecordNumber, waker: &Waker) -> Poll<()> {
        let mut state = self.state.lock();
        if self.synced() >= number {
            return Poll::Ready(());
        }

        state.awaiting_sync.push((number, waker.clone()));
        if state.urgent < number.0 {
            state.urgent = number.0;
            self.work.0.notify_one();
        }
        Poll::Pending
    }

    pub async fn wait_synced(&self, number: RecordNumber) {
        std::future::poll_fn(|context| self.poll_synced(number, context.waker())).await;
    }

    /// Waits until all that has been appended is synced.
    pub async fn flush(&self) -> RecordNumber {
        let last = RecordNumber(self.state.lock().appended);
        self.wait_synced(last).await;
        last
    }

    /// Pending while checkpoints lag so far behind that publishers should wait for them.
    pub fn poll_room(&self, waker: &Waker) -> Poll<()> {
        if !self.congested.load(Ordering::Relaxed) {
            return Poll::Ready(());
        }

        let mut state = self.state.lock();
        if !self.congested.load(Ordering::Relaxed) {
            return Poll::Ready(());
        }
        if !state
            .awaiting_room
            .iter()
            .any(|known| known.will_wake(waker))
        {
            state.awaiting_room.push(waker.clone());
        }
        Poll::Pending
    }

    pub fn set_congested(&self, congested: bool) {
        let mut state = self.state.lock();
        self.congested.store(congested, Ordering::Relaxed);
        if !congested {
            state.awaiting_room.drain(..).for_each(Waker::wake);
        }
    }

    /// Makes the writer finish what is pending, and end.
    pub fn close(&self) {
        self.state.lock().closing = true;
        self.work.0.notify_one();
    }

    fn publish_synced(&self, last: RecordNumber, woken: &mut Vec<Waker>) {
        let mut state = self.state.lock();
        self.synced.store(last.0, Ordering::Release);
        let due = state.awaiting_sync.extract_if(.., |entry| entry.0 <= last);
        woken.extend(due.map(|(_, waker)| waker));

        drop(state);
        woken.drain(..).for_each(Waker::wake);
    }
}
