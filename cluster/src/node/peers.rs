//! Which peers are up and linked, and the events that follow from that.
//!
//! A peer is down when the failure detector says so and no link to it is open. A link checks its
//! peer's pulse itself, so lost datagrams alone never hide a working node's transient entries.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::message::Update;
use super::replication::Applying;
use super::{Node, State, gossip};
use crate::map::Vector;
use crate::membership::Command;
use crate::roster::{self, Roster};
use crate::{Boot, Event, ForgetError, Link, NodeId};

#[derive(Default)]
pub(super) struct Peer {
    pub connection: Option<Connection>,
    /// The boot that the failure detector holds to be alive.
    pub alive: Option<Boot>,
    /// The detector lags, so what it says of boots before this one is ignored.
    earliest_boot: u64,
    /// The boot that the application was told is up.
    pub up: Option<Boot>,
    /// What the peer last said that it has.
    pub seen: Vector,
}

pub(super) struct Connection {
    pub link: Link,
    pub stage: Stage,
    pub name: String,
    pub advertised: String,
    /// Where the peer probably takes datagrams.
    pub address: SocketAddr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Admitted,
    /// The peer's catch-up has come, and the application is applying it.
    Applying,
    Established,
}

impl State {
    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        let peers = self.peers.values();
        peers.filter_map(|peer| peer.connection.as_ref())
    }

    pub fn connection(&self, node: NodeId) -> Option<&Connection> {
        self.peers.get(&node)?.connection.as_ref()
    }

    pub fn is_established(&self, node: NodeId) -> bool {
        let connection = self.connection(node);
        connection.is_some_and(|connection| connection.stage == Stage::Established)
    }

    /// All links, also those that are still catching up.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.connections().map(|connection| &connection.link)
    }

    pub fn peer(&mut self, node: NodeId) -> &mut Peer {
        self.peers.entry(node).or_default()
    }

    /// Whether a peer other than `except` runs under this name.
    pub fn is_name_up(&self, name: &str, except: NodeId) -> bool {
        let mut others = self.peers.iter().filter(|(node, _)| **node != except);

        others.any(|(node, peer)| {
            (peer.connection.is_some() || peer.up.is_some()) && self.name_of(*node) == Some(name)
        })
    }

    fn name_of(&self, node: NodeId) -> Option<&str> {
        let linked = self.connection(node).map(|connection| &*connection.name);
        linked.or_else(|| Some(&self.roster.seat(node)?.name))
    }

    fn set_stage(&mut self, node: NodeId, stage: Stage) {
        if let Some(connection) = &mut self.peer(node).connection {
            connection.stage = stage;
        }
    }
}

impl Node {
    pub(super) fn handle_catch_up(
        &self,
        link: &Link,
        update: Update,
        linked: BTreeMap<NodeId, String>,
    ) -> Applying {
        let (state, peer) = (&mut *self.state.lock(), link.peer());
        state.set_stage(peer, Stage::Applying);
        state.peer(peer).earliest_boot = link.peer_boot().0;
        self.review(state, peer);

        if !self.outcome.initialized() {
            state.progress.expected.extend(linked);
            self.wake_dialer.notify_one();
        }

        let transient = state.transients.replacement(peer, update.transient);
        self.merge(state, peer, update.durable, transient).applying
    }

    pub(super) fn establish(&self, link: &Link) {
        let mut state = self.state.lock();
        state.set_stage(link.peer(), Stage::Established);
        self.view.write().links.insert(link.peer(), link.clone());
        self.tell(&state, Event::LinkUp(link.clone()));

        self.gossip(gossip::Input::Exchange(link.clone()));
        self.wake_boot.notify_one();
    }

    pub(super) fn handle_farewell(&self, link: &Link) {
        let next_boot = link.peer_boot().0.saturating_add(1);
        self.state.lock().peer(link.peer()).earliest_boot = next_boot;
    }

    pub(super) fn handle_closed(&self, link: &Link) {
        link.reset();

        let (state, peer) = (&mut *self.state.lock(), link.peer());
        state.peer(peer).connection = None;
        self.acknowledgements.lock().handle_unlink(peer);

        self.view.write().admitted.remove(&peer);
        let was_established = self.view.write().links.remove(&peer).is_some();
        self.names.lock().handle_closed(link.id());
        if was_established {
            self.tell(state, Event::LinkDown(link.clone()));
        }
        self.review(state, peer);

        link.mark_ended();
        self.wake_dialer.notify_one();
    }

    /// Decides anew whether a peer is up, and acts on a change.
    fn review(&self, state: &mut State, node: NodeId) {
        let is_forgotten = state.roster.forgotten.contains(&node);
        let peer = state.peer(node);

        let connection = peer.connection.as_ref();
        let linked = connection.filter(|connection| connection.stage != Stage::Admitted);
        let alive = peer.alive.filter(|boot| boot.0 >= peer.earliest_boot);
        let up = match linked {
            Some(connection) => Some(connection.link.peer_boot()),
            None => alive.filter(|_| !is_forgotten),
        };

        if up.is_none() && connection.is_none() {
            self.acknowledgements.lock().handle_down(node);
        }
        self.wake_boot.notify_one();

        let before = std::mem::replace(&mut peer.up, up);
        if before.is_some() && before != up {
            tracing::info!(%node, name = state.name_of(node), "node is down");
            self.view.write().up.remove(&node);

            // If the same boot returns, its link brings them back.
            let removals = state.transients.replacement(node, Vec::new());
            self.merge(state, node, None, removals);
            self.tell(state, Event::NodeDown(node));
        }

        if let Some(boot) = up.filter(|_| before != up) {
            tracing::info!(%node, name = state.name_of(node), "node is up");
            self.view.write().up.insert(node);
            self.tell(state, Event::NodeUp(node, boot));
        }
    }

    pub(super) fn reread_roster(&self, state: &mut State) {
        let roster = Roster::read(&state.ledger.durable);
        let before = std::mem::replace(&mut state.roster, roster);
        self.view.write().set_roster(&state.roster);

        for node in &state.roster.forgotten - &before.forgotten {
            tracing::info!(%node, "node is forgotten");
            if let Some(connection) = state.connection(node) {
                connection.link.reset();
            }

            self.review(state, node);
            self.tell(state, Event::NodeForgotten(node));
        }
        self.tell(state, Event::RosterChanged);

        self.wake_boot.notify_one();
        self.wake_dialer.notify_one();
    }

    pub async fn forget(&self, node: NodeId) -> Result<(), ForgetError> {
        if self.view.read().up.contains(&node) {
            return Err(ForgetError::Up(node));
        }

        let is_known =
            |roster: &Roster| roster.seat(node).is_some() || roster.forgotten.contains(&node);
        if !is_known(&self.state.lock().roster) {
            return Err(ForgetError::Unknown(node));
        }

        Ok(self.write(vec![roster::forgetting(node)].into()).await?)
    }

    /// Has the failure detector send a datagram to a linked peer, which will answer with one.
    pub(super) fn greet(&self, state: &State, node: NodeId) {
        if let Some(port) = self.port.get()
            && let Some(cluster) = state.ledger.cluster
            && let Some(connection) = state.connection(node)
        {
            let _ = port.detector.send(Command::Greet {
                cluster,
                node,
                boot: connection.link.peer_boot(),
                address: connection.address,
            });
        }
    }

    pub(super) fn handle_alive(&self, alive: &BTreeMap<NodeId, Boot>) {
        let state = &mut *self.state.lock();
        let nodes: BTreeSet<_> = state.peers.keys().chain(alive.keys()).copied().collect();

        for node in nodes {
            state.peer(node).alive = alive.get(&node).copied();
            self.review(state, node);
        }
    }
}
