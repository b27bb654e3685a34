//! What the queues on a node report to Prometheus, summed.

use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

use super::request::Counts;
use crate::message::Reason;
use crate::storage::register;

#[derive(Clone)]
pub struct Metrics {
    pub(super) elections: IntCounter,
    /// By reason.
    pub(super) dead: [IntCounter; Reason::ALL.len()],
    pub(super) dropped: IntCounter,
    dead_waiting: IntGauge,
    ready: IntGauge,
    unsettled: IntGauge,
    consumers: IntGauge,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help));

        let dead = Opts::new(
            "warren_messages_dead_total",
            "Messages that this node's queues have dead-lettered or dropped.",
        );
        let dead = register(registry, IntCounterVec::new(dead, &["reason"]))?;

        Ok(Self {
            dead: Reason::ALL.map(|reason| dead.with_label_values(&[reason.name()])),
            dropped: register(
                registry,
                IntCounter::new(
                    "warren_messages_dropped_total",
                    "Dead messages that were dropped, since their queue has no dead-letter exchange.",
                ),
            )?,
            dead_waiting: gauge(
                "warren_dead_letters_waiting",
                "Dead letters that this node's queues keep until their destinations take them.",
            )?,
            elections: register(
                registry,
                IntCounter::new(
                    "warren_leaderships_total",
                    "Times that this node has begun to lead a mirrored queue.",
                ),
            )?,
            ready: gauge(
                "warren_messages_ready",
                "Messages that wait for a consumer in this node's queues.",
            )?,
            unsettled: gauge(
                "warren_messages_unacknowledged",
                "Messages that this node's queues have delivered and that are not yet settled.",
            )?,
            consumers: gauge("warren_consumers", "Consumers of this node's queues.")?,
        })
    }

    /// Moves one queue's part of the sums.
    pub fn report(&self, before: Counts, now: Counts) {
        for (gauge, before, now) in [
            (&self.ready, before.ready, now.ready),
            (&self.unsettled, before.unsettled, now.unsettled),
            (&self.consumers, before.consumers, now.consumers),
            (&self.dead_waiting, before.dead, now.dead),
        ] {
            if before != now {
                gauge.add(now as i64 - before as i64);
            }
        }
    }
}
