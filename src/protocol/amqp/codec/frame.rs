//! Cuts a byte stream into frames.
//!
//! ```text
//! type: u8 | channel: u16 | size: u32 | payload: size bytes | 0xCE
//! ```

/// What a client sends first, and a server answers to any other greeting.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";

pub const FRAME_HEADER_SIZE: usize = 7;

/// The bytes of a frame that are not payload. They count towards `frame_max`.
pub const FRAME_OVERHEAD: usize = FRAME_HEADER_SIZE + 1;

/// The last octet of every frame.
pub const FRAME_END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// Why a stream can't be read any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// Both sizes are those of the payload.
    #[error("a frame holds {size} bytes, but the limit is {size_max}")]
    TooLarge { size: usize, size_max: usize },
    #[error("unknown frame type {0}")]
    UnknownType(u8),
    #[error("a frame ends with {0:#04x} instead of 0xce")]
    BadEnd(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first frame of `input` and its length, or `None` if more input is needed.
    ///
    /// `frame_max` bounds the whole frame, and is checked as soon as the header is there.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: usize) -> Result<Option<(Self, usize)>, FrameError> {
        let Some((header, rest)) = input.split_first_chunk::<FRAME_HEADER_SIZE>() else {
            return Ok(None);
        };
        let [kind, channel_high, channel_low, size @ ..] = *header;

        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            unknown => return Err(FrameError::UnknownType(unknown)),
        };
        let channel = u16::from_be_bytes([channel_high, channel_low]);

        let size = u32::from_be_bytes(size) as usize;
        let size_max = frame_max.saturating_sub(FRAME_OVERHEAD);
        if size > size_max {
            return Err(FrameError::TooLarge { size, size_max });
        }

        match rest.split_at_checked(size) {
            Some((payload, [FRAME_END, ..])) => Ok(Some((
                Self {
                    kind,
                    channel,
                    payload,
                },
                size + FRAME_OVERHEAD,
            ))),
            Some((_, [end, ..])) => Err(FrameError::BadEnd(*end)),
            _ => Ok(None),
        }
    }

    #[inline]
    pub fn write(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(&frame_header(self.kind, self.channel, self.payload.len()));
        output.extend_from_slice(self.payload);
        output.push(FRAME_END);
    }
}

pub fn write_heartbeat(output: &mut Vec<u8>) {
    Frame {
        kind: FrameKind::Heartbeat,
        channel: 0,
        payload: &[],
    }
    .write(output);
}

#[inline]
pub(super) fn frame_header(kind: FrameKind, channel: u16, size: usize) -> [u8; FRAME_HEADER_SIZE] {
    let mut header = [kind as u8; FRAME_HEADER_SIZE];
    header[1..3].copy_from_slice(&channel.to_be_bytes());
    header[3..].copy_from_slice(&(size as u32).to_be_bytes());
    header
}

/// Frames whatever `write_payload` appends.
#[inline(always)]
pub(super) fn write_framed(
    kind: FrameKind,
    channel: u16,
    output: &mut Vec<u8>,
    write_payload: impl FnOnce(&mut Vec<u8>),
) {
    let start = output.len();
    let payload_start = start + FRAME_HEADER_SIZE;
    output.extend_from_slice(&[0; FRAME_HEADER_SIZE]);
    write_payload(output);

    let header = frame_header(kind, channel, output.len() - payload_start);
    output[start..payload_start].copy_from_slice(&header);
    output.push(FRAME_END);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_is_yielded_only_when_whole() {
        let frame = Frame {
            kind: FrameKind::Body,
            channel: 258,
            payload: b"abc",
        };
        let mut wire = Vec::new();
        frame.write(&mut wire);
        write_heartbeat(&mut wire);

        for length in 0..=wire.len() {
            let expected = (length >= 11).then_some((frame, 11));
            assert_eq!(Frame::parse(&wire[..length], 11), Ok(expected));
        }
    }

    #[test]
    fn oversized_frame_is_refused_from_its_header() {
        let header = frame_header(FrameKind::Body, 1, 4089);

        assert_eq!(
            Frame::parse(&header, 4096),
            Err(FrameError::TooLarge {
                size: 4089,
                size_max: 4088
            })
        );
    }

    #[test]
    fn unknown_type_and_bad_end_are_told_apart() {
        assert_eq!(
            Frame::parse(b"\x09\0\0\0\0\0\0", 4096),
            Err(FrameError::UnknownType(9))
        );
        assert_eq!(
            Frame::parse(b"\x08\0\0\0\0\0\0\x01", 4096),
            Err(FrameError::BadEnd(1))
        );
    }
}
