//! Packets as bytes, with no I/O. Each lane is a stream of packets, and the connection carries
//! slices of the two streams, so a control packet can pass a bulk packet that is half sent.
//!
//! ```text
//! slice   | lane u8 | length u32 | bytes of that lane's stream |
//! packet  | kind u8 | request number u64 | body count u32 | envelope part | body parts |
//! part    | length u32 | bytes |
//! ```

use std::collections::VecDeque;
use std::{io, mem, vec};

use bytes::{Buf, BufMut, Bytes};

use super::Frame;
use crate::encoding::malformed;

/// The largest message, with room for its properties.
pub(crate) const PART_SIZE_MAX: usize = 129 << 20;

/// Far more than a batch ever holds. Bounds the list of bodies to 128 MiB.
const BODY_COUNT_MAX: usize = 1 << 22;

/// How far a body count is trusted before the bodies themselves arrive.
const BODIES_RESERVED_MAX: usize = 4096;

const SLICE_HEADER_SIZE: usize = 5;
const PACKET_HEADER_SIZE: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Ping,
    /// A message between the nodes themselves.
    Cluster,
    Frame,
    Request(u64),
    Reply(u64),
}

impl Kind {
    fn to_wire(self) -> (u8, u64) {
        match self {
            Kind::Ping => (0, 0),
            Kind::Cluster => (1, 0),
            Kind::Frame => (2, 0),
            Kind::Request(number) => (3, number),
            Kind::Reply(number) => (4, number),
        }
    }

    fn from_wire(code: u8, number: u64) -> io::Result<Kind> {
        match code {
            0 => Ok(Kind::Ping),
            1 => Ok(Kind::Cluster),
            2 => Ok(Kind::Frame),
            3 => Ok(Kind::Request(number)),
            4 => Ok(Kind::Reply(number)),
            _ => Err(malformed(format!("unknown packet kind {code}"))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packet {
    pub kind: Kind,
    pub frame: Frame,
}

impl Packet {
    pub fn new(kind: Kind, frame: impl Into<Frame>) -> Packet {
        let frame = frame.into();
        Packet { kind, frame }
    }
}

#[derive(Default)]
pub(super) struct Encoder([LaneEncoder; 2]);

#[derive(Default)]
struct LaneEncoder {
    /// What is left of the part being written.
    part: Bytes,
    bodies: vec::IntoIter<Bytes>,
    packets: VecDeque<Packet>,
}

impl Encoder {
    pub fn take(&mut self, lanes: &mut [VecDeque<Packet>; 2]) {
        for (lane, packets) in self.0.iter_mut().zip(lanes) {
            lane.packets.append(packets);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|lane| {
            lane.part.is_empty() && lane.bodies.as_slice().is_empty() && lane.packets.is_empty()
        })
    }

    /// Appends slices, control first, until `out` holds about `size` bytes or nothing is left.
    pub fn encode(&mut self, out: &mut Vec<u8>, size: usize) {
        for (lane, code) in self.0.iter_mut().zip(0..) {
            let start = out.len();
            out.put_bytes(code, SLICE_HEADER_SIZE);
            lane.encode(out, size);

            match out.len() - start - SLICE_HEADER_SIZE {
                0 => out.truncate(start),
                length => (&mut out[start + 1..]).put_u32(length as u32),
            }
        }
    }
}

impl LaneEncoder {
    fn encode(&mut self, out: &mut Vec<u8>, size: usize) {
        while out.len() < size {
            if !self.part.is_empty() {
                let taken = self.part.len().min(size - out.len());
                out.extend_from_slice(&self.part[..taken]);
                self.part.advance(taken);
                continue;
            }

            self.part = match self.bodies.next() {
                Some(body) => body,
                None => match self.packets.pop_front() {
                    Some(packet) => self.start(packet, out),
                    None => {
                        // Even when empty, the last part would keep its allocation alive.
                        self.part = Bytes::new();
                        return;
                    }
                },
            };
            out.put_u32(self.part.len().try_into().unwrap_or(u32::MAX));
        }
    }

    /// Writes a packet's header and returns its envelope.
    fn start(&mut self, packet: Packet, out: &mut Vec<u8>) -> Bytes {
        let (code, number) = packet.kind.to_wire();
        out.put_u8(code);
        out.put_u64(number);
        out.put_u32(packet.frame.bodies.len() as u32);

        self.bodies = packet.frame.bodies.into_iter();
        packet.frame.envelope
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    header: Field<SLICE_HEADER_SIZE>,
    lane: usize,
    slice_left: usize,
    lanes: [LaneDecoder; 2],
}

impl Decoder {
    /// Consumes all of `input`, and adds the packets that it completes.
    pub fn decode(&mut self, mut input: &[u8], packets: &mut Vec<Packet>) -> io::Result<()> {
        while !input.is_empty() {
            if self.slice_left > 0 {
                let slice = take(&mut input, self.slice_left);
                self.slice_left -= slice.len();

                let lane = self.lanes.get_mut(self.lane);
                lane.ok_or_else(|| malformed("unknown lane"))?
                    .decode(slice, packets)?;
            } else if let Some([lane, length @ ..]) = self.header.read(&mut input) {
                self.lane = lane.into();
                self.slice_left = u32::from_be_bytes(length) as usize;
            }
        }

        Ok(())
    }
}

#[derive(Default)]
struct LaneDecoder {
    header: Field<PACKET_HEADER_SIZE>,
    packet: Option<Partial>,
}

impl LaneDecoder {
    fn decode(&mut self, mut input: &[u8], packets: &mut Vec<Packet>) -> io::Result<()> {
        while !input.is_empty() {
            match &mut self.packet {
                None => {
                    let header = self.header.read(&mut input);
                    self.packet = header.map(|bytes| Partial::new(&bytes)).transpose()?;
                }
                Some(partial) => {
                    if let Some(packet) = partial.read(&mut input)? {
                        packets.push(packet);
                        self.packet = None;
                    }
                }
            }
        }

        Ok(())
    }
}

/// A packet whose header has arrived.
struct Partial {
    kind: Kind,
    body_count: usize,
    envelope: Option<Bytes>,
    bodies: Vec<Bytes>,
    length: Field<4>,
    /// The length of the part being read, and its bytes so far.
    part: Option<(usize, Vec<u8>)>,
}

impl Partial {
    fn new(mut header: &[u8]) -> io::Result<Partial> {
        let kind = Kind::from_wire(header.get_u8(), header.get_u64())?;
        let body_count = at_most(header.get_u32(), BODY_COUNT_MAX, "bodies in a frame")?;

        Ok(Partial {
            kind,
            body_count,
            envelope: None,
            bodies: Vec::with_capacity(body_count.min(BODIES_RESERVED_MAX)),
            length: Field::default(),
            part: None,
        })
    }

    fn read(&mut self, input: &mut &[u8]) -> io::Result<Option<Packet>> {
        while let Some(part) = self.read_part(input)? {
            match self.envelope {
                None => self.envelope = Some(part),
                Some(_) => self.bodies.push(part),
            }

            if self.bodies.len() == self.body_count {
                let envelope = self.envelope.take().unwrap_or_default();
                let bodies = mem::take(&mut self.bodies);
                return Ok(Some(Packet::new(self.kind, Frame { envelope, bodies })));
            }
        }

        Ok(None)
    }

    fn read_part(&mut self, input: &mut &[u8]) -> io::Result<Option<Bytes>> {
        let (length, mut bytes) = match self.part.take() {
            Some(part) => part,
            None => {
                let Some(length) = self.length.read(input) else {
                    return Ok(None);
                };
                let length = at_most(u32::from_be_bytes(length), PART_SIZE_MAX, "bytes in a body")?;
                (length, Vec::with_capacity(length))
            }
        };

        bytes.extend_from_slice(take(input, length - bytes.len()));
        if bytes.len() < length {
            self.part = Some((length, bytes));
            return Ok(None);
        }

        Ok(Some(bytes.into()))
    }
}

/// A few bytes that may arrive in pieces.
struct Field<const SIZE: usize> {
    bytes: [u8; SIZE],
    filled: usize,
}

impl<const SIZE: usize> Default for Field<SIZE> {
    fn default() -> Self {
        let bytes = [0; SIZE];
        Field { bytes, filled: 0 }
    }
}

impl<const SIZE: usize> Field<SIZE> {
    fn read(&mut self, input: &mut &[u8]) -> Option<[u8; SIZE]> {
        let piece = take(input, SIZE - self.filled);
        let end = self.filled + piece.len();
        self.bytes[self.filled..end].copy_from_slice(piece);

        self.filled = end % SIZE;
        (end == SIZE).then_some(self.bytes)
    }
}

/// Splits up to `size` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], size: usize) -> &'a [u8] {
    let (front, rest) = input.split_at(size.min(input.len()));
    *input = rest;
    front
}

fn at_most(count: u32, limit: usize, what: &str) -> io::Result<usize> {
    match count as usize {
        count if count <= limit => Ok(count),
        _ => Err(malformed(format!("{count} {what}; the limit is {limit}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_survive_any_slicing_and_any_reads() {
        let bodies = vec![Bytes::new(), vec![9; 70].into(), Bytes::new()];
        let envelope = Bytes::from("envelope");
        let packets = [
            Packet::new(Kind::Frame, Frame { envelope, bodies }),
            Packet::new(Kind::Reply(7), Frame::default()),
        ];

        for (turn_size, read_size) in (6..40).flat_map(|turn| (1..9).map(move |read| (turn, read)))
        {
            let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
            encoder.take(&mut [packets.clone().into(), packets.clone().into()]);

            let mut decoded = Vec::new();
            while !encoder.is_empty() {
                let mut batch = Vec::new();
                encoder.encode(&mut batch, turn_size);
                for read in batch.chunks(read_size) {
                    decoder.decode(read, &mut decoded).unwrap();
                }
            }
            assert_eq!(decoded, [packets.clone(), packets.clone()].concat());
        }
    }

    #[test]
    fn bad_lanes_kinds_and_lengths_are_errors() {
        let decode = |lane, kind, body_count: u32, length: u32| {
            let mut bytes = vec![lane, 0, 0, 0, 17, kind, 0, 0, 0, 0, 0, 0, 0, 0];
            bytes.put_u32(body_count);
            bytes.put_u32(length);
            Decoder::default().decode(&bytes, &mut Vec::new())
        };

        assert!(decode(0, 2, 1, 1).is_ok());
        assert!(decode(2, 2, 1, 1).is_err());
        assert!(decode(0, 9, 1, 1).is_err());
        assert!(decode(0, 2, u32::MAX, 1).is_err());
        assert!(decode(0, 2, 1, PART_SIZE_MAX as u32 + 1).is_err());
    }
}
