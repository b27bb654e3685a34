//! The background thread that lets journal files and dead segments go, and watches free space.
//!
//! A round asks each changed log for a snapshot, syncs the segments that these name, syncs their
//! directory, writes the checkpoint, and only then reuses journal files and removes segments.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use warren_cluster::host::Access;

use super::checkpoint::{Checkpoint, StoredSnapshot};
use super::log_writer::Answer;
use super::{LogId, Storage};

/// How often free space is read, and how long dead segments wait for a round at most.
const TICK: Duration = Duration::from_secs(1);

/// The journal may grow to this many times the checkpoint's size, which bounds the cost of
/// rewriting a large checkpoint.
const JOURNAL_PER_CHECKPOINT_BYTE: u64 = 4;

/// Publishers wait once the journal is this many times the size at which a round starts.
const CONGESTION_FACTOR: u64 = 3;

pub struct Retirement {
    storage: Storage,
    /// Segments that some snapshot has named, even one that was never stored.
    named: BTreeMap<LogId, BTreeSet<u64>>,
}

impl Storage {
    pub(super) fn journal_has_changed(&self) {
        let round_at = self.round_at.load(Ordering::Relaxed);
        let is_congested = self.files.closed_size() > round_at * CONGESTION_FACTOR;
        self.journal.set_congested(is_congested);
        self.chores.notify_one();
    }

    pub(super) fn check_free_space(&self) {
        match self.layout.disk.free_bytes(&self.layout.root) {
            Ok(free) => {
                let is_low = free < self.limits.disk_free_min;
                self.metrics.disk_free_bytes.set(free as i64);
                self.disk_alarm
                    .send_if_modified(|alarm| std::mem::replace(alarm, is_low) != is_low);
            }
            Err(error) => tracing::warn!(%error, "cannot read the disk's free space"),
        }
    }
}

impl Retirement {
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            named: BTreeMap::new(),
        }
    }

    pub async fn run(mut self) -> io::Result<()> {
        let storage = self.storage.clone();
        let mut last_round = Instant::now();
        let mut has_failed = false;

        while !storage.is_closing() {
            storage.check_free_space();
            let spare = storage.files.prepare_spare();
            tolerate_shortage(spare)?;

            let is_long = storage.files.closed_size() >= storage.round_at.load(Ordering::Relaxed);
            let is_wanted = last_round.elapsed() >= TICK
                && (has_failed || storage.wants_round.swap(false, Ordering::Relaxed));
            if (is_long && !has_failed) || is_wanted {
                has_failed = !tolerate_shortage(self.round().await)?.unwrap_or(false);
                last_round = Instant::now();
                storage.journal_has_changed();
            }

            let _ = timeout(TICK, storage.chores.notified()).await;
        }
        Ok(())
    }

    /// False if some log gave no snapshot, so that the journal could not shrink.
    async fn round(&mut self) -> io::Result<bool> {
        let storage = self.storage.clone();
        let mut checkpoint = storage.checkpoint.lock().await;

        // Every record in an earlier file was appended, and its log marked, before this point.
        let boundary = storage.files.current();
        let changed = std::mem::take(&mut *storage.changed.lock());
        let questions: Vec<_> = changed.values().map(|slot| slot.ask()).collect();

        let mut is_complete = true;
        for (slot, question) in changed.values().zip(questions) {
            let answer = tokio::select! {
                biased;
                answer = question => answer.ok(),
                () = storage.closing() => return Ok(false),
            };

            let is_taken = match answer {
                Some(answer) => {
                    let taken = self.take(slot.log, answer, &mut checkpoint).await;
                    tolerate_shortage(taken)?.unwrap_or(false)
                }
                None => false,
            };
            if !is_taken {
                is_complete = false;
                slot.mark_changed(&storage);
            }
        }

        if is_complete {
            checkpoint.start = boundary;
        }
        storage
            .layout
            .disk
            .sync_directory(&storage.layout.segments())?;
        checkpoint.write(&storage.layout)?;

        let round_at = checkpoint.size * JOURNAL_PER_CHECKPOINT_BYTE;
        let round_at = round_at.max(storage.limits.checkpoint_after);
        storage.round_at.store(round_at, Ordering::Relaxed);

        storage.files.retire(checkpoint.start)?;
        for (log, number) in checkpoint.dead.drain(..) {
            storage.layout.discard(&storage.layout.segment(log, number));
        }
        Ok(is_complete)
    }

    /// Puts a log's answer in the checkpoint, once all that it names is durable.
    async fn take(
        &mut self,
        log: LogId,
        answer: Answer,
        checkpoint: &mut Checkpoint,
    ) -> io::Result<bool> {
        let layout = &self.storage.layout;
        let named = self.named.entry(log).or_default();
        let before = checkpoint.logs.get(&log).map(|stored| &stored.segments);
        named.extend(before.into_iter().flat_map(BTreeMap::keys));

        match answer {
            Answer::Deleted => {
                checkpoint.logs.remove(&log);
            }
            Answer::Snapshot(through, snapshot) => {
                named.extend(snapshot.segments.keys());
                for written in snapshot.written {
                    if written.await.is_err() {
                        return Ok(false);
                    }
                }

                for (&number, size) in &snapshot.segments {
                    if before.and_then(|before| before.get(&number)) != Some(size) {
                        let path = layout.segment(log, number);
                        match layout.disk.open(&path, Access::Read) {
                            // Its reader reports what was lost with it.
                            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                            // Never tried again: a second sync can succeed without the data.
                            file => file?.sync().map_err(io::Error::other)?,
                        }
                    }
                }
                named.retain(|number| !snapshot.segments.contains_key(number));

                let stored = StoredSnapshot {
                    through,
                    state: snapshot.state,
                    segments: snapshot.segments,
                };
                checkpoint.logs.insert(log, stored);
            }
        }

        let dead = self.named.remove(&log).into_iter().flatten();
        checkpoint.dead.extend(dead.map(|number| (log, number)));
        Ok(true)
    }
}

/// A full disk or a full descriptor table passes, and the work is tried again. Anything else
/// stops the node, because what the disk holds is then unknown.
fn tolerate_shortage<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use rustix::io::Errno;

    match result {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if error.kind() == io::ErrorKind::StorageFull
                || matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::MFILE | Errno::NFILE)
                ) =>
        {
            tracing::error!(%error, "cannot shrink the journal; will try again");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
