//! Gathers a leader's commands into Raft entries: all that is proposed while one entry is
//! being committed is the next.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use warren_cluster::Frame;

use super::Ticket;
use crate::storage::{self, Record};

/// Keeps entries small enough to pipeline. One command may exceed it.
const ENTRY_SIZE_MAX: usize = 512 << 10;

/// An entry of this size is worth its fixed cost, and need not wait for the one before it.
const PIPELINED_SIZE_MIN: usize = 64 << 10;

/// Each command's head, and how many of the entry's bodies are its.
type Heads = Vec<(Bytes, usize)>;

/// A ticket is an entry's number since the replica began to serve.
#[derive(Default)]
pub struct Proposals {
    heads: Heads,
    bodies: Vec<Bytes>,
    size: usize,
    is_urgent: bool,
    sealed: VecDeque<Frame>,
    sealed_count: u64,
    applied_count: u64,
}

impl Proposals {
    pub fn push(&mut self, Record { head, bodies }: Record, is_urgent: bool) -> Ticket {
        if self.size >= ENTRY_SIZE_MAX {
            self.seal();
        }

        self.size += head.len() + bodies.iter().map(Bytes::len).sum::<usize>();
        self.is_urgent |= is_urgent;
        self.heads.push((head.into(), bodies.len()));
        self.bodies.extend(bodies);
        Ticket(self.sealed_count + 1)
    }

    /// Lets nothing wait any longer, and returns a ticket for all of it.
    pub fn hurry(&mut self) -> Ticket {
        if self.is_gathering() {
            self.seal();
        }
        Ticket(self.sealed_count)
    }

    /// A ticket for an entry that starts now, even if it has to be an empty one.
    pub fn fresh_ticket(&mut self) -> Ticket {
        self.is_urgent = true;
        Ticket(self.sealed_count + 1)
    }

    pub fn is_gathering(&self) -> bool {
        self.is_urgent || !self.heads.is_empty()
    }

    pub fn next_entry(&mut self) -> Option<Frame> {
        let is_idle = self.applied_count == self.sealed_count;
        if self.is_urgent && (is_idle || self.size >= PIPELINED_SIZE_MIN) {
            self.seal();
        }
        self.sealed.pop_front()
    }

    pub fn count_applied(&mut self) {
        self.applied_count += 1;
    }

    pub fn is_applied(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.applied_count
    }

    fn seal(&mut self) {
        self.sealed.push_back(Frame {
            envelope: storage::encode(&self.heads).into(),
            bodies: std::mem::take(&mut self.bodies),
        });
        self.heads.clear();
        (self.size, self.is_urgent) = (0, false);
        self.sealed_count += 1;
    }
}

/// Visits each command of an entry.
pub fn unpack(
    entry: &Frame,
    mut visit: impl FnMut(&[u8], &[Bytes]) -> io::Result<()>,
) -> io::Result<()> {
    let mut bodies = &entry.bodies[..];

    for (head, count) in storage::decode::<Heads>(&entry.envelope)? {
        visit(
            &head,
            bodies
                .split_off(..count)
                .ok_or(io::ErrorKind::InvalidData)?,
        )?;
    }
    Ok(())
}
