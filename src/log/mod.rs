//! The durable log beneath a state machine. It knows nothing of what the machine does.
//!
//! The owner proposes commands, takes their outcomes in order as they are applied, and learns
//! through tickets when each would survive a crash.

mod timer;

use std::collections::VecDeque;
use std::io;
use std::task::Context;

pub use self::timer::Timer;
use crate::storage::{
    LogId, LogWriter, MessageStore, Record, RecordNumber, Recover, Recovered, Snapshot, Storage,
    Urgency,
};

/// State that is a pure function of the commands applied to it.
pub trait StateMachine: Sized + Send + 'static {
    type Command;
    type Outcome;

    fn new(storage: &Storage, log: LogId) -> Self;

    fn restore(storage: &Storage, log: LogId, snapshot: &[u8]) -> io::Result<Self>;

    fn snapshot(&mut self) -> Snapshot;

    fn encode(command: &Self::Command) -> Record;

    fn decode(record: &[u8]) -> io::Result<Self::Command>;

    /// How soon a command must be on disk. `None` if a restart may forget it.
    fn urgency(&self, command: &Self::Command) -> Option<Urgency>;

    fn apply(&mut self, command: Self::Command) -> Self::Outcome;

    /// Where the machine keeps message bodies.
    fn store(&mut self) -> &mut MessageStore;
}

/// Stands for a proposal and all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(RecordNumber);

/// A machine that recovery is bringing back.
pub struct Replay<M>(M);

impl<M: StateMachine> Recover for Replay<M> {
    fn restore(storage: &Storage, log: LogId, snapshot: Option<&[u8]>) -> io::Result<Self> {
        match snapshot {
            Some(snapshot) => M::restore(storage, log, snapshot).map(Self),
            None => Ok(Self(M::new(storage, log))),
        }
    }

    fn replay(&mut self, record: &[u8]) -> io::Result<()> {
        self.0.apply(M::decode(record)?);
        self.0.store().page_blocking()
    }
}

pub struct Log<M: StateMachine> {
    machine: M,
    /// `None` for state that ends with the process.
    writer: Option<LogWriter>,
    /// The last proposal that someone may wait for.
    awaited: Ticket,
    applied: VecDeque<(Ticket, M::Outcome)>,
}

impl<M: StateMachine> Log<M> {
    pub fn transient(storage: &Storage, log: LogId) -> Self {
        Self::new(M::new(storage, log), None)
    }

    pub fn durable(storage: &Storage, log: LogId) -> Self {
        Self::new(M::new(storage, log), Some(LogWriter::new(storage, log)))
    }

    pub fn recovered(Recovered { state, writer }: Recovered<Replay<M>>) -> Self {
        Self::new(state.0, Some(writer))
    }

    fn new(machine: M, writer: Option<LogWriter>) -> Self {
        Self {
            machine,
            writer,
            awaited: Ticket::default(),
            applied: VecDeque::new(),
        }
    }

    pub fn is_durable(&self) -> bool {
        self.writer.is_some()
    }

    pub fn machine(&self) -> &M {
        &self.machine
    }

    pub fn store(&mut self) -> &mut MessageStore {
        self.machine.store()
    }

    pub fn propose(&mut self, command: M::Command) -> Ticket {
        if let Some(writer) = &mut self.writer
            && let Some(urgency) = self.machine.urgency(&command)
        {
            let number = writer.append(M::encode(&command), urgency);
            if urgency == Urgency::Now {
                self.awaited = Ticket(number);
            }
        }

        let outcome = self.machine.apply(command);
        self.applied.push_back((self.awaited, outcome));
        self.awaited
    }

    pub fn next_applied(&mut self) -> Option<(Ticket, M::Outcome)> {
        self.applied.pop_front()
    }

    /// A ticket for everything proposed so far, even what could have waited.
    pub fn ticket_for_all(&mut self) -> Ticket {
        if let Some(writer) = &self.writer {
            self.awaited = Ticket(writer.last());
        }
        self.awaited
    }

    /// Whether a ticket's proposals are durable. If not, the task is woken when they are.
    pub fn poll_durable(&mut self, ticket: Ticket, context: &mut Context<'_>) -> bool {
        let writer = self.writer.as_mut();
        writer.is_none_or(|writer| writer.poll_synced(ticket.0, context).is_ready())
    }

    /// Does the log's part in checkpoints.
    pub fn poll_checkpoint(&mut self, context: &mut Context<'_>) {
        let Some(writer) = &self.writer else {
            return;
        };

        if let std::task::Poll::Ready(request) = writer.poll_snapshot_request(context) {
            writer.answer(request, writer.last(), self.machine.snapshot());
        }
        if self.machine.store().take_checkpoint_wish() {
            writer.want_checkpoint();
        }
    }

    /// Ends the log for good, and frees all that it holds on disk.
    pub async fn delete(mut self) {
        self.machine.store().erase().await;
        if let Some(writer) = self.writer {
            writer.delete();
        }
    }
}
