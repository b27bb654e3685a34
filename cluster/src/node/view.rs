//! What the application may ask at any time, even from inside a callback.

use std::collections::{BTreeMap, BTreeSet};

use crate::facts::Facts;
use crate::roster::Roster;
use crate::{Link, Member, NodeId};

#[derive(Default)]
pub(crate) struct View {
    members: Vec<Member>,
    pub succeeded: BTreeMap<NodeId, String>,
    pub forgotten: BTreeSet<NodeId>,
    /// Includes this node.
    pub up: BTreeSet<NodeId>,
    /// Only the links that have caught up.
    pub links: BTreeMap<NodeId, Link>,
    /// Also those that are still catching up.
    pub admitted: BTreeMap<NodeId, Link>,
    pub facts: BTreeMap<NodeId, Facts>,
    pub awaited: Vec<String>,
}

impl View {
    pub fn new(me: NodeId, roster: &Roster) -> View {
        let mut view = View::default();
        view.up.insert(me);
        view.set_roster(roster);
        view
    }

    pub fn set_roster(&mut self, roster: &Roster) {
        let members = roster.members().map(|(id, seat)| Member {
            id,
            name: seat.name.clone(),
            number: seat.number,
            up: false,
        });

        self.members = members.collect();
        self.members.sort_by_key(|member| member.number);

        let succeeded = roster.succeeded().map(|(id, seat)| (id, seat.name.clone()));
        self.succeeded = succeeded.collect();
        self.forgotten = roster.forgotten.clone();
    }

    pub fn members(&self) -> Vec<Member> {
        let members = self.members.iter().map(|member| Member {
            up: self.up.contains(&member.id),
            ..member.clone()
        });

        members.collect()
    }

    pub fn fact(&self, node: NodeId, key: &str) -> Option<&str> {
        let facts = self.facts.get(self.up.get(&node)?)?;
        facts.get(key).map(String::as_str)
    }
}
