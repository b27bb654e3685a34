//! Picks the one empty node that founds a cluster, with no I/O.
//!
//! Empty nodes pass round who each of them found at its join addresses. The founder has the
//! lowest id in a group where everyone's addresses have answered, none leads out of the group, and
//! all lead back to it. With equal lists that is simply the lowest id once all have met; with
//! unequal lists it is still only one node.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::map::Edit;
use crate::roster::Seat;
use crate::{Boot, NodeId};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Introduction {
    revision: (Boot, u64),
    name: String,
    address: String,
    /// Who answers at the node's join addresses, once all of them do.
    seeds: Option<BTreeSet<NodeId>>,
}

pub(crate) type Introductions = BTreeMap<NodeId, Introduction>;

pub(crate) struct Founding {
    me: NodeId,
    introductions: Introductions,
    /// Some peer has had a cluster id, so there is a cluster to join.
    pub barred: bool,
}

impl Founding {
    pub fn new(me: NodeId, boot: Boot, name: &str, address: &str) -> Founding {
        let own = Introduction {
            revision: (boot, 0),
            name: name.to_owned(),
            address: address.to_owned(),
            seeds: None,
        };

        Founding {
            me,
            introductions: [(me, own)].into(),
            barred: false,
        }
    }

    pub fn introductions(&self) -> &Introductions {
        &self.introductions
    }

    /// Returns whether this is news.
    pub fn set_seeds(&mut self, seeds: Option<BTreeSet<NodeId>>) -> bool {
        let own = self.introductions.get_mut(&self.me);
        let Some(own) = own.filter(|own| own.seeds != seeds) else {
            return false;
        };

        own.seeds = seeds;
        own.revision.1 += 1;
        true
    }

    /// Returns whether any of them was news.
    pub fn learn(&mut self, introductions: &Introductions) -> bool {
        let mut news = false;

        for (node, new) in introductions {
            let known = self.introductions.get(node);
            if *node != self.me && known.is_none_or(|old| old.revision < new.revision) {
                self.introductions.insert(*node, new.clone());
                news = true;
            }
        }

        news
    }

    /// The first roster, numbered by name, if it is for this node to found the cluster now.
    pub fn first_roster(&self) -> Option<Vec<Edit>> {
        let group = self.reached_from(self.me).filter(|_| !self.barred)?;
        let is_closed = |node: &NodeId| self.reached_from(*node).as_ref() == Some(&group);
        if group.first() != Some(&self.me) || !group.iter().all(is_closed) {
            return None;
        }

        let mut founders: Vec<_> = self.introductions.iter().collect();
        founders.retain(|(node, _)| group.contains(node));
        founders.sort_by_key(|(_, founder)| &founder.name);

        let seats = founders.iter().zip(1..).map(|((node, founder), number)| {
            let seat = Seat {
                name: founder.name.clone(),
                address: founder.address.clone(),
                number,
                numbered_us: 0,
                succeeded: false,
            };
            seat.edit(**node)
        });
        Some(seats.collect())
    }

    /// All nodes that join lists lead to from `start`, unless one of them still awaits an answer.
    fn reached_from(&self, start: NodeId) -> Option<BTreeSet<NodeId>> {
        let mut reached = BTreeSet::new();
        let mut next = vec![start];

        while let Some(node) = next.pop() {
            if reached.insert(node) {
                next.extend(self.introductions.get(&node)?.seeds.as_ref()?);
            }
        }

        Some(reached)
    }
}
