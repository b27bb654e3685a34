//! Works out a queue's settings from its arguments.

use std::time::Duration;

use super::record::{QueueRecord, QueueType};
use crate::queue::{DeadLetterRoute, Overflow, Priorities, Settings};

/// Ten years, which is RabbitMQ's limit on a TTL.
pub const DURATION_MAX_MS: u64 = 315_360_000_000;

/// RabbitMQ's default. It applies only where the message then has somewhere to go.
const DELIVERY_LIMIT_DEFAULT: u64 = 20;

pub fn settings_of(record: &QueueRecord) -> Settings {
    let argument = |name| record.arguments.get(name);
    let integer = |name| argument(name)?.as_integer();
    let count = |name| u64::try_from(integer(name)?).ok();
    let duration = |name| Some(Duration::from_millis(count(name)?.min(DURATION_MAX_MS)));
    let text = |name| argument(name)?.as_bytes();

    let is_quorum = record.declared_type() == QueueType::Quorum;
    let dead_letters = text("x-dead-letter-exchange").map(|exchange| DeadLetterRoute {
        exchange: String::from_utf8_lossy(exchange).into(),
        routing_key: text("x-dead-letter-routing-key").map(Into::into),
    });

    Settings {
        is_quorum,
        is_auto_delete: record.is_auto_delete,
        message_ttl: duration("x-message-ttl"),
        expires: duration("x-expires").filter(|time| !time.is_zero()),
        length_max: count("x-max-length"),
        size_max: count("x-max-length-bytes"),
        overflow: match text("x-overflow") {
            Some(b"reject-publish") => Overflow::RejectPublish,
            Some(b"reject-publish-dlx") => Overflow::RejectPublishDeadLetter,
            _ => Overflow::DropHead,
        },
        delivery_limit: match integer("x-delivery-limit") {
            Some(limit) => u64::try_from(limit).ok(),
            None => (is_quorum && dead_letters.is_some()).then_some(DELIVERY_LIMIT_DEFAULT),
        },
        priorities: match count("x-max-priority") {
            None if is_quorum => Priorities::TwoLevels,
            None | Some(0) => Priorities::None,
            Some(highest) => Priorities::UpTo(highest.try_into().unwrap_or(u8::MAX)),
        },
        has_single_active_consumer: argument("x-single-active-consumer")
            .is_some_and(|value| value.as_bool() == Some(true)),
        consumer_timeout: duration("x-consumer-timeout").filter(|time| !time.is_zero()),
        dead_letters,
    }
}
