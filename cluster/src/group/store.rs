//! openraft's log and state machine. Entries stay in memory until they are purged, and reach the
//! disk and the application through the owner.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader, RaftSnapshotBuilder, alias};

use super::replica::Change;
use super::shared::{Awaiting, Handle, Receipt, Work};
use super::types::{Entry, LogId, Membership, Meta, Types, Vote, entry_size};

/// What one request to a follower carries. One entry may exceed it.
const APPEND_SIZE_MAX: usize = 1 << 20;

/// To openraft a snapshot is only a place in the log. A transfer reads the state as it then is.
pub type Snapshot = alias::SnapshotOf<Types, Bytes>;

#[derive(Clone)]
pub struct Store(pub Handle);

impl Store {
    async fn store(&self, change: Change) -> io::Result<()> {
        let signed = self.0.borrow_mut().store(change);
        signed
            .await
            .map_err(|_| io::Error::other("the replica has stopped"))
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            meta: self.0.borrow().applied.clone(),
            snapshot: Bytes::new(),
        }
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug,
    {
        let shared = self.0.borrow();
        Ok(shared
            .entries
            .range(shared.locate(indexes))
            .cloned()
            .collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let shared = self.0.borrow();
        let mut size = 0;
        let fits = |entry: &&Entry| {
            let before = size;
            size += entry_size(entry);
            before < APPEND_SIZE_MAX
        };

        Ok(shared
            .entries
            .range(shared.locate(start..end))
            .take_while(fits)
            .cloned()
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.borrow().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let shared = self.0.borrow();

        Ok(LogState {
            last_purged_log_id: shared.purged,
            last_log_id: shared.last(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.borrow_mut().vote = Some(*vote);
        self.store(Change::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let mut shared = self.0.borrow_mut();

        // A gap follows an installed snapshot whose purge has yet to run.
        let end = shared.last().next_index();
        if entries
            .first()
            .is_some_and(|first| first.log_id.index > end)
        {
            shared.remove(..);
        }

        shared.entries_size += entries.iter().map(entry_size).sum::<usize>();
        shared.entries.extend(entries.iter().cloned());
        let receipt = Receipt(Awaiting::Raft(flushed));
        shared.push(Work::Store(Change::Append(entries), Some(receipt)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let mut shared = self.0.borrow_mut();
        shared.remove(last.next_index()..);
        shared.push(Work::Store(Change::Truncate(last.next_index()), None));
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut shared = self.0.borrow_mut();
        shared.remove(..=last.index);
        shared.purged = shared.purged.max(Some(last));
        shared.wake();
        Ok(())
    }
}

impl RaftStateMachine<Types> for Store {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let Meta {
            last_log_id,
            last_membership,
        } = self.0.borrow().applied.clone();
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            let mut shared = self.0.borrow_mut();
            shared.applied.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(new) = &entry.payload {
                shared.applied.last_membership = Membership::new(Some(entry.log_id), new.clone());
            }

            shared.push(Work::Apply(entry));
            responder
                .into_iter()
                .for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Meta, state: Bytes) -> io::Result<()> {
        self.0.borrow_mut().applied = meta.clone();
        self.store(Change::Install(meta.clone(), state)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Store {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(self.snapshot())
    }
}
