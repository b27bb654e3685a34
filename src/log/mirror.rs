//! Runs a log as one replica of a Raft group: its records go to the shared journal, and what the
//! group commits goes to its machine.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use warren_cluster::group::{
    Effect, Event, Group, Kept, Read, Receipt, Replica, ReplicaId, Transport,
};
use warren_cluster::host::{Random, Timer};
use warren_cluster::{Boot, Frame, NodeId};

use super::{Log, MIRRORED, Proposals, StateMachine, Ticket, take_effect, transfer};
use crate::storage::{Record, RecordNumber, Storage, Urgency};

/// How long a command that nobody waits for may wait to share an entry with one that somebody does.
const LINGER: Duration = Duration::from_millis(50);

/// Where a group's replicas are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Grows when an operator starts the group anew from its only founder.
    pub generation: u64,
    /// The nodes that this generation started with. The first led.
    pub founders: Vec<NodeId>,
    /// The nodes that should have a replica now.
    pub replicas: Vec<NodeId>,
}

/// What a node's replica needs to know of its cluster.
#[derive(Clone)]
pub struct Mirroring {
    pub node: NodeId,
    pub boot: Boot,
    pub placement: Placement,
    pub transport: Arc<dyn Transport>,
    pub random: Arc<dyn Random>,
    /// The node may have had a replica of this group, and lost it with a damaged journal.
    pub may_have_lost_it: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    /// The log takes proposals, and its machine is up to date.
    Serving,
    /// Proposals that are not applied yet may or may not be, later.
    Following,
}

pub struct Mirror {
    mirroring: Mirroring,
    pub group: Group,
    is_serving: bool,
    receipts: VecDeque<(RecordNumber, Receipt)>,
    reads: Vec<(Read, transfer::Gathering)>,
    lingers_until: Option<Instant>,
    timer: Timer,
}

impl Mirror {
    /// Carries on with the log's replica, or starts one. Must run on the owner's thread.
    ///
    /// A local log becomes the only member of a new group, with all that it holds.
    pub fn start<M: StateMachine>(log: &mut Log<M>, mirroring: Mirroring) -> io::Result<Self> {
        let was_local = !log.is_mirrored();
        forget_proposals(log);

        let (replica, is_whole) = match log.dormant.take() {
            Some(replica) => {
                let is_whole = !replica.is_suspect();
                (*replica, is_whole)
            }
            None if was_local => {
                let mut first = Replica::new(ReplicaId::first(mirroring.node), 0);
                first.secede(0, &mut Vec::new());
                append(log, first.first_record(Kept::Everything), Urgency::Now);
                log.store().keep_all();

                // A journal that lost this record may have lost the group's history with it.
                (first, !mirroring.may_have_lost_it)
            }
            None => {
                let id = ReplicaId::first(mirroring.node);
                let first = Replica::new(id, mirroring.placement.generation);
                append(log, first.first_record(Kept::Bodies), Urgency::Soon);
                (first, !mirroring.may_have_lost_it)
            }
        };

        let mut mirror = Self::new(replica, mirroring.clone());
        if !is_whole && mirroring.placement.replicas != [mirroring.node] {
            mirror.reincarnate(log, Kept::Bodies)?;
        }
        mirror.place(log, mirroring.placement)?;
        Ok(mirror)
    }

    fn new(replica: Replica, mirroring: Mirroring) -> Self {
        let Mirroring {
            placement,
            transport,
            ..
        } = &mirroring;
        let mut group = Group::start(replica, placement.founders.clone(), transport.clone());
        group.want(placement.replicas.clone());

        Self {
            mirroring,
            group,
            is_serving: false,
            receipts: VecDeque::new(),
            reads: Vec::new(),
            lingers_until: None,
            timer: Timer::default(),
        }
    }

    pub fn mirroring(&self) -> &Mirroring {
        &self.mirroring
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving
    }

    pub(super) fn replica(&self) -> Replica {
        self.group.replica()
    }

    /// Follows the catalog. The group must have nothing left to tell, and may stop serving.
    pub fn place<M: StateMachine>(
        &mut self,
        log: &mut Log<M>,
        placement: Placement,
    ) -> io::Result<()> {
        let mut replica = self.replica();
        if placement.generation < replica.generation() {
            return Ok(());
        }

        self.group.want(placement.replicas.clone());
        self.mirroring.placement = placement;
        let Placement {
            generation,
            founders,
            ..
        } = &self.mirroring.placement;

        if *generation == replica.generation() {
            Ok(())
        } else if founders[..] == [self.mirroring.node] {
            let mut effects = Vec::new();
            replica.secede(*generation, &mut effects);
            self.restart(log, replica, Kept::Everything, effects)
        } else {
            // Its positions may mean other messages in the new generation.
            self.reincarnate(log, Kept::Nothing)
        }
    }

    /// Leaves the group, and asks to be taken in again as a stranger that has promised nothing.
    pub fn reincarnate<M: StateMachine>(&mut self, log: &mut Log<M>, kept: Kept) -> io::Result<()> {
        let id = ReplicaId {
            node: self.mirroring.node,
            incarnation: self.mirroring.random.next_u64() | 1,
        };
        let generation = match kept {
            Kept::Nothing => self.mirroring.placement.generation,
            Kept::Bodies | Kept::Everything => self.replica().generation(),
        };

        let effects = kept.effect().into_iter().collect();
        self.restart(log, Replica::new(id, generation), kept, effects)
    }

    fn restart<M: StateMachine>(
        &mut self,
        log: &mut Log<M>,
        replica: Replica,
        kept: Kept,
        effects: Vec<Effect>,
    ) -> io::Result<()> {
        append(log, replica.first_record(kept), Urgency::Now);
        for effect in effects {
            take_effect(&mut log.machine, effect, drop)?;
        }

        forget_proposals(log);
        *self = Self::new(replica, self.mirroring.clone());
        Ok(())
    }

    /// Does all that the group has to do, up to the next change of role.
    pub fn poll<M: StateMachine>(
        &mut self,
        log: &mut Log<M>,
        storage: &Storage,
        context: &mut Context<'_>,
    ) -> io::Result<Option<Shift>> {
        self.send_proposals(log, context);

        loop {
            self.group.set_progress(transfer::progress(log.store()));
            self.sign_receipts(log, storage, context);
            self.answer_reads(log);

            let Poll::Ready(event) = self.group.poll_event(context) else {
                return Ok(None);
            };
            if let Some(shift) = self.take_event(log, event)? {
                self.is_serving = shift == Shift::Serving;
                forget_proposals(log);
                return Ok(Some(shift));
            }
        }
    }

    fn take_event<M: StateMachine>(
        &mut self,
        log: &mut Log<M>,
        event: Event,
    ) -> io::Result<Option<Shift>> {
        match event {
            Event::Store(record, receipt) => {
                let urgency = if receipt.is_some() {
                    Urgency::Now
                } else {
                    Urgency::Soon
                };
                record
                    .into_iter()
                    .for_each(|record| append(log, record, urgency));

                let last = log.writer.as_ref().map(|writer| writer.last());
                self.receipts.extend(last.zip(receipt));

                // A record's effect belongs with it, before anything is signed or read.
                if let Some(effect) = self.group.take_effect() {
                    return self.take_event(log, Event::Effect(effect));
                }
            }
            Event::Effect(effect) if self.is_serving => {
                let is_proposal = matches!(effect, Effect::Apply(_));
                let applied = &mut log.applied;
                take_effect(&mut log.machine, effect, |outcome| {
                    applied.push_back((Ticket::default(), outcome))
                })?;
                log.proposals
                    .iter_mut()
                    .filter(|_| is_proposal)
                    .for_each(Proposals::count_applied);
            }
            Event::Effect(effect) => take_effect(&mut log.machine, effect, drop)?,
            Event::Read(read) => self.reads.push((read, transfer::Gathering::default())),
            Event::StartServing => return Ok(Some(Shift::Serving)),
            Event::StopServing => return Ok(Some(Shift::Following)),
        }
        Ok(None)
    }

    fn send_proposals<M: StateMachine>(&mut self, log: &mut Log<M>, context: &mut Context<'_>) {
        let Some(proposals) = log.proposals.as_mut().filter(|_| self.is_serving) else {
            return;
        };

        loop {
            while let Some(entry) = proposals.next_entry() {
                self.group.propose(entry);
                self.lingers_until = None;
            }

            if proposals.is_gathering() {
                self.lingers_until
                    .get_or_insert_with(|| Instant::now() + LINGER);
            }
            if !self.timer.poll(self.lingers_until, context) {
                return;
            }
            self.lingers_until = None;
            proposals.hurry();
        }
    }

    /// A follower that can't keep up with its disk holds its answers back, and so slows the leader.
    fn sign_receipts<M: StateMachine>(
        &mut self,
        log: &mut Log<M>,
        storage: &Storage,
        context: &mut Context<'_>,
    ) {
        if self.receipts.is_empty()
            || log.store().is_behind()
            || storage.poll_room(context).is_pending()
        {
            return;
        }

        while let Some(writer) = &mut log.writer
            && let Some((_, receipt)) = self
                .receipts
                .pop_front_if(|(number, _)| writer.poll_synced(*number, context).is_ready())
        {
            receipt.sign();
        }
    }

    fn answer_reads<M: StateMachine>(&mut self, log: &mut Log<M>) {
        for (read, mut gathering) in std::mem::take(&mut self.reads) {
            match gathering.read_on(log.store(), &read.from) {
                Some(piece) => {
                    let rest = piece.is_last.then(|| log.machine.export());
                    let end = transfer::progress(log.store()).collect();
                    self.group.answer(read, piece.frame, end, rest);
                }
                None if read.is_abandoned() => {}
                None => self.reads.push((read, gathering)),
            }
        }
    }

    /// Gives up the transfers that wait for bodies which can't be read.
    pub fn abandon_reads(&mut self) {
        self.reads.clear();
    }
}

/// Tickets and outcomes belong to one spell of serving.
fn forget_proposals<M: StateMachine>(log: &mut Log<M>) {
    log.proposals = Some(Proposals::default());
    log.awaited = Ticket::default();
    log.applied.clear();
}

fn append<M: StateMachine>(log: &mut Log<M>, record: Frame, urgency: Urgency) {
    let record = Record {
        head: [&[MIRRORED], &record.envelope[..]].concat(),
        bodies: record.bodies.into(),
    };
    log.writer
        .as_mut()
        .map(|writer| writer.append(record, urgency));
}
