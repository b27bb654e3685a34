//! What the queues on a node report to Prometheus, summed.

use prometheus::{IntCounter, IntGauge, Registry};

use super::request::Counts;
use crate::storage::register;

#[derive(Clone)]
pub struct Metrics {
    pub(super) elections: IntCounter,
    ready: IntGauge,
    unsettled: IntGauge,
    consumers: IntGauge,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| register(registry, IntGauge::new(name, help));

        Ok(Self {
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

    /// Moves one queue's part of the sums from `reported` to `now`.
    pub fn report(&self, reported: &mut Counts, now: Counts) {
        let before = std::mem::replace(reported, now);

        for (gauge, before, now) in [
            (&self.ready, before.ready, now.ready),
            (&self.unsettled, before.unsettled, now.unsettled),
            (&self.consumers, before.consumers, now.consumers),
        ] {
            if before != now {
                gauge.add(now as i64 - before as i64);
            }
        }
    }
}
