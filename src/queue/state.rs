//! The part of a queue that its log makes durable. It is a pure function of the commands.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::request::{ChannelId, Sequence};
use crate::log::StateMachine;
use crate::message::Batch;
use crate::storage::{
    self, LogId, MessageStore, Position, Ranges, Record, Snapshot, Storage, StoreSnapshot, Urgency,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Enqueue(Enqueue),
    Remove(SmallVec<[Range<Position>; 1]>),
    /// No position from this one on has been delivered.
    Mark(Position),
    /// The same, for a mark that moves back.
    Retreat(Position),
    /// The channel will resend and reclaim nothing.
    Forget(ChannelId),
    /// The channel may hold deliveries, so a new leader should wait for it to name them.
    Expect(ChannelId),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Enqueue {
    pub channel: ChannelId,
    pub first: Sequence,
    pub awaited: Sequence,
    /// Keeps later positions right when a replay lacks earlier messages, such as transient ones.
    pub position_min: Position,
    pub is_persistent: bool,
    #[serde(skip)]
    pub batches: SmallVec<[Batch; 1]>,
}

#[derive(Debug)]
pub enum Outcome {
    Enqueued {
        channel: ChannelId,
        /// The channel's next number.
        next: Sequence,
        positions: Range<Position>,
    },
    Other,
}

pub struct QueueState {
    store: MessageStore,
    /// The number that each publishing channel must send next.
    publishers: BTreeMap<ChannelId, Sequence>,
    holders: BTreeSet<ChannelId>,
    mark: Position,
    /// The next message's position. The store is further on while a replica catches up.
    next: Position,
}

/// All but the messages.
#[derive(Serialize, Deserialize)]
struct Summary {
    publishers: Vec<(ChannelId, Sequence)>,
    holders: BTreeSet<ChannelId>,
    mark: Position,
    next: Position,
}

impl QueueState {
    pub fn messages(&self) -> &MessageStore {
        &self.store
    }

    pub fn mark(&self) -> Position {
        self.mark
    }

    /// Every channel that it remembers, some twice.
    pub fn channels(&self) -> impl Iterator<Item = ChannelId> {
        self.publishers.keys().chain(&self.holders).copied()
    }

    pub fn holders(&self) -> &BTreeSet<ChannelId> {
        &self.holders
    }

    fn summary(&self) -> Summary {
        Summary {
            publishers: self.publishers.clone().into_iter().collect(),
            holders: self.holders.clone(),
            mark: self.mark,
            next: self.next,
        }
    }

    fn adopt(&mut self, summary: Summary) {
        self.publishers = summary.publishers.into_iter().collect();
        (self.holders, self.mark, self.next) = (summary.holders, summary.mark, summary.next);
    }

    /// Takes only the channel's next number. A repeat is confirmed again but not stored again.
    fn enqueue(&mut self, enqueue: Enqueue) -> Outcome {
        let next = self.publishers.entry(enqueue.channel).or_default();
        *next = enqueue.awaited.max(*next);
        self.next = self.next.max(enqueue.position_min);
        self.store.skip_to(self.next);

        let start = self.next;
        let mut sequence = enqueue.first;
        for mut batch in enqueue.batches {
            if sequence > *next {
                break;
            }

            let count = batch.count();
            if sequence < *next {
                batch.split_to(*next - sequence, usize::MAX);
            }
            sequence += count;
            *next = sequence.max(*next);

            let first = self.next;
            self.next += batch.count();
            self.store.append_at(first, batch, enqueue.is_persistent);
        }

        Outcome::Enqueued {
            channel: enqueue.channel,
            next: *next,
            positions: start..self.next,
        }
    }
}

impl StateMachine for QueueState {
    type Command = Command;
    type Outcome = Outcome;

    fn new(storage: &Storage, log: LogId) -> Self {
        Self {
            store: MessageStore::new(storage, log),
            publishers: BTreeMap::new(),
            holders: BTreeSet::new(),
            mark: 0,
            next: 0,
        }
    }

    fn restore(storage: &Storage, log: LogId, snapshot: &[u8]) -> io::Result<Self> {
        let (store, summary): (StoreSnapshot, Summary) = storage::decode(snapshot)?;
        let mut state = Self::new(storage, log);

        state.store = MessageStore::restore(storage, log, store)?;
        state.adopt(summary);
        Ok(state)
    }

    fn snapshot(&mut self) -> Snapshot {
        let summary = self.summary();
        self.store
            .snapshot(|store| storage::encode(&(store, summary)))
    }

    fn encode(command: &Command) -> Record {
        let bodies = match command {
            Command::Enqueue(enqueue) => &enqueue.batches[..],
            _ => &[],
        };

        Record {
            head: storage::encode(command),
            bodies: bodies.iter().map(|batch| batch.bytes().clone()).collect(),
        }
    }

    fn decode(mut head: &[u8], bodies: &[Bytes]) -> io::Result<Command> {
        let mut command = storage::decode_prefix(&mut head)?;

        if let Command::Enqueue(enqueue) = &mut command {
            let following = (!head.is_empty()).then(|| Bytes::copy_from_slice(head));
            for body in following.into_iter().chain(bodies.iter().cloned()) {
                enqueue
                    .batches
                    .push(Batch::parse(body).map_err(io::Error::other)?);
            }
        }
        Ok(command)
    }

    fn urgency(&self, command: &Command) -> Option<Urgency> {
        match command {
            Command::Enqueue(enqueue) => enqueue.is_persistent.then_some(Urgency::Now),
            Command::Remove(_) => self.store.has_persistent().then_some(Urgency::Soon),
            Command::Mark(_) | Command::Expect(_) => Some(Urgency::Now),
            Command::Retreat(_) | Command::Forget(_) => Some(Urgency::Soon),
        }
    }

    fn apply(&mut self, command: Command) -> Outcome {
        match command {
            Command::Enqueue(enqueue) => return self.enqueue(enqueue),
            Command::Remove(ranges) => ranges.into_iter().for_each(|part| self.store.remove(part)),
            Command::Mark(mark) | Command::Retreat(mark) => self.mark = mark,
            Command::Expect(channel) => self.holders.extend([channel]),
            Command::Forget(channel) => {
                self.publishers.remove(&channel);
                self.holders.remove(&channel);
            }
        }
        Outcome::Other
    }

    fn store(&mut self) -> &mut MessageStore {
        &mut self.store
    }

    fn export(&self) -> Bytes {
        storage::encode(&(self.store.live(), self.summary())).into()
    }

    fn install(&mut self, state: &[u8]) -> io::Result<()> {
        let (live, summary): (Ranges, Summary) = storage::decode(state)?;

        let mut removed: Ranges = self.store.live().within(0..summary.next).collect();
        live.iter().for_each(|range| removed.remove(range));
        removed.iter().for_each(|range| self.store.remove(range));
        self.adopt(summary);
        Ok(())
    }

    /// The mark stays: should this copy ever be served as it is, it still tells what was delivered.
    fn rewind(&mut self) {
        self.publishers.clear();
        self.holders.clear();
        self.next = 0;
    }
}
