//! How a queue behaves, as its arguments and its policies have it. They may change while it runs.

use std::sync::Arc;
use std::time::Duration;

use crate::storage::LaneId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// It was declared `quorum`, so its deliveries say how often they have been returned.
    pub is_quorum: bool,
    pub is_auto_delete: bool,
    pub message_ttl: Option<Duration>,
    /// How long it may go unused before it deletes itself.
    pub expires: Option<Duration>,
    pub dead_letters: Option<DeadLetterRoute>,
    /// Counts ready messages.
    pub length_max: Option<u64>,
    /// Counts the bodies of ready messages, in bytes.
    pub size_max: Option<u64>,
    pub overflow: Overflow,
    /// How often a message may be returned. Once more, and it is dead.
    pub delivery_limit: Option<u64>,
    pub priorities: Priorities,
    pub has_single_active_consumer: bool,
    /// `None` leaves it to the node's setting.
    pub consumer_timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterRoute {
    /// Empty for the default exchange.
    pub exchange: Arc<str>,
    /// `None` keeps each message's own keys.
    pub routing_key: Option<Arc<[u8]>>,
}

/// What a queue does at its length or size limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDeadLetter,
}

/// Fixed when the queue is declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priorities {
    #[default]
    None,
    /// Strict, from 0 to this.
    UpTo(u8),
    /// A quorum queue's own: above 4 is high, and two high messages go for each normal one.
    TwoLevels,
}

impl Priorities {
    /// The lower of two levels.
    pub(super) const NORMAL: LaneId = LaneId(1);

    const NORMAL_MAX: u8 = 4;

    pub(super) fn lane(self, priority: u8) -> LaneId {
        match self {
            Self::UpTo(highest) => LaneId(highest.saturating_sub(priority)),
            Self::TwoLevels if priority <= Self::NORMAL_MAX => Self::NORMAL,
            Self::TwoLevels | Self::None => LaneId(0),
        }
    }
}
