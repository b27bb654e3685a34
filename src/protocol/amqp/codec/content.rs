//! The frames that carry a message after its method: one header, then the body in pieces.
//!
//! ```text
//! header = class: u16 | unused: u16 | body size: u64 | properties
//! ```

use super::frame::{
    FRAME_HEADER_SIZE, FRAME_OVERHEAD, Frame, FrameKind, frame_header, write_framed,
};
use crate::message::DecodeError;
use crate::message::wire::Reader;

/// The only class whose methods carry content.
pub const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// The flags and the list, unchecked. [`crate::message::Properties`] parses them.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let class = reader.u16()?;
        reader.u16()?;
        let body_size = reader.u64()?;

        Ok(Self {
            class,
            body_size,
            properties: reader.rest(),
        })
    }

    #[inline]
    pub fn write_frame(&self, channel: u16, output: &mut Vec<u8>) {
        let mut fixed = [0; 12];
        fixed[..2].copy_from_slice(&self.class.to_be_bytes());
        fixed[4..].copy_from_slice(&self.body_size.to_be_bytes());

        write_framed(FrameKind::Header, channel, output, |output| {
            output.extend_from_slice(&fixed);
            output.extend_from_slice(self.properties);
        });
    }
}

/// Writes `body` as frames of at most `frame_max` bytes each. An empty body needs none.
#[inline]
pub fn write_body(channel: u16, body: &[u8], frame_max: usize, output: &mut Vec<u8>) {
    for payload in body.chunks(frame_max.saturating_sub(FRAME_OVERHEAD).max(1)) {
        Frame {
            kind: FrameKind::Body,
            channel,
            payload,
        }
        .write(output);
    }
}

/// What goes before `size` bytes of body that are sent without copying.
/// [`FRAME_END`](super::FRAME_END) goes after them.
#[inline]
pub fn body_frame_header(channel: u16, size: usize) -> [u8; FRAME_HEADER_SIZE] {
    frame_header(FrameKind::Body, channel, size)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::amqp::codec::FRAME_END;

    #[test]
    fn body_is_split_to_fit_the_frame_size() {
        let mut wire = Vec::new();
        write_body(1, b"abcde", FRAME_OVERHEAD + 3, &mut wire);

        let spliced =
            |piece: &[u8]| [&body_frame_header(1, piece.len()), piece, &[FRAME_END]].concat();
        assert_eq!(wire, [spliced(b"abc"), spliced(b"de")].concat());
    }

    #[test]
    fn empty_body_has_no_frame() {
        let mut wire = Vec::new();
        write_body(1, b"", 4096, &mut wire);

        assert!(wire.is_empty());
    }
}
