//! The features that can be timed, and what each asks of its queue and its clients.

use clap::ValueEnum;
use serde::Serialize;

use super::Setting;
use crate::cli::bench::workload::QueueType;
use crate::message::Table;

/// Deliveries that consumers hold. A queue gets this many beyond its backlog, which thus stays
/// queued.
pub const PREFETCH: u16 = 1_000;

/// Messages that a publisher may be ahead by.
pub const WINDOW: u64 = 1_000;

/// Publishes, or acks, to a commit.
pub const TRANSACTION_SIZE: u64 = 100;

/// A time to live that outlasts any run.
pub const LONG_TTL_MS: u64 = 24 * 3600 * 1000;

/// Those that can share a backlog stand together, since they run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    Plain,
    ConsumerPriorities,
    AlternateExchange,
    Cc,
    ConsistentHash,
    TopicPermissions,
    Transactions,
    DirectReplyTo,
    Tls,
    SingleActiveConsumer,
    QueueTtl,
    MessageTtl,
    MassExpiry,
    DeliveryLimit,
    DeadLetter,
    MaxLength,
    MaxLengthBytes,
    RejectPublish,
    #[serde(rename = "priorities-10")]
    #[value(name = "priorities-10")]
    Priorities10,
    #[serde(rename = "priorities-255")]
    #[value(name = "priorities-255")]
    Priorities255,
}

impl Feature {
    pub fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }
}

/// A queue, and the messages that stand in it.
#[derive(Clone, Default, PartialEq)]
pub struct Recipe {
    pub arguments: Table,
    pub has_dead_letters: bool,
    pub count: u64,
    /// The arguments limit the queue to `count`, so fewer would not do.
    pub is_at_limit: bool,
    /// Messages take the priorities from 0 to this in turn.
    pub priority_max: Option<u8>,
    pub expiration_ms: Option<u64>,
}

/// What is counted.
#[derive(Clone, Copy)]
pub enum Drive {
    /// Messages that leave the head, one for each that is confirmed at the tail.
    Settle(Verdict),
    /// Confirms from a full queue that drops its head.
    Displace,
    /// Nacks from a full queue.
    Bounce,
    /// Dead letters, from the moment at which the whole backlog expires.
    Expire,
    /// Replies.
    Call,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Reject,
    /// Again and again, until the delivery limit takes the message away.
    Requeue,
}

/// How messages reach the queue.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    Direct,
    Alternate,
    Cc,
    Hash,
    Topic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumers {
    One,
    /// Two share the prefetch, and the second has the higher priority.
    Ranked,
    /// A second one waits, and must get nothing.
    WithStandby,
}

pub struct Plan {
    pub recipe: Recipe,
    pub drive: Drive,
    pub route: Route,
    pub consumers: Consumers,
    pub is_transactional: bool,
}

impl Plan {
    pub fn new(feature: Feature, setting: &Setting) -> Self {
        let mut plan = Self {
            recipe: Recipe::default(),
            drive: Drive::Settle(Verdict::Ack),
            route: Route::Direct,
            consumers: Consumers::One,
            is_transactional: false,
        };
        let (recipe, backlog) = (&mut plan.recipe, setting.backlog as i64);
        let arguments = &mut recipe.arguments;

        match feature {
            Feature::Plain | Feature::Tls => {}
            Feature::ConsumerPriorities => plan.consumers = Consumers::Ranked,
            Feature::AlternateExchange => plan.route = Route::Alternate,
            Feature::Cc => plan.route = Route::Cc,
            Feature::ConsistentHash => plan.route = Route::Hash,
            Feature::TopicPermissions => plan.route = Route::Topic,
            Feature::Transactions => plan.is_transactional = true,
            Feature::DirectReplyTo => plan.drive = Drive::Call,
            Feature::SingleActiveConsumer => {
                arguments.insert("x-single-active-consumer", true);
                plan.consumers = Consumers::WithStandby;
            }
            Feature::QueueTtl => arguments.insert("x-message-ttl", LONG_TTL_MS as i64),
            Feature::MessageTtl => recipe.expiration_ms = Some(LONG_TTL_MS),
            Feature::MassExpiry => {
                recipe.has_dead_letters = true;
                plan.drive = Drive::Expire;
            }
            Feature::DeliveryLimit | Feature::DeadLetter => {
                // A quorum queue has some limit anyway, so the two may as well share a backlog.
                let requeues = feature == Feature::DeliveryLimit;
                if requeues || setting.queue_type == QueueType::Quorum {
                    arguments.insert("x-delivery-limit", 1);
                }
                recipe.has_dead_letters = true;
                plan.drive = Drive::Settle(match requeues {
                    true => Verdict::Requeue,
                    false => Verdict::Reject,
                });
            }
            Feature::MaxLength => {
                arguments.insert("x-max-length", backlog);
                plan.drive = Drive::Displace;
            }
            Feature::MaxLengthBytes => {
                arguments.insert("x-max-length-bytes", backlog * setting.size as i64);
                plan.drive = Drive::Displace;
            }
            Feature::RejectPublish => {
                arguments.insert("x-max-length", backlog);
                arguments.insert("x-overflow", "reject-publish");
                plan.drive = Drive::Bounce;
            }
            Feature::Priorities10 => recipe.priority_max = Some(10),
            Feature::Priorities255 => recipe.priority_max = Some(255),
        }

        if let Some(priority_max) = recipe.priority_max {
            arguments.insert("x-max-priority", i64::from(priority_max));
        }
        recipe.is_at_limit = matches!(plan.drive, Drive::Displace | Drive::Bounce);
        recipe.count = match plan.drive {
            Drive::Settle(_) | Drive::Call => setting.backlog + u64::from(PREFETCH),
            Drive::Displace | Drive::Bounce | Drive::Expire => setting.backlog,
        };
        plan
    }
}
