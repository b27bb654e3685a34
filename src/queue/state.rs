//! The part of a queue that its log makes durable. It is a pure function of the commands.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::request::{ChannelId, Sequence};
use crate::log::StateMachine;
use crate::message::Batch;
use crate::storage::{
    self, LogId, MessageStore, Position, Record, Snapshot, Storage, StoreSnapshot, Urgency,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Enqueue(Enqueue),
    Remove(SmallVec<[Range<Position>; 1]>),
    /// No position from this one on has been delivered.
    Mark(Position),
    /// The channel will resend nothing.
    Forget(ChannelId),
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
    mark: Position,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    store: StoreSnapshot,
    publishers: Vec<(ChannelId, Sequence)>,
    mark: Position,
}

impl QueueState {
    pub fn messages(&self) -> &MessageStore {
        &self.store
    }

    pub fn mark(&self) -> Position {
        self.mark
    }

    pub fn publishers(&self) -> impl Iterator<Item = ChannelId> {
        self.publishers.keys().copied()
    }

    pub fn has_publisher(&self, channel: ChannelId) -> bool {
        self.publishers.contains_key(&channel)
    }

    /// Takes only the channel's next number. A repeat is confirmed again but not stored again.
    fn enqueue(&mut self, enqueue: Enqueue) -> Outcome {
        let next = self.publishers.entry(enqueue.channel).or_default();
        *next = enqueue.awaited.max(*next);
        self.store.skip_to(enqueue.position_min);

        let start = self.store.tail();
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
            self.store.append(batch, enqueue.is_persistent);
        }

        Outcome::Enqueued {
            channel: enqueue.channel,
            next: *next,
            positions: start..self.store.tail(),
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
            mark: 0,
        }
    }

    fn restore(storage: &Storage, log: LogId, snapshot: &[u8]) -> io::Result<Self> {
        let stored: Stored = storage::decode(snapshot)?;

        Ok(Self {
            store: MessageStore::restore(storage, log, stored.store)?,
            publishers: stored.publishers.into_iter().collect(),
            mark: stored.mark,
        })
    }

    fn snapshot(&mut self) -> Snapshot {
        self.store.snapshot(|store| {
            storage::encode(&Stored {
                store,
                publishers: self.publishers.clone().into_iter().collect(),
                mark: self.mark,
            })
        })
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

    fn decode(mut record: &[u8]) -> io::Result<Command> {
        let mut command = storage::decode_prefix(&mut record)?;

        if let Command::Enqueue(enqueue) = &mut command {
            let batch = Batch::parse(Bytes::copy_from_slice(record));
            enqueue.batches.push(batch.map_err(io::Error::other)?);
        }
        Ok(command)
    }

    fn urgency(&self, command: &Command) -> Option<Urgency> {
        match command {
            Command::Enqueue(enqueue) => enqueue.is_persistent.then_some(Urgency::Now),
            Command::Remove(_) => self.store.has_persistent().then_some(Urgency::Soon),
            Command::Mark(mark) if *mark > self.mark => Some(Urgency::Now),
            Command::Mark(_) | Command::Forget(_) => Some(Urgency::Soon),
        }
    }

    fn apply(&mut self, command: Command) -> Outcome {
        match command {
            Command::Enqueue(enqueue) => return self.enqueue(enqueue),
            Command::Remove(ranges) => ranges.into_iter().for_each(|part| self.store.remove(part)),
            Command::Mark(mark) => self.mark = mark,
            Command::Forget(channel) => drop(self.publishers.remove(&channel)),
        }
        Outcome::Other
    }

    fn store(&mut self) -> &mut MessageStore {
        &mut self.store
    }
}
