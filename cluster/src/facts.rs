//! Advisory facts about each node, spread by chitchat over peer links.
//!
//! Chitchat picks partners and orders its inputs with randomness that can't be seeded. So every
//! node advertises an address that leads nowhere, the caller picks the partners, and chitchat gets
//! one input at a time.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use chitchat::transport::{Socket, Transport};
use chitchat::{
    ChitchatConfig, ChitchatHandle, ChitchatId, ChitchatMessage, Deserializable,
    FailureDetectorConfig, Serializable, Version,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{Boot, NodeId};

/// A key and its value must fit one chitchat message, with plenty of room for others.
pub(crate) const FACT_SIZE_MAX: usize = 16 << 10;

/// Chitchat's own rounds reach nobody. They only age out the facts of past boots.
const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(10);

/// Bounds how many past boots every digest lists.
const PAST_BOOT_MEMORY: Duration = Duration::from_secs(600);

const NOWHERE: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));

/// Stands for whichever peer the current input concerns. No socket is ever opened to it.
const PARTNER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 1));

pub(crate) type Facts = BTreeMap<String, String>;

/// One node's chitchat. Dropping it stops chitchat's task.
pub(crate) struct Gossip {
    chitchat: ChitchatHandle,
    inputs: mpsc::UnboundedSender<ChitchatMessage>,
    /// One for each input: the message that it caused, if any.
    outputs: mpsc::UnboundedReceiver<Option<ChitchatMessage>>,
    reported: BTreeMap<NodeId, (Boot, Version)>,
}

impl Gossip {
    pub async fn start(node: NodeId, boot: Boot) -> anyhow::Result<Gossip> {
        let config = ChitchatConfig {
            chitchat_id: ChitchatId::new(Arc::from(node.0.to_string()), boot.0, NOWHERE),
            // The handshake of each link has already checked the cluster.
            cluster_id: String::new(),
            gossip_interval: HOUSEKEEPING_PERIOD,
            listen_addr: NOWHERE,
            seed_nodes: Vec::new(),
            failure_detector_config: FailureDetectorConfig {
                dead_node_grace_period: PAST_BOOT_MEMORY,
                ..FailureDetectorConfig::default()
            },
            marked_for_deletion_grace_period: PAST_BOOT_MEMORY,
            catchup_callback: None,
            extra_liveness_predicate: None,
        };

        let (inputs, socket_inputs) = mpsc::unbounded_channel();
        let (socket_outputs, outputs) = mpsc::unbounded_channel();
        let transport = OneSocket(Mutex::new(Some(LockstepSocket {
            inputs: socket_inputs,
            outputs: socket_outputs,
            owes_output: false,
        })));

        Ok(Gossip {
            chitchat: chitchat::spawn_chitchat(config, Vec::new(), &transport).await?,
            inputs,
            outputs,
            reported: BTreeMap::new(),
        })
    }

    pub async fn set(&self, key: &str, value: &str) {
        let chitchat = self.chitchat.chitchat();
        chitchat.lock().await.self_node_state().set(key, value);
    }

    /// The message that opens an exchange with a peer.
    pub async fn open_exchange(&mut self) -> anyhow::Result<Option<Bytes>> {
        self.chitchat.gossip(PARTNER)?;
        self.output().await
    }

    /// Takes in a peer's message, and returns the answer if one is due.
    pub async fn receive(&mut self, mut message: &[u8]) -> anyhow::Result<Option<Bytes>> {
        let message = ChitchatMessage::deserialize(&mut message)?;
        self.inputs.send(message)?;
        self.output().await
    }

    async fn output(&mut self) -> anyhow::Result<Option<Bytes>> {
        let output = self.outputs.recv().await.context("chitchat has stopped")?;
        Ok(output.map(|message| message.serialize_to_vec().into()))
    }

    /// The facts of each node's latest boot, if they have changed since the last call.
    pub async fn take_changes(&mut self) -> Vec<(NodeId, Facts)> {
        let chitchat = self.chitchat.chitchat();
        let chitchat = chitchat.lock().await;

        // Ids sort by node and then by boot, so a later boot replaces an earlier one.
        let states = chitchat.node_states().iter();
        let latest: BTreeMap<_, _> = states
            .filter_map(|(id, state)| Some((NodeId(id.node_id.parse().ok()?), state)))
            .collect();

        let mut changes = Vec::new();
        for (node, state) in latest {
            let version = (Boot(state.chitchat_id().generation_id), state.max_version());
            if self.reported.insert(node, version) != Some(version) {
                let facts = state.key_values().map(|(k, v)| (k.into(), v.into()));
                changes.push((node, facts.collect()));
            }
        }

        changes
    }
}

struct OneSocket(Mutex<Option<LockstepSocket>>);

#[async_trait]
impl Transport for OneSocket {
    async fn open(&self, _address: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        let socket = self.0.lock().take().context("the socket is already open")?;
        Ok(Box::new(socket))
    }
}

struct LockstepSocket {
    inputs: mpsc::UnboundedReceiver<ChitchatMessage>,
    outputs: mpsc::UnboundedSender<Option<ChitchatMessage>>,
    owes_output: bool,
}

#[async_trait]
impl Socket for LockstepSocket {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if to == PARTNER {
            self.owes_output = false;
            self.outputs.send(Some(message))?;
        }

        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        // Chitchat is back for more, so the last input needed no answer.
        if std::mem::take(&mut self.owes_output) {
            let _ = self.outputs.send(None);
        }

        // Once the inputs end, so do chitchat's commands, and that stops it without a warning.
        let Some(message) = self.inputs.recv().await else {
            return std::future::pending().await;
        };

        self.owes_output = true;
        Ok((PARTNER, message))
    }
}
