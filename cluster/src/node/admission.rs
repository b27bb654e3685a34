//! Decides, from what a peer says of itself, whether it gets a link.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::peers::{Connection, Stage};
use super::{Node, State};
use crate::founding::Introductions;
use crate::id::{ClusterId, RunId};
use crate::ledger::Record;
use crate::map::Vector;
use crate::{Boot, Link, LinkId, NodeId, Refused};

/// The versions of the peer protocol that this build speaks. A link uses the highest shared one.
const PROTOCOL_VERSIONS: RangeInclusive<u32> = 1..=1;

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    versions: RangeInclusive<u32>,
    pub node: NodeId,
    boot: Boot,
    pub run: RunId,
    pub name: String,
    pub address: String,
    cluster: Option<ClusterId>,
    seen: Vector,
    /// Only from a node that has no cluster yet.
    introductions: Introductions,
}

/// Why a node wants no link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Refusal {
    Incompatible,
    CopiedDisk,
    OtherCluster,
    Forgotten,
    NameInUse,
    Unfounded,
    AlreadyLinked,
    /// The node is leaving, or is still storing the cluster that it has founded.
    NotNow,
}

impl Refusal {
    /// What to tell an operator, unless this is routine.
    fn complaint(self) -> Option<&'static str> {
        match self {
            Refusal::Incompatible => Some("the nodes share no protocol version"),
            Refusal::CopiedDisk => Some("the nodes run on copies of one data directory"),
            Refusal::OtherCluster => Some("the nodes belong to different clusters"),
            Refusal::Forgotten => Some("the node has been forgotten"),
            Refusal::NameInUse => Some("a running node already has the name"),
            Refusal::Unfounded | Refusal::AlreadyLinked | Refusal::NotNow => None,
        }
    }
}

/// The two hellos of one connection.
pub(super) struct Meeting {
    pub ours: Hello,
    pub theirs: Hello,
    /// Where the peer probably takes datagrams.
    pub address: SocketAddr,
}

impl Meeting {
    /// Two nodes may dial each other at once, so one of them has the last word on both attempts.
    pub fn is_ours_to_decide(&self) -> bool {
        (self.ours.node, self.ours.run) < (self.theirs.node, self.theirs.run)
    }
}

impl Node {
    pub(super) fn hello(&self) -> Hello {
        let state = self.state.lock();
        let cluster = state.ledger.cluster.filter(|_| !state.progress.is_founding);

        Hello {
            versions: PROTOCOL_VERSIONS,
            node: self.id,
            boot: self.boot,
            run: self.run,
            name: self.config.name.clone(),
            address: self.config.advertise.clone(),
            cluster,
            seen: state.ledger.durable.seen().clone(),
            introductions: match cluster {
                Some(_) => Introductions::new(),
                None => state.founding.introductions().clone(),
            },
        }
    }

    /// Notes what a hello means for founding, whether or not a link follows.
    pub(super) fn handle_hello(&self, hello: &Hello) {
        let mut state = self.state.lock();
        if state.ledger.cluster.is_some() {
            return;
        }

        state.founding.barred |= hello.cluster.is_some();
        if state.founding.learn(&hello.introductions) {
            self.dial_again(&mut state);
            self.wake_boot.notify_one();
        }
    }

    pub(super) fn judge(&self, state: &State, meeting: &Meeting) -> Result<(), Refusal> {
        let Meeting { ours, theirs, .. } = meeting;
        let refuse_if = |condition, refusal| if condition { Err(refusal) } else { Ok(()) };

        let oldest = ours.versions.start().max(theirs.versions.start());
        let newest = ours.versions.end().min(theirs.versions.end());
        refuse_if(oldest > newest, Refusal::Incompatible)?;
        refuse_if(theirs.node == self.id, Refusal::CopiedDisk)?;

        let clusters = state.ledger.cluster.zip(theirs.cluster);
        refuse_if(clusters.is_some_and(|(a, b)| a != b), Refusal::OtherCluster)?;

        let is_forgotten = state.roster.forgotten.contains(&theirs.node);
        refuse_if(is_forgotten, Refusal::Forgotten)?;

        let is_taken = theirs.name == ours.name || state.is_name_up(&theirs.name, theirs.node);
        refuse_if(is_taken, Refusal::NameInUse)?;

        let is_unfounded = ours.cluster.or(theirs.cluster).is_none();
        refuse_if(is_unfounded, Refusal::Unfounded)?;

        let is_busy = self.stopped.initialized() || state.progress.is_founding;
        refuse_if(is_busy, Refusal::NotNow)?;

        let is_linked = state.connection(theirs.node).is_some_and(|connection| {
            connection.link.is_open() && connection.link.peer_boot() >= theirs.boot
        });
        let is_second = is_linked && meeting.is_ours_to_decide();
        refuse_if(is_second, Refusal::AlreadyLinked)
    }

    /// Makes the link, after the end of any earlier one to that peer. The caller must then run it.
    pub(super) async fn admit(&self, meeting: &Meeting) -> Result<Link, Refusal> {
        loop {
            let earlier = {
                let mut state = self.state.lock();
                self.judge(&state, meeting)?;

                match state.connection(meeting.theirs.node) {
                    Some(connection) => connection.link.clone(),
                    None => return Ok(self.register(&mut state, meeting)),
                }
            };

            earlier.reset();
            earlier.ended().await;
        }
    }

    fn register(&self, state: &mut State, meeting: &Meeting) -> Link {
        let hello = &meeting.theirs;
        if state.ledger.cluster.is_none() {
            tracing::info!(through = hello.name, "joining a cluster");
            let record = Record {
                cluster: hello.cluster,
                ..Record::default()
            };
            self.commit(state, record);
            self.dial_again(state);
        }

        state.links_made += 1;
        let id = LinkId {
            run: self.run,
            number: state.links_made,
        };
        let link = Link::new(id, hello.node, hello.boot);
        self.catch_up(state, &link, &hello.seen).send(&link);
        self.view.write().admitted.insert(hello.node, link.clone());

        let peer = state.peer(hello.node);
        peer.seen = hello.seen.clone();
        peer.connection = Some(Connection {
            link: link.clone(),
            stage: Stage::Admitted,
            name: hello.name.clone(),
            advertised: hello.address.clone(),
            address: meeting.address,
        });

        self.greet(state, hello.node);
        link
    }

    /// Acts on the peer's refusal of this node.
    pub(super) fn handle_refusal(&self, meeting: &Meeting, refusal: Refusal) {
        // A newcomer that has taken a member's name is no reason for the member to give up.
        let is_newcomer = meeting.ours.cluster.is_some() && meeting.theirs.cluster.is_none();

        match refusal {
            Refusal::Forgotten => self.give_up(Refused::Forgotten),
            Refusal::NameInUse if !is_newcomer => self.handle_name_in_use(),
            _ => {}
        }

        self.log_refusal(meeting, refusal, "a peer refused this node");
    }

    pub(super) fn log_refusal(&self, meeting: &Meeting, refusal: Refusal, what: &'static str) {
        if let Some(reason) = refusal.complaint()
            && self.may_complain(what)
        {
            let (peer, address) = (&meeting.theirs.name, meeting.address);
            tracing::warn!(peer, %address, "{what}: {reason}");
        }
    }
}
