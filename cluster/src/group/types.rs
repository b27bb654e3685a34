//! What openraft is instantiated with, and how its types are written to disk and to peers.

use std::fmt;
use std::io;

use bytes::Bytes;
use openraft::{EmptyNode, EntryPayload, alias};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::runtime::Runtime;
use crate::encoding::malformed;
use crate::{Frame, NodeId};

/// One copy of a group's state. A node that loses its copy comes back under a new incarnation,
/// so that it can never vote twice or break a promise that it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReplicaId {
    pub node: NodeId,
    pub incarnation: u64,
}

impl ReplicaId {
    /// The id that a node's first copy has, which others can therefore know beforehand.
    pub fn first(node: NodeId) -> Self {
        Self {
            node,
            incarnation: 0,
        }
    }
}

impl Default for ReplicaId {
    fn default() -> Self {
        Self::first(NodeId(0))
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:x}", self.node, self.incarnation)
    }
}

/// The application's bytes. Bodies are not encoded: they travel beside the envelope.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    head: Bytes,
    sizes: Vec<u32>,
    #[serde(skip)]
    bodies: Vec<Bytes>,
}

impl Payload {
    pub fn size(&self) -> usize {
        self.head.len() + self.bodies.iter().map(Bytes::len).sum::<usize>()
    }

    /// Takes its bodies from `supply`, which may hold them cut differently from how they were.
    fn take_bodies(&mut self, supply: &mut impl FnMut(usize) -> Option<Bytes>) -> io::Result<()> {
        let bodies = self.sizes.iter().map(|&size| supply(size as usize));
        self.bodies = bodies
            .collect::<Option<_>>()
            .ok_or_else(|| malformed("missing body"))?;
        Ok(())
    }
}

impl From<Frame> for Payload {
    fn from(Frame { envelope, bodies }: Frame) -> Self {
        Self {
            head: envelope,
            sizes: bodies.iter().map(|body| body.len() as u32).collect(),
            bodies,
        }
    }
}

impl From<Payload> for Frame {
    fn from(Payload { head, bodies, .. }: Payload) -> Self {
        Self {
            envelope: head,
            bodies,
        }
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.size())
    }
}

openraft::declare_raft_types!(
    pub Types: D = Payload, R = (), NodeId = ReplicaId, Node = EmptyNode, AsyncRuntime = Runtime
);

pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;
pub type Meta = alias::SnapshotMetaOf<Types>;

/// What an entry costs in memory.
pub fn entry_size(entry: &Entry) -> usize {
    let payload = match &entry.payload {
        EntryPayload::Normal(payload) => payload.size(),
        _ => 0,
    };
    size_of::<Entry>() + payload
}

pub fn payloads<'a>(entries: impl IntoIterator<Item = &'a mut Entry>) -> Vec<&'a mut Payload> {
    let payload = |entry: &'a mut Entry| match &mut entry.payload {
        EntryPayload::Normal(payload) => Some(payload),
        _ => None,
    };
    entries.into_iter().filter_map(payload).collect()
}

/// Something that holds payloads, and so is encoded as an envelope with bodies.
pub trait Carrier: Serialize + DeserializeOwned {
    fn payloads(&mut self) -> Vec<&mut Payload>;

    fn encode(mut self) -> Frame {
        let envelope = rmp_serde::to_vec(&self).expect("plain data encodes into memory");
        let bodies = self
            .payloads()
            .into_iter()
            .flat_map(|payload| std::mem::take(&mut payload.bodies));

        Frame {
            envelope: envelope.into(),
            bodies: bodies.collect(),
        }
    }

    fn decode(frame: Frame) -> io::Result<Self> {
        let mut carrier: Self = rmp_serde::from_slice(&frame.envelope).map_err(malformed)?;
        let mut bodies = frame.bodies.into_iter();
        let mut supply = |size| bodies.next().filter(|body| body.len() == size);

        for payload in carrier.payloads() {
            payload.take_bodies(&mut supply)?;
        }
        Ok(carrier)
    }

    /// Reads an envelope that its bodies follow directly, and leaves what follows them.
    fn decode_stored(bytes: &mut &[u8]) -> io::Result<Self> {
        let mut carrier: Self = rmp_serde::from_read(&mut *bytes).map_err(malformed)?;
        let mut supply = |size| bytes.split_off(..size).map(Bytes::copy_from_slice);

        for payload in carrier.payloads() {
            payload.take_bodies(&mut supply)?;
        }
        Ok(carrier)
    }
}
