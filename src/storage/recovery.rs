//! Rebuilds logs from the checkpoint and the journal after it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::checkpoint::Checkpoint;
use super::journal::{self, RecordNumber, Replayed};
use super::{LogId, LogWriter, Storage};

/// State that a snapshot and the records after it bring back. Both steps may block.
pub trait Recover: Sized {
    fn restore(storage: &Storage, log: LogId, snapshot: Option<&[u8]>) -> io::Result<Self>;

    fn replay(&mut self, record: &[u8]) -> io::Result<()>;
}

pub struct Recovered<S> {
    pub state: S,
    pub writer: LogWriter,
}

impl<S> Recovered<S> {
    pub(super) fn new(storage: &Storage, log: LogId, state: S, through: RecordNumber) -> Self {
        let mut writer = LogWriter::new(storage, log);
        writer.recovered_through(through);
        Self { state, writer }
    }
}

struct Rebuilding<S> {
    state: S,
    through: RecordNumber,
}

/// Rebuilds every log, or `only` one up to a record.
pub(super) fn rebuild<S: Recover>(
    storage: &Storage,
    checkpoint: &Checkpoint,
    only: Option<(LogId, RecordNumber)>,
) -> io::Result<(BTreeMap<LogId, Recovered<S>>, Replayed)> {
    let is_wanted = |log: LogId| only.is_none_or(|(only, _)| only == log);
    let mut logs = BTreeMap::new();

    for (&log, snapshot) in checkpoint.logs.iter().filter(|(log, _)| is_wanted(**log)) {
        let state = S::restore(storage, log, Some(&snapshot.state))?;
        let through = snapshot.through;
        logs.insert(log, Rebuilding { state, through });
    }

    let until = only.map(|(_, until)| until);
    let mut deleted = BTreeSet::new();
    let mut replayed = journal::replay(storage, checkpoint.start, until, |log, number, record| {
        if !is_wanted(log) || logs.get(&log).is_some_and(|known| number <= known.through) {
            return Ok(());
        }
        if record.is_empty() {
            logs.remove(&log);
            deleted.insert(log);
            return Ok(());
        }

        let rebuilding = match logs.entry(log) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Rebuilding {
                state: S::restore(storage, log, None)?,
                through: number,
            }),
        };
        rebuilding.through = number;
        rebuilding.state.replay(record)
    })?;

    // A snapshot may be ahead of the journal's last sync.
    let ahead = checkpoint.logs.values().map(|snapshot| snapshot.through);
    replayed.last_record = ahead.fold(replayed.last_record, RecordNumber::max);

    deleted.retain(|log| !logs.contains_key(log));
    // Replay may have paged a log out before it came to the deletion.
    for (log, number) in storage.layout.segment_files()? {
        if deleted.contains(&log) && !checkpoint.names(log, number) {
            storage.layout.discard(&storage.layout.segment(log, number));
        }
    }
    for log in deleted {
        LogWriter::new(storage, log).delete();
    }
    let recovered = logs
        .into_iter()
        .map(|(log, Rebuilding { state, through })| {
            (log, Recovered::new(storage, log, state, through))
        });
    Ok((recovered.collect(), replayed))
}

/// Removes the segments that no snapshot names, and returns the highest number among them all.
pub(super) fn remove_stray_segments(storage: &Storage, checkpoint: &Checkpoint) -> io::Result<u64> {
    let named = checkpoint.logs.values().flat_map(|log| log.segments.keys());
    let mut highest = named.max().copied().unwrap_or(0);

    for (log, number) in storage.layout.segment_files()? {
        highest = highest.max(number);
        if !checkpoint.names(log, number) {
            storage.layout.discard(&storage.layout.segment(log, number));
        }
    }
    Ok(highest)
}
