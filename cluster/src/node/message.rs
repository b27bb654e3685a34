//! What linked nodes say to each other on their own account.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::encoding::{decode, encode};
use crate::link::{Kind, PART_SIZE_MAX, Packet};
use crate::map::{Delta, TransientEdit, Vector};
use crate::{Frame, Lane, Link, NodeId};

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// Opens every link: the durable entries that the peer lacks, and all the sender's transient
    /// ones. Every later write follows as a `Push`, so a link leaves no gaps.
    CatchUp {
        update: Update,
        /// The addresses of the sender's other peers.
        linked: BTreeMap<NodeId, String>,
    },
    Push(Update),
    /// The receiver's writes up to this count are applied on the sender.
    Applied(u64),
    /// Asks for the durable entries that this vector lacks.
    Pull(Vector),
    Pulled(Delta),
    /// Tells what the sender has, so that tombstones can be collected.
    Seen(Vector),
    Gossip(Bytes),
    Lock {
        name: Bytes,
        ticket: u64,
    },
    Granted {
        ticket: u64,
    },
    /// Also withdraws a claim that is still waiting.
    Unlock {
        name: Bytes,
        ticket: u64,
    },
    Farewell,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Update {
    /// How many writes the sender has made since it started, these included.
    pub count: u64,
    pub durable: Option<Delta>,
    pub transient: Vec<TransientEdit>,
}

impl Message {
    pub fn send(&self, link: &Link) {
        link.enqueue(Lane::Control, self.to_packet());
    }

    /// A message too large for an envelope goes on in the bodies.
    pub fn to_packet(&self) -> Packet {
        let mut rest = encode(self);
        let mut parts = std::iter::from_fn(|| {
            (!rest.is_empty()).then(|| rest.split_to(rest.len().min(PART_SIZE_MAX)))
        });

        let envelope = parts.next().unwrap_or_default();
        let bodies = parts.collect();
        Packet::new(Kind::Cluster, Frame { envelope, bodies })
    }

    pub fn from_frame(mut frame: Frame) -> io::Result<Message> {
        if frame.bodies.is_empty() {
            return decode(&frame.envelope);
        }

        frame.bodies.insert(0, frame.envelope);
        decode(&frame.bodies.concat())
    }
}
