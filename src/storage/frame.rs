//! The checksummed frame that journal batches, segment blocks and checkpoints are written in.
//!
//! ```text
//! 0       3         4            8        16        24       28            32
//! | magic | version | header CRC | first  | second  | length | payload CRC | payload
//! ```
//!
//! Integers are little-endian. The header's CRC-32C is seeded with the data directory's random
//! salt, the file's number and the frame's offset. So neither the old contents of a recycled file
//! nor a frame forged inside a message body can pass for a real one.

use crc_fast::{CrcAlgorithm, Digest};

pub const HEADER_SIZE: usize = 32;

/// The format version of every file in the data directory.
pub const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `first` is the batch's number and `second` its first record's.
    Journal,
    /// `first` is the first message's position and `second` the number of messages.
    Segment,
    /// `first` is the generation and `second` the salt.
    Checkpoint,
}

impl Kind {
    pub fn magic(self) -> &'static [u8; 3] {
        match self {
            Self::Journal => b"WRJ",
            Self::Segment => b"WRS",
            Self::Checkpoint => b"WRC",
        }
    }
}

/// Writes and checks the frames of one file.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    pub kind: Kind,
    pub salt: u64,
    pub file: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub first: u64,
    pub second: u64,
    pub length: usize,
    payload_crc: u32,
}

impl Header {
    pub fn matches(&self, payload: &[u8]) -> bool {
        crc([payload]) == self.payload_crc
    }
}

impl Framing {
    pub fn header(&self, offset: u64, first: u64, second: u64, payload: &[&[u8]]) -> [u8; 32] {
        let length: usize = payload.iter().map(|part| part.len()).sum();

        let mut header = [0; HEADER_SIZE];
        header[0..3].copy_from_slice(self.kind.magic());
        header[3] = VERSION;
        header[8..16].copy_from_slice(&first.to_le_bytes());
        header[16..24].copy_from_slice(&second.to_le_bytes());
        header[24..28].copy_from_slice(&(length as u32).to_le_bytes());
        header[28..32].copy_from_slice(&crc(payload.iter().copied()).to_le_bytes());

        let header_crc = self.header_crc(offset, &header);
        header[4..8].copy_from_slice(&header_crc.to_le_bytes());
        header
    }

    /// Reads the header at the start of `bytes`, if one was written at this offset.
    pub fn read_header(&self, offset: u64, bytes: &[u8]) -> Option<Header> {
        let header = bytes.first_chunk::<HEADER_SIZE>()?;
        let is_sound = header.starts_with(self.kind.magic())
            && header[3] == VERSION
            && header[4..8] == self.header_crc(offset, header).to_le_bytes();

        is_sound.then_some(Header {
            first: u64::from_le_bytes(*header[8..].first_chunk()?),
            second: u64::from_le_bytes(*header[16..].first_chunk()?),
            length: u32::from_le_bytes(*header[24..].first_chunk()?) as usize,
            payload_crc: u32::from_le_bytes(*header[28..].first_chunk()?),
        })
    }

    fn header_crc(&self, offset: u64, header: &[u8; HEADER_SIZE]) -> u32 {
        let seed = [self.salt, self.file, offset].map(u64::to_le_bytes);
        crc([seed.as_flattened(), &header[..4], &header[8..]])
    }
}

fn crc<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    parts.into_iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}
