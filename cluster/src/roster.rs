//! The nodes that have joined and not been forgotten, read from the map's roster entries.
//!
//! Each node keeps its own seat up to date. A seat whose name an empty node has taken over is
//! marked as succeeded: it counts for no majority, but its node may still return.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::encoding::{decode, encode};
use crate::map::{Durable, Edit, Space};
use crate::{EntryState, NodeId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub name: String,
    /// Small, stable and counted from one. A successor inherits it.
    pub number: u32,
    pub up: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub name: String,
    pub address: String,
    pub number: u32,
    /// If two nodes take one number at once, the earlier keeps it.
    pub numbered_us: u64,
    pub succeeded: bool,
}

impl Seat {
    pub fn edit(&self, node: NodeId) -> Edit {
        (Space::Roster, key(node), EntryState::Present(encode(self)))
    }
}

pub(crate) fn forgetting(node: NodeId) -> Edit {
    (Space::Roster, key(node), EntryState::Buried)
}

fn key(node: NodeId) -> Bytes {
    Bytes::copy_from_slice(&node.0.to_be_bytes())
}

#[derive(Default)]
pub(crate) struct Roster {
    seats: BTreeMap<NodeId, Seat>,
    pub forgotten: BTreeSet<NodeId>,
}

impl Roster {
    pub fn read(durable: &Durable) -> Roster {
        let mut roster = Roster::default();

        for (key, state) in durable.iter(Space::Roster) {
            let Ok(node) = key[..].try_into().map(u64::from_be_bytes).map(NodeId) else {
                continue;
            };

            match state {
                EntryState::Present(seat) => match decode(seat) {
                    Ok(seat) => drop(roster.seats.insert(node, seat)),
                    Err(error) => tracing::error!(%node, %error, "cannot read a roster entry"),
                },
                EntryState::Buried => drop(roster.forgotten.insert(node)),
                EntryState::Removed => {}
            }
        }

        roster
    }

    pub fn members(&self) -> impl Iterator<Item = (NodeId, &Seat)> {
        let seats = self.seats.iter().map(|(node, seat)| (*node, seat));
        seats.filter(|(_, seat)| !seat.succeeded)
    }

    pub fn succeeded(&self) -> impl Iterator<Item = (NodeId, &Seat)> {
        let seats = self.seats.iter().map(|(node, seat)| (*node, seat));
        seats.filter(|(_, seat)| seat.succeeded)
    }

    /// Also finds a seat that has been succeeded.
    pub fn seat(&self, node: NodeId) -> Option<&Seat> {
        self.seats.get(&node)
    }

    /// The edits, if any, that seat `node` under this name and address with a number of its own.
    /// They succeed every other member of that name, so none of those may be up.
    pub fn enrolment(&self, node: NodeId, name: &str, address: &str, now_us: u64) -> Vec<Edit> {
        let (namesakes, others): (Vec<_>, Vec<_>) = self
            .members()
            .filter(|(other, _)| *other != node)
            .partition(|(_, seat)| seat.name == name);

        let current = self.seat(node);
        let is_free = |held: &&Seat| {
            let is_earlier = |(other, seat): &(NodeId, &Seat)| {
                held.succeeded || (seat.numbered_us, *other) < (held.numbered_us, node)
            };
            let mut rivals = others.iter().filter(|(_, seat)| seat.number == held.number);
            !rivals.any(is_earlier)
        };
        let held = current.or(namesakes.first().map(|(_, seat)| *seat));
        let (number, numbered_us) = match held.filter(is_free) {
            Some(held) => (held.number, held.numbered_us),
            None => (self.next_number(), now_us),
        };

        let seat = Seat {
            name: name.to_owned(),
            address: address.to_owned(),
            number,
            numbered_us,
            succeeded: false,
        };
        let own = (current != Some(&seat)).then(|| seat.edit(node));

        let successions = namesakes.into_iter().map(|(other, seat)| {
            let mut seat = seat.clone();
            seat.succeeded = true;
            seat.edit(other)
        });
        successions.chain(own).collect()
    }

    fn next_number(&self) -> u32 {
        let highest = self.seats.values().map(|seat| seat.number).max();
        highest.unwrap_or(0).saturating_add(1)
    }
}
