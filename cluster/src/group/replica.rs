//! What a replica keeps durably, and the records that change it.
//!
//! The application stores the records in order, beside its own state. A replica that is read back
//! has no applied entries: the application's state stands for them.

use std::collections::{BTreeSet, VecDeque};
use std::io;

use bytes::Bytes;
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, LogIdOptionExt, alias};
use serde::{Deserialize, Serialize};

use super::types::{
    Carrier, Entry, LogId, Membership, Meta, Payload, ReplicaId, Types, Vote, payloads,
};
use crate::Frame;

#[derive(Clone, Serialize, Deserialize)]
pub struct Replica {
    pub(super) id: ReplicaId,
    /// Grows when an operator starts the group anew from one replica.
    pub(super) generation: u64,
    pub(super) vote: Option<Vote>,
    pub(super) applied: Option<LogId>,
    /// As of `applied`.
    pub(super) membership: Membership,
    /// Those after `applied`.
    pub(super) entries: VecDeque<Entry>,
    /// It may have forgotten votes or entries, and must not take part under this id again.
    pub(super) is_suspect: bool,
}

/// What the application does to its state.
pub enum Effect {
    /// Applies a committed proposal.
    Apply(Frame),
    /// Takes a piece of another replica's state, which is ahead of the log.
    Fill(Frame),
    /// Takes the rest of that state, once all its pieces are in.
    Install(Bytes),
    /// Forgets what it has applied, but keeps what could have come as pieces.
    Rewind,
    /// Forgets everything.
    Clear,
}

/// What stays of the application's state when its replica starts afresh.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Kept {
    Nothing,
    Bodies,
    Everything,
}

impl Kept {
    pub fn effect(self) -> Option<Effect> {
        match self {
            Self::Nothing => Some(Effect::Clear),
            Self::Bodies => Some(Effect::Rewind),
            Self::Everything => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The index after the last entry that had been applied when this was written.
    pub applied_end: u64,
    pub change: Change,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Reset(Replica, Kept),
    Vote(Vote),
    Append(Vec<Entry>),
    /// Drops the entries from this index on.
    Truncate(u64),
    Fill(Payload),
    Install(Meta, Bytes),
}

impl Carrier for Record {
    fn payloads(&mut self) -> Vec<&mut Payload> {
        match &mut self.change {
            Change::Append(entries) => payloads(entries),
            Change::Fill(payload) => vec![payload],
            _ => Vec::new(),
        }
    }
}

impl Carrier for Option<Replica> {
    fn payloads(&mut self) -> Vec<&mut Payload> {
        payloads(self.iter_mut().flat_map(|replica| &mut replica.entries))
    }
}

impl Replica {
    pub fn new(id: ReplicaId, generation: u64) -> Self {
        Self {
            id,
            generation,
            vote: None,
            applied: None,
            membership: Membership::default(),
            entries: VecDeque::new(),
            is_suspect: false,
        }
    }

    pub fn id(&self) -> ReplicaId {
        self.id
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether the group has no other member, as far as this replica knows.
    pub fn is_alone(&self) -> bool {
        let mut members = self.membership.nodes().map(|(id, _)| *id);
        members.next() == Some(self.id) && members.next().is_none()
    }

    /// Notes that some of its records may be lost. One that is alone has nobody to let down.
    pub fn suspect(&mut self) {
        self.is_suspect = !self.is_alone();
    }

    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn snapshot(replica: Option<Self>) -> Vec<u8> {
        let Frame { envelope, bodies } = replica.encode();
        [&[envelope][..], &bodies].concat().concat()
    }

    /// Reads a snapshot, and leaves what follows it.
    pub fn restore(bytes: &mut &[u8]) -> io::Result<Option<Self>> {
        Carrier::decode_stored(bytes)
    }

    /// The record with which a replica starts, or starts afresh.
    pub fn first_record(&self, kept: Kept) -> Frame {
        // One that secedes applies all that it holds.
        let applied_end = if matches!(kept, Kept::Everything) {
            u64::MAX
        } else {
            0
        };
        let change = Change::Reset(self.clone(), kept);
        Record {
            applied_end,
            change,
        }
        .encode()
    }

    /// Starts a new generation with this replica as its only member. Every entry that it holds
    /// takes effect, committed or not.
    pub fn secede(&mut self, generation: u64, effects: &mut Vec<Effect>) {
        self.apply_until(u64::MAX, effects);

        // An entry that nobody has makes every later member start with a transfer.
        let leader = alias::LeaderIdOf::<Types>::new(1, self.id);
        let start = LogId::new(leader.to_committed(), 1);
        let voters = openraft::Membership::new_with_defaults(vec![BTreeSet::from([self.id])], []);
        *self = Self {
            vote: Some(Vote::new(1, self.id)),
            applied: Some(start),
            membership: Membership::new(Some(start), voters),
            ..Self::new(self.id, generation)
        };
    }

    /// Follows one stored record. `replica` is `None` before the first.
    pub fn replay(
        replica: &mut Option<Self>,
        mut record: &[u8],
        effects: &mut Vec<Effect>,
    ) -> io::Result<()> {
        let Record {
            applied_end,
            change,
        } = Record::decode_stored(&mut record)?;

        match (change, replica) {
            (change, Some(replica)) => {
                replica.apply_until(applied_end, effects);
                replica.follow(change, effects);
            }
            (Change::Reset(first, _), replica) => *replica = Some(first),
            // The rest of a deleted replica, whose snapshot and first records are gone already.
            (_, None) => {}
        }
        Ok(())
    }

    fn follow(&mut self, change: Change, effects: &mut Vec<Effect>) {
        match change {
            Change::Reset(new, kept) => {
                *self = new;
                effects.extend(kept.effect());
            }
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entries) => {
                let applied_end = self.applied.next_index();
                self.entries.extend(
                    entries
                        .into_iter()
                        .filter(|entry| entry.log_id.index >= applied_end),
                );
            }
            Change::Truncate(end) => self.entries.retain(|entry| entry.log_id.index < end),
            Change::Fill(payload) => effects.push(Effect::Fill(payload.into())),
            Change::Install(meta, state) => {
                self.entries
                    .retain(|entry| entry.log_id.index >= meta.last_log_id.next_index());
                (self.applied, self.membership) = (meta.last_log_id, meta.last_membership);
                effects.push(Effect::Install(state));
            }
        }
    }

    fn apply_until(&mut self, end: u64, effects: &mut Vec<Effect>) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.log_id.index < end) {
            effects.extend(self.apply(entry));
        }
    }

    pub(super) fn apply(&mut self, entry: Entry) -> Option<Effect> {
        self.applied = Some(entry.log_id);

        match entry.payload {
            EntryPayload::Normal(payload) => return Some(Effect::Apply(payload.into())),
            EntryPayload::Membership(new) => self.membership = Membership::new(self.applied, new),
            EntryPayload::Blank => {}
        }
        None
    }

    pub(super) fn meta(&self) -> Meta {
        Meta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
        }
    }
}
