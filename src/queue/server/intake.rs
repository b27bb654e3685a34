//! Decides what becomes of published messages: which are new, which fit, their positions and their
//! deadlines. Only the outcome goes into the log, so replicas and replays look into no message.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::limits::Room;
use super::{QueueLog, Server};
use crate::message::{Batch, BatchBuilder, Message, Properties, Reason};
use crate::queue::arrivals::Arrival;
use crate::queue::deadlines::Stretch;
use crate::queue::request::{ChannelId, MoveId, Sequence, Traits};
use crate::queue::settings::{Overflow, Priorities};
use crate::queue::state::{Command, Enqueue};
use crate::storage::LaneId;

pub struct Publish {
    pub channel: ChannelId,
    pub first: Sequence,
    pub awaited: Sequence,
    pub traits: Traits,
    pub moves: Vec<Range<MoveId>>,
    pub batches: SmallVec<[Batch; 1]>,
}

/// The messages for one lane.
#[derive(Default)]
struct Pile {
    messages: BatchBuilder,
    earliest_ms: Option<u64>,
}

impl Publish {
    fn count(&self) -> u64 {
        self.batches.iter().map(Batch::count).sum()
    }

    /// Leaves only the messages from this number on, or none if some before them are missing.
    fn start_at(&mut self, next: Sequence) {
        let mut repeats = next.checked_sub(self.first).unwrap_or(u64::MAX);
        self.first = next;
        if repeats == 0 {
            return;
        }

        let moves = std::mem::take(&mut self.moves).into_iter().flatten();
        moves
            .skip(repeats as usize)
            .for_each(|id| push(&mut self.moves, id));
        self.batches.retain(|batch| {
            repeats -= batch.split_to(repeats, usize::MAX).count();
            batch.count() > 0
        });
    }
}

impl Server {
    pub(super) fn take_in(&mut self, log: &mut QueueLog, mut publish: Publish) {
        let is_mirrored = log.is_mirrored();
        let known = self.arrivals.next_sequence(publish.channel);

        // Nothing overtakes on the way to a local queue, but its replay lacks transient messages.
        let skips_to = match is_mirrored {
            true => publish.awaited,
            false => known.max(publish.first),
        };
        publish.start_at(known.max(skips_to));

        let has_room_for_transient = || log.machine().messages().has_room_for_transient();
        let mut enqueue = Enqueue {
            arrival: Arrival {
                channel: publish.channel,
                awaited: publish.awaited,
                skips_to,
                sequences: publish.first..publish.first + publish.count(),
                positions: SmallVec::new(),
                refused: Vec::new(),
                moves: Vec::new(),
            },
            is_persistent: publish.traits.is_persistent || is_mirrored || !has_room_for_transient(),
            deadlines: Vec::new(),
            batches: SmallVec::new(),
            dead: None,
        };

        let room = self.room_for(log, &publish);
        if room.is_some() || self.must_look_into(&publish) {
            self.sort(&publish, room, &mut enqueue);
        } else if publish.count() > 0 {
            let lane = self.profile.settings.priorities.lane(0);
            let first = self.arrivals.next().get(lane);

            let high_end = self.arrivals.next().get(LaneId(0));
            self.dispatcher.ready.note_arrival(first, high_end);
            enqueue
                .arrival
                .positions
                .push(first..first + publish.count());
            (enqueue.arrival.moves, enqueue.batches) = (publish.moves, publish.batches);
        }

        self.claim_room(log, &enqueue);
        self.arrivals.take(&enqueue.arrival);
        log.propose(Command::Enqueue(enqueue));
    }

    fn must_look_into(&self, publish: &Publish) -> bool {
        let settings = &self.profile.settings;
        let is_repeat = |moves: &Range<MoveId>| self.arrivals.has_any_of(moves.clone());

        settings.message_ttl.is_some()
            || publish.traits.has_expiration
            || (publish.traits.has_priority && settings.priorities != Priorities::None)
            || publish.moves.iter().any(is_repeat)
    }

    /// Goes through the messages one by one, and packs them anew for each lane.
    fn sort(&mut self, publish: &Publish, mut room: Option<Room>, enqueue: &mut Enqueue) {
        let settings = self.profile.settings.clone();
        let keeps_overflow = settings.overflow == Overflow::RejectPublishDeadLetter
            && settings.dead_letters.is_some();
        let queue_ttl_ms = settings.message_ttl.map(|ttl| ttl.as_millis() as u64);
        let has_own_terms = publish.traits.has_priority || publish.traits.has_expiration;
        let now_ms = self.unix_time_ms();

        let (mut piles, mut overflow) = (BTreeMap::<LaneId, Pile>::new(), BatchBuilder::default());
        let mut next = self.arrivals.next().clone();
        let mut moves = publish.moves.iter().cloned().flatten();
        let Range { start, end } = enqueue.arrival.sequences;

        let messages = publish.batches.iter().flat_map(Batch::messages);
        for (sequence, mut message) in (start..end).zip(messages) {
            let id = moves.next();
            let is_repeat = id.is_some_and(|id| self.arrivals.has_any_of(id..id + 1));
            let fits = is_repeat || room.as_mut().is_none_or(|room| room.take(&message));

            // A queue that dead-letters a move has taken it on, so its source must not try again.
            match id.filter(|_| fits || keeps_overflow) {
                Some(id) => push(&mut enqueue.arrival.moves, id),
                None if !fits => push(&mut enqueue.arrival.refused, sequence),
                None => {}
            }
            if !fits && keeps_overflow {
                overflow.push(&message, || 0);
            }
            if !fits || is_repeat {
                continue;
            }

            let properties = has_own_terms.then(|| Properties::parse(message.properties).ok());
            let properties = properties.flatten().unwrap_or_default();
            stamp(&mut message, &properties, queue_ttl_ms, now_ms);

            let lane = settings.priorities.lane(properties.priority.unwrap_or(0));
            let position = next.take(lane, 1).start;
            if lane == Priorities::NORMAL {
                let high_end = next.get(LaneId(0));
                self.dispatcher.ready.note_arrival(position, high_end);
            }

            let lanes = piles.len().max(1);
            let pile = piles.entry(lane).or_default();
            pile.messages
                .push(&message, || (end - sequence - 1) as usize / lanes);
            pile.earliest_ms = pile
                .earliest_ms
                .into_iter()
                .chain(message.expires_at_ms)
                .min();
        }

        for (lane, mut pile) in piles {
            let batch = pile.messages.finish();
            let positions = next.get(lane) - batch.count()..next.get(lane);

            enqueue
                .deadlines
                .extend(pile.earliest_ms.map(|earliest_ms| Stretch {
                    positions: positions.clone(),
                    size: batch.size(),
                    earliest_ms,
                }));
            enqueue.arrival.positions.push(positions);
            enqueue.batches.push(batch);
        }
        if !enqueue.deadlines.is_empty() {
            self.expiry.note_stamp(now_ms);
        }

        if !overflow.is_empty() {
            let positions = next.take(settings.priorities.lane(0), overflow.count());
            self.count_dead(Reason::Overflowed, overflow.count());
            enqueue.dead = Some((positions.clone(), self.death(Some(Reason::Overflowed))));
            enqueue.arrival.positions.push(positions);
            enqueue.batches.push(overflow.finish());
        }
    }
}

/// Gives a message the earliest of its deadlines.
fn stamp(message: &mut Message<'_>, own: &Properties<'_>, queue_ttl_ms: Option<u64>, now_ms: u64) {
    let ttl_ms = queue_ttl_ms
        .into_iter()
        .chain(own.ttl_ms().ok().flatten())
        .min();

    // The clock is rounded down, and nothing may expire early.
    let deadline = ttl_ms.map(|ttl_ms| now_ms.saturating_add(ttl_ms + u64::from(ttl_ms > 0)));
    message.expires_at_ms = deadline.into_iter().chain(message.expires_at_ms).min();
}

fn push(runs: &mut Vec<Range<u64>>, number: u64) {
    match runs.last_mut() {
        Some(last) if last.end == number => last.end += 1,
        _ => runs.push(number..number + 1),
    }
}
