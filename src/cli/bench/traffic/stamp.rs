//! The first bytes of every body, which say whose message it is and when it was sent.
//!
//! ```text
//! publisher: 10 bits | lane: 14 bits | sequence: 40 bits | sent_ns: 64 bits
//! ```
//!
//! A lane is a publisher's path to one queue, or to all queues of a fanout.
//! Each lane numbers its messages from zero.

pub const STAMP_SIZE: usize = 16;

const SEQUENCE_BITS: u32 = 40;
const LANE_BITS: u32 = 14;

pub const QUEUES_MAX: usize = 1 << LANE_BITS;
pub const PUBLISHERS_MAX: usize = 1 << (u64::BITS - LANE_BITS - SEQUENCE_BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub publisher: usize,
    pub lane: usize,
    pub sequence: u64,
    /// Since the start of the run.
    pub sent_ns: u64,
}

impl Stamp {
    #[inline]
    pub fn encode(self) -> [u8; STAMP_SIZE] {
        let origin = (self.publisher << LANE_BITS | self.lane) as u64;
        let identity = origin << SEQUENCE_BITS | self.sequence;

        (u128::from(identity) << u64::BITS | u128::from(self.sent_ns)).to_be_bytes()
    }

    #[inline]
    pub fn decode(bytes: [u8; STAMP_SIZE]) -> Self {
        let bits = u128::from_be_bytes(bytes);
        let identity = (bits >> u64::BITS) as u64;
        let origin = (identity >> SEQUENCE_BITS) as usize;

        Self {
            publisher: origin >> LANE_BITS,
            lane: origin % QUEUES_MAX,
            sequence: identity % (1 << SEQUENCE_BITS),
            sent_ns: bits as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn largest_fields_do_not_overlap() {
        let stamp = Stamp {
            publisher: PUBLISHERS_MAX - 1,
            lane: QUEUES_MAX - 2,
            sequence: (1 << SEQUENCE_BITS) - 3,
            sent_ns: u64::MAX - 4,
        };

        assert_eq!(Stamp::decode(stamp.encode()), stamp);
    }
}
