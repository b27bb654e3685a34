//! The journal's thread: takes what is pending, writes it as one batch, syncs, and tells the waiters.

use std::io;
use std::task::Waker;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::files::{OpenFile, SectorBuffer};
use super::{RECORD_HEADER_SIZE, Record, RecordNumber};
use crate::storage::frame::{HEADER_SIZE, Kind};
use crate::storage::{LogId, RETRY_DELAY, Storage};

/// Bounds the write buffer and what one damaged batch can lose. One record may exceed it.
const BATCH_SIZE_MAX: usize = 2 << 20;

/// How long a record that nobody waits for may stay unwritten.
const LINGER: Duration = Duration::from_millis(20);

pub struct Writer {
    storage: Storage,
    current: OpenFile,
    offset: u64,
    next_batch: u64,
    records: Vec<(LogId, Record)>,
    buffer: SectorBuffer,
    woken: Vec<Waker>,
    /// The last batch is empty. Recovery takes a bad last batch for a torn one, so a quiet
    /// journal ends with an empty batch, which makes damage to any real one visible.
    sealed: bool,
}

enum Step {
    Write,
    Linger,
    Sleep,
    End,
}

impl Writer {
    pub fn new(storage: Storage, current: OpenFile, next_batch: u64) -> Self {
        Self {
            storage,
            current,
            offset: 0,
            next_batch,
            records: Vec::new(),
            buffer: SectorBuffer::default(),
            woken: Vec::new(),
            sealed: true,
        }
    }

    pub async fn run(mut self) -> io::Result<()> {
        let storage = self.storage.clone();
        let mut has_lingered = false;

        loop {
            match self.take_records(std::mem::take(&mut has_lingered)) {
                Step::Write => self.write_batch().await?,
                Step::Linger => {
                    has_lingered = timeout(LINGER, storage.journal.work.0.notified())
                        .await
                        .is_err();
                }
                Step::Sleep => {
                    self.buffer.release_above(0);
                    storage.journal.work.0.notified().await;
                }
                Step::End => return Ok(()),
            }
        }
    }

    fn take_records(&mut self, has_lingered: bool) -> Step {
        let journal = &self.storage.journal;
        let mut state = journal.state.lock();

        if state.pending.is_empty() && self.sealed {
            state.asleep = true;
            return if state.closing {
                Step::End
            } else {
                Step::Sleep
            };
        }
        if !(has_lingered || state.closing || state.urgent > journal.synced().0) {
            return Step::Linger;
        }

        let mut size = 0;
        while size < BATCH_SIZE_MAX
            && let Some(next) = state.pending.pop_front()
        {
            size += RECORD_HEADER_SIZE + next.1.size();
            self.records.push(next);
        }
        Step::Write
    }

    async fn write_batch(&mut self) -> io::Result<()> {
        let sizes = self.records.iter().map(|(_, record)| record.size());
        let size = HEADER_SIZE + self.records.len() * RECORD_HEADER_SIZE + sizes.sum::<usize>();
        self.make_room(size as u64);

        let first = self.storage.journal.synced().0 + 1;
        let count = self.records.len() as u64;
        let sectors = self.buffer.sectors(size);
        let (header, rest) = sectors.split_at_mut(HEADER_SIZE);
        let (payload, padding) = rest.split_at_mut(size - HEADER_SIZE);

        pack(self.records.drain(..), payload);
        padding.fill(0);
        let framing = self.storage.framing(Kind::Journal, self.current.sequence);
        header.copy_from_slice(&framing.header(self.offset, self.next_batch, first, &[payload]));

        let started = Instant::now();
        while let Err(error) = self.current.file.write_at(&[sectors], self.offset) {
            if error.kind() != io::ErrorKind::StorageFull || self.storage.is_closing() {
                return Err(error);
            }
            tracing::error!(%error, "cannot write the journal; confirms wait until there is room");
            sleep(RETRY_DELAY).await;
        }
        self.current.file.sync()?;

        let last = RecordNumber(first + count - 1);
        self.storage.journal.publish_synced(last, &mut self.woken);

        let metrics = &self.storage.metrics;
        metrics
            .sync_seconds
            .observe(started.elapsed().as_secs_f64());
        metrics.journal_bytes.inc_by(sectors.len() as u64);
        self.offset += sectors.len() as u64;
        self.next_batch += 1;
        self.sealed = count == 0;
        self.buffer.release_above(BATCH_SIZE_MAX * 2);
        Ok(())
    }

    /// Moves to a spare when the batch does not fit. With none ready the file just grows, which
    /// is slower but never waits.
    fn make_room(&mut self, size: u64) {
        let files = &self.storage.files;

        if self.offset > 0
            && self.offset + size > self.current.size
            && let Some(spare) = files.roll(self.offset, self.next_batch)
        {
            self.current = spare;
            self.offset = 0;
            self.storage.journal_has_changed();
        }

        if self.offset + size > self.current.size / 2 && files.want_spare() {
            self.storage.journal_has_changed();
        }
    }
}

fn pack(records: impl Iterator<Item = (LogId, Record)>, mut out: &mut [u8]) {
    let mut put = |bytes: &[u8]| {
        let (filled, rest) = std::mem::take(&mut out).split_at_mut(bytes.len());
        filled.copy_from_slice(bytes);
        out = rest;
    };

    for (log, record) in records {
        put(&log.0.to_le_bytes());
        put(&(record.size() as u32).to_le_bytes());
        put(&record.head);
        record.bodies.iter().for_each(|body| put(body));
    }
}
