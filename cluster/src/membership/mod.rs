//! Failure detection: foca (SWIM) over sealed datagrams.
//!
//! It runs on a thread of its own, so a node with busy arbiters still answers. It finds no nodes
//! by itself: each new link introduces its peer.

mod identity;
mod seal;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use foca::{AccumulatingRuntime, Foca, NoCustomBroadcast, PeriodicParams, Timer};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::host::{Datagrams, Random};
use crate::id::ClusterId;
use crate::{Boot, NodeId, Secret};
use identity::{Codec, Identity};
use seal::{Datagram, Seal};

/// With the next two, finds a dead node in about a second.
const PROBE_PERIOD: Duration = Duration::from_millis(200);
const PROBE_ROUND_TRIP: Duration = Duration::from_millis(80);
const SUSPICION_TIME: Duration = Duration::from_millis(600);

/// Repairs a view that has missed an update, even between nodes that have no link.
const ANNOUNCE_PERIOD: Duration = Duration::from_secs(5);

/// Long enough for all gossip about a dead identity to have died out.
const DOWN_MEMORY: Duration = Duration::from_secs(60);

/// Reaches every node of a cluster of a few dozen.
const TRANSMISSIONS_MAX: NonZeroU8 = NonZeroU8::new(6).unwrap();

/// Once sealed, this still fits the smallest IPv6 packet.
const PAYLOAD_SIZE_MAX: NonZeroUsize = NonZeroUsize::new(1100).unwrap();
const RECEIVE_BUFFER_SIZE: usize = 2048;

pub(crate) enum Command {
    /// Greets a linked peer, which answers at once.
    Greet {
        cluster: ClusterId,
        node: NodeId,
        boot: Boot,
        address: SocketAddr,
    },
    /// Tells the others that this node is going, then answers and stops.
    Leave(oneshot::Sender<()>),
}

/// Called on the detector's thread.
pub(crate) trait Observer {
    /// All the peers that are now alive.
    fn alive(&self, peers: BTreeMap<NodeId, Boot>);

    /// A fresh datagram has come straight from this peer.
    fn heard(&self, node: NodeId, boot: Boot);
}

/// Where a peer's latest datagram came from.
struct Contact {
    address: SocketAddr,
    latest: (Boot, u64),
}

pub(crate) struct Detector {
    foca: Foca<Identity, Codec, StdRng, NoCustomBroadcast>,
    effects: AccumulatingRuntime<Identity>,
    timers: BTreeMap<(Instant, u64), Timer<Identity>>,
    timers_set: u64,
    contacts: BTreeMap<NodeId, Contact>,
    cluster: Option<ClusterId>,
    seal: Seal,
    datagrams_sent: u64,
    socket: Box<dyn Datagrams>,
    random: Arc<dyn Random>,
}

impl Detector {
    pub fn new(
        (node, boot): (NodeId, Boot),
        secret: &Secret,
        socket: Box<dyn Datagrams>,
        random: Arc<dyn Random>,
    ) -> Detector {
        let generator = StdRng::seed_from_u64(random.next_u64());

        Detector {
            foca: Foca::new(Identity::new(node, boot), config(), generator, Codec),
            effects: AccumulatingRuntime::new(),
            timers: BTreeMap::new(),
            timers_set: 0,
            contacts: BTreeMap::new(),
            cluster: None,
            seal: Seal::new(secret),
            datagrams_sent: 0,
            socket,
            random,
        }
    }

    pub async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Command>,
        observer: &dyn Observer,
    ) {
        let mut buffer = [0; RECEIVE_BUFFER_SIZE];

        let left = loop {
            let due = self.timers.keys().next().map(|(due, _)| *due);

            let outcome = tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(Command::Greet { cluster, node, boot, address }) => {
                        self.cluster = Some(cluster);
                        self.greet(node, boot, address)
                    }
                    Some(Command::Leave(left)) => break left,
                    None => return,
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.handle_timer()
                }
                received = self.socket.receive(&mut buffer) => match received {
                    Ok((size, from)) => self.handle_datagram(&mut buffer[..size], from, observer),
                    // An echo of some earlier send that failed. The socket still works.
                    Err(_) => Ok(()),
                },
            };

            if let Err(error) = outcome {
                tracing::debug!(%error, "the failure detector dropped an input");
            }
            self.carry_out_effects(observer).await;
        };

        let _ = self.foca.leave_cluster(&mut self.effects);
        self.carry_out_effects(observer).await;

        drop(self);
        let _ = left.send(());
    }

    fn greet(&mut self, node: NodeId, boot: Boot, address: SocketAddr) -> Result<(), foca::Error> {
        let known = self.contacts.get(&node);
        if known.is_none_or(|contact| contact.latest.0 != boot) {
            let latest = (boot, 0);
            self.contacts.insert(node, Contact { address, latest });
        }

        self.foca
            .announce(Identity::new(node, boot), &mut self.effects)
    }

    fn handle_timer(&mut self) -> Result<(), foca::Error> {
        match self.timers.pop_first() {
            Some((_, timer)) => self.foca.handle_timer(timer, &mut self.effects),
            None => Ok(()),
        }
    }

    fn handle_datagram(
        &mut self,
        bytes: &mut [u8],
        address: SocketAddr,
        observer: &dyn Observer,
    ) -> Result<(), foca::Error> {
        let opened = self.cluster.and_then(|id| self.seal.open(id, bytes));
        let Some(datagram) = opened else {
            return Ok(());
        };

        let (node, latest) = (datagram.node, (datagram.boot, datagram.number));
        let known = self.contacts.get(&node);
        if known.is_none_or(|contact| contact.latest < latest) {
            self.contacts.insert(node, Contact { address, latest });
            observer.heard(node, datagram.boot);
        }

        let handled = self.foca.handle_data(&datagram.payload, &mut self.effects);

        // Having renewed this node's identity, foca would probe nobody until the next datagram,
        // which never comes if the peers have died meanwhile. Any update starts it again.
        self.foca
            .apply_many(std::iter::empty(), false, &mut self.effects)?;
        handled
    }

    async fn carry_out_effects(&mut self, observer: &dyn Observer) {
        while let Some((to, payload)) = self.effects.to_send() {
            let (Some(cluster), Some(contact)) = (self.cluster, self.contacts.get(&to.node)) else {
                continue;
            };

            self.datagrams_sent += 1;
            let datagram = Datagram {
                node: self.foca.identity().node,
                boot: self.foca.identity().boot,
                number: self.datagrams_sent,
                payload,
            };
            let sealed = self.seal.close(cluster, &datagram, &*self.random);

            // To SWIM, a datagram that can't be sent is one more that was lost.
            let _ = self.socket.send_to(&sealed, contact.address).await;
        }

        while let Some((delay, timer)) = self.effects.to_schedule() {
            self.timers_set += 1;
            self.timers
                .insert((Instant::now() + delay, self.timers_set), timer);
        }

        if std::iter::from_fn(|| self.effects.to_notify()).count() > 0 {
            let peers = self.foca.iter_members().map(|member| member.id());
            observer.alive(peers.map(|peer| (peer.node, peer.boot)).collect());
        }
    }
}

fn config() -> foca::Config {
    foca::Config {
        probe_period: PROBE_PERIOD,
        probe_rtt: PROBE_ROUND_TRIP,
        suspect_to_down_after: SUSPICION_TIME,
        remove_down_after: Some(DOWN_MEMORY),
        max_transmissions: TRANSMISSIONS_MAX,
        max_packet_size: PAYLOAD_SIZE_MAX,
        notify_down_members: true,
        periodic_announce: Some(PeriodicParams {
            frequency: ANNOUNCE_PERIOD,
            num_members: NonZeroUsize::MIN,
        }),
        ..foca::Config::simple()
    }
}
