//! How foca names a node, and how its headers and updates are encoded.

use std::io;

use bytes::{Buf, BufMut};
use foca::{Header, Member};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::encoding::{decode, encode, malformed};
use crate::{Boot, NodeId};

/// Holds no socket address, because a node's address may change while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub node: NodeId,
    pub boot: Boot,
    /// Grows each time the node learns that it was declared down, which lets it return.
    generation: u32,
}

impl Identity {
    pub fn new(node: NodeId, boot: Boot) -> Identity {
        Identity {
            node,
            boot,
            generation: 0,
        }
    }
}

impl foca::Identity for Identity {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        let generation = self.generation.checked_add(1)?;
        Some(Identity {
            generation,
            ..*self
        })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        (self.boot, self.generation) > (other.boot, other.generation)
    }
}

/// Writes each item after its length, a `u16`.
pub(super) struct Codec;

impl foca::Codec<Identity> for Codec {
    type Error = io::Error;

    fn encode_header(&mut self, header: &Header<Identity>, out: impl BufMut) -> io::Result<()> {
        put(header, out)
    }

    fn decode_header(&mut self, input: impl Buf) -> io::Result<Header<Identity>> {
        get(input)
    }

    fn encode_member(&mut self, member: &Member<Identity>, out: impl BufMut) -> io::Result<()> {
        put(member, out)
    }

    fn decode_member(&mut self, input: impl Buf) -> io::Result<Member<Identity>> {
        get(input)
    }
}

fn put(item: &impl Serialize, mut out: impl BufMut) -> io::Result<()> {
    let bytes = encode(item);
    if out.remaining_mut() < size_of::<u16>() + bytes.len() {
        return Err(io::ErrorKind::WriteZero.into());
    }

    out.put_u16(bytes.len() as u16);
    out.put(bytes);
    Ok(())
}

fn get<T: DeserializeOwned>(mut input: impl Buf) -> io::Result<T> {
    let length = input.try_get_u16().map_err(malformed)?.into();
    if input.remaining() < length {
        return Err(malformed("a datagram ends early"));
    }

    decode(&input.copy_to_bytes(length))
}
