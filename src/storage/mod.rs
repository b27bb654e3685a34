//! A node's data directory: one journal for every log, segments for message bodies that stay,
//! and a checkpoint that lets the journal shrink.
//!
//! A record that the journal reports as synced survives any crash. A failed sync stops the node.

mod budget;
mod checkpoint;
mod frame;
mod journal;
mod layout;
mod log_writer;
mod metrics;
mod position;
mod ranges;
mod recovery;
mod retirement;
mod store;

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::Registry;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use warren_cluster::host::Host;

pub use self::budget::{Budget, Share};
use self::checkpoint::Checkpoint;
use self::frame::{Framing, Kind};
use self::journal::{Boundary, Files, Journal, Writer};
pub use self::journal::{Record, RecordNumber, Urgency};
use self::layout::Layout;
use self::log_writer::Slot;
pub use self::log_writer::{LogWriter, Snapshot};
use self::metrics::Metrics;
pub use self::metrics::register;
pub use self::position::{Cursors, LaneId, Position};
pub use self::ranges::Ranges;
pub use self::recovery::{Recover, Recovered};
use self::retirement::Retirement;
pub use self::store::{MessageStore, StoreSnapshot};

/// The pause before file work that failed for want of space or descriptors is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Names one log among those that share the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId(pub u64);

impl fmt::Display for LogId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Message bytes that queues may hold in memory before they page to disk.
    pub memory_budget: usize,
    /// Below this much free space, the disk alarm blocks publishers.
    pub disk_free_min: u64,
    /// A multiple of the sector size.
    pub journal_file_size: u64,
    /// The journal's size at which a checkpoint starts. It bounds the time to restart.
    pub checkpoint_after: u64,
    pub segment_size: u64,
}

impl Limits {
    pub fn new(memory_budget: usize, disk_free_min: u64) -> Self {
        Self {
            memory_budget,
            disk_free_min,
            journal_file_size: 16 << 20,
            checkpoint_after: 60 << 20,
            segment_size: 16 << 20,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it is locked by another process")]
    Locked,
    #[error("it has format version {0}, and was written by a newer Warren")]
    NewerFormat(u8),
    #[error("checkpoint.a and checkpoint.b are both missing or damaged; restore it from a backup")]
    NoCheckpoint,
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone)]
pub struct Storage(Arc<Shared>);

pub struct Shared {
    host: Host,
    layout: Layout,
    limits: Limits,
    salt: u64,
    metrics: Metrics,
    budget: Arc<Budget>,
    journal: Journal,
    files: Files,
    /// Held for a whole round, so whoever holds it also sees a journal that does not shrink.
    checkpoint: Arc<tokio::sync::Mutex<Checkpoint>>,
    /// The logs that have changed since their last snapshot.
    changed: Mutex<BTreeMap<LogId, Arc<Slot>>>,
    chores: Notify,
    has_lost_records: AtomicBool,
    wants_round: AtomicBool,
    round_at: AtomicU64,
    last_segment: AtomicU64,
    disk_alarm: watch::Sender<bool>,
    failure: watch::Sender<Option<String>>,
    /// Each background thread holds a receiver until it ends.
    closing: watch::Sender<bool>,
    _lock: Box<dyn Debug + Send + Sync>,
}

impl Deref for Storage {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// A data directory that no other process can open until this is dropped.
pub struct LockedDirectory {
    layout: Layout,
    lock: Box<dyn Debug + Send + Sync>,
}

impl LockedDirectory {
    /// Creates it if it is missing. Blocks.
    pub fn new(host: &Host, directory: &Path) -> Result<Self, OpenError> {
        let layout = Layout {
            disk: host.disk.clone(),
            root: directory.to_owned(),
        };
        layout.create()?;
        let lock = host
            .disk
            .lock(&layout.lock())
            .map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => OpenError::Locked,
                _ => error.into(),
            })?;
        Ok(Self { layout, lock })
    }

    pub fn path(&self) -> &Path {
        &self.layout.root
    }
}

impl Storage {
    /// Recovers every log in the directory, and starts the journal. Blocks.
    pub fn open<S: Recover>(
        host: &Host,
        LockedDirectory { layout, lock }: LockedDirectory,
        limits: Limits,
        registry: &Registry,
    ) -> Result<(Self, BTreeMap<LogId, Recovered<S>>), OpenError> {
        let checkpoint = Checkpoint::load(&layout, host.random.next_u64())?;

        let storage = Self(Arc::new(Shared {
            host: host.clone(),
            files: Files::new(layout.clone(), limits.journal_file_size),
            layout,
            limits,
            salt: checkpoint.salt,
            metrics: Metrics::new(registry)?,
            budget: Budget::new(limits.memory_budget),
            journal: Journal::default(),
            checkpoint: Arc::new(checkpoint.into()),
            changed: Mutex::default(),
            chores: Notify::new(),
            has_lost_records: AtomicBool::new(false),
            wants_round: AtomicBool::new(true),
            round_at: AtomicU64::new(limits.checkpoint_after),
            last_segment: AtomicU64::new(0),
            disk_alarm: watch::Sender::new(false),
            failure: watch::Sender::new(None),
            closing: watch::Sender::new(false),
            _lock: lock,
        }));

        let logs = storage.start()?;
        Ok((storage, logs))
    }

    fn start<S: Recover>(&self) -> io::Result<BTreeMap<LogId, Recovered<S>>> {
        let checkpoint = self.checkpoint.try_lock().map_err(io::Error::other)?;
        let last_segment = recovery::remove_stray_segments(self, &checkpoint)?;
        self.last_segment.store(last_segment, Ordering::Relaxed);

        let (logs, replayed) = recovery::rebuild(self, &checkpoint, None)?;
        if replayed.batches_lost > 0 {
            self.metrics
                .journal_batches_lost
                .inc_by(replayed.batches_lost);
            tracing::error!(
                batches = replayed.batches_lost,
                "the journal is damaged: what these batches held is lost, and the rest is served"
            );
        }

        let floor = Boundary {
            sequence: checkpoint.start.sequence,
            batch: replayed.next_batch,
        };
        drop(checkpoint);
        let file = self.files.resume(replayed.files, floor)?;
        self.journal.resume(replayed.last_record);
        self.check_free_space();

        let writer = Writer::new(self.clone(), file, floor.batch);
        self.spawn("journal", move || writer.run())?;
        let retirement = Retirement::new(self.clone());
        self.spawn("checkpoint", move || retirement.run())?;
        Ok(logs)
    }

    fn spawn<F>(
        &self,
        name: &'static str,
        task: impl FnOnce() -> F + Send + 'static,
    ) -> io::Result<()>
    where
        F: Future<Output = io::Result<()>> + 'static,
    {
        use futures_util::FutureExt;

        let storage = self.clone();
        let running = self.closing.subscribe();
        self.host.spawn_thread(name, move || async move {
            let outcome = std::panic::AssertUnwindSafe(task()).catch_unwind().await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(io::Error::other("panic"))) {
                let cause = format!("the {name} cannot be written: {error}");
                storage.failure.send_replace(Some(cause));
            }
            drop((storage, running));
        })
    }

    /// Rebuilds one log whose owner has failed and dropped its writer.
    pub async fn recover<S>(&self, log: LogId) -> io::Result<Recovered<S>>
    where
        S: Recover + Send + 'static,
    {
        let mut checkpoint = self.checkpoint.clone().lock_owned().await;
        let until = self.journal.flush().await;

        let storage = self.clone();
        let rebuild = move || {
            // Only the failed owner knew of the segments that no snapshot names.
            let mut strays = storage.layout.segment_files()?;
            strays.retain(|&(owner, number)| owner == log && !checkpoint.names(log, number));
            checkpoint.dead.extend(strays);
            storage.wants_round.store(true, Ordering::Relaxed);

            let (mut logs, _) = recovery::rebuild(&storage, &checkpoint, Some((log, until)))?;
            match logs.remove(&log) {
                Some(recovered) => Ok(recovered),
                None => {
                    let state = S::restore(&storage, log, None)?;
                    Ok(Recovered::new(&storage, log, state, until))
                }
            }
        };
        self.host.unblock(rebuild).await
    }

    pub async fn wait_synced(&self, number: RecordNumber) {
        self.journal.wait_synced(number).await;
    }

    /// Pending while checkpoints lag so far behind that publishers should wait for them.
    pub fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        self.journal.poll_room(context.waker())
    }

    /// Whether recovery has come to a gap in the journal. Any log may then lack records.
    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records.load(Ordering::Relaxed)
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn disk_free(&self) -> i64 {
        self.metrics.disk_free_bytes.get()
    }

    /// True while the disk is nearly full.
    pub fn disk_alarm(&self) -> watch::Receiver<bool> {
        self.disk_alarm.subscribe()
    }

    /// Resolves, with the cause, when nothing more can be stored.
    pub async fn failure(&self) -> String {
        let mut failure = self.failure.subscribe();
        let cause = failure.wait_for(Option::is_some).await;
        cause
            .ok()
            .and_then(|cause| cause.clone())
            .unwrap_or_default()
    }

    /// Syncs all that has been appended, and ends the background threads.
    pub async fn close(&self) {
        self.closing.send_replace(true);
        self.journal.close();
        self.chores.notify_one();
        self.closing.closed().await;
    }

    fn is_closing(&self) -> bool {
        *self.closing.borrow()
    }

    async fn closing(&self) {
        let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
    }

    fn framing(&self, kind: Kind, file: u64) -> Framing {
        Framing {
            kind,
            salt: self.salt,
            file,
        }
    }
}

/// MessagePack, with structs as arrays. A later version may append fields that have defaults.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(96);
    // Writing to memory fails only for a type that MessagePack can't express, which is a bug.
    rmp_serde::encode::write(&mut bytes, value).expect("stored types can be encoded");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Decodes a value from the front of `bytes`, and leaves what follows it.
pub fn decode_prefix<T: DeserializeOwned>(bytes: &mut &[u8]) -> io::Result<T> {
    rmp_serde::from_read(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
