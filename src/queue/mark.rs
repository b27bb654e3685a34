//! Keeps a durable mark ahead of deliveries, so that `redelivered` is never false wrongly after a
//! crash, and yet no delivery in a steady flow waits for a sync.

use std::task::Context;

use super::state::{Command, QueueState};
use crate::log::{Log, Ticket};
use crate::storage::Position;

/// How far ahead the mark runs. After a crash, that many may be flagged needlessly, so the lead
/// starts small and grows with what has been delivered.
const LEAD_MIN: u64 = 16;
const LEAD_MAX: u64 = 32_768;

pub struct Mark {
    durable: Position,
    pending: Option<(Ticket, Position)>,
}

impl Mark {
    pub fn new(durable: Position) -> Self {
        Self {
            durable,
            pending: None,
        }
    }

    /// The first position that may not be delivered yet.
    pub fn limit(&self, log: &Log<QueueState>) -> Position {
        let is_needed = log.is_durable() && log.machine().messages().has_persistent();
        if is_needed {
            self.durable
        } else {
            Position::MAX
        }
    }

    pub fn pending(&self) -> Option<Ticket> {
        self.pending.map(|(ticket, _)| ticket)
    }

    /// Takes in a raise that has become durable. True if there was one.
    pub fn poll(&mut self, log: &mut Log<QueueState>, context: &mut Context<'_>) -> bool {
        let is_durable = |&mut (ticket, _): &mut _| log.poll_durable(ticket, context);
        let raised = self.pending.take_if(is_durable);
        raised.inspect(|&(_, mark)| self.durable = mark).is_some()
    }

    /// `next` is the next new position to deliver, after `delivered` others.
    pub fn keep_ahead(&mut self, log: &mut Log<QueueState>, next: Position, delivered: u64) {
        let lead = (delivered * 4).clamp(LEAD_MIN, LEAD_MAX);

        if self.pending.is_none() && next + lead / 2 > self.limit(log) {
            let ticket = log.propose(Command::Mark(next + lead));
            self.pending = Some((ticket, next + lead));
        }
    }

    /// Brings the mark back to what was really delivered, for when nobody consumes.
    pub fn retreat(&mut self, log: &mut Log<QueueState>, delivered_end: Position) {
        if self.pending.map_or(self.durable, |(_, mark)| mark) > delivered_end {
            log.propose(Command::Retreat(delivered_end));
            self.durable = self.durable.min(delivered_end);
            self.pending = None;
        }
    }
}
