//! The metrics that follow from looking at queues, made anew for each scrape. So a queue's series
//! end with the queue.

use std::cmp::Reverse;
use std::sync::Arc;

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::queues::Served;
use super::{Count, Reading};
use crate::broker::{Broker, QueueEntry};

type Labelled<T> = (Arc<QueueEntry>, Arc<str>, T);

const TRAFFIC: [(&str, &str, &[Count]); 4] = [
    (
        "published",
        "Messages that this node has sent to the queue.",
        &[Count::Published],
    ),
    (
        "delivered",
        "Its messages that this node's clients have had.",
        Count::HANDED_OUT,
    ),
    (
        "redelivered",
        "Those that were flagged as redelivered.",
        &[Count::Redelivered],
    ),
    (
        "acknowledged",
        "Those that were acknowledged.",
        &[Count::Acked],
    ),
];

impl Broker {
    /// Names at most so many queues in each family: the fullest, or the busiest.
    pub async fn queue_metrics(&self, queues_max: usize) -> Vec<MetricFamily> {
        let part = self.queues_here(None).await;
        let (mut served, mut traffic) = (self.label(part.served), self.label(part.traffic));
        let mut families = self.summary(&served);

        // Exclusive queues come and go with their clients, and each name would be a new series.
        let depth =
            |served: &Served| served.counts.ready + served.counts.unsettled + served.counts.dead;
        served.retain(|(queue, _, served)| queue.record.owner.is_none() || depth(served) > 0);
        traffic.retain(|(queue, ..)| queue.record.owner.is_none());

        families.push(gauge(
            "warren_queues_omitted",
            "Queues of this node that this scrape does not name.",
            served.len().saturating_sub(queues_max) as f64,
        ));
        keep_highest(&mut served, queues_max, depth);
        keep_highest(&mut traffic, queues_max, |traffic: &Reading| {
            (traffic.rate(&[Count::Published]) + traffic.rate(Count::HANDED_OUT)).ceil() as u64
        });

        let now_ms = self.unix_time_ms();
        let mut of_served = |name: &str, help, value: &dyn Fn(&Served) -> Option<f64>| {
            let name = format!("warren_queue_{name}");
            families.push(per_queue(name, help, MetricType::GAUGE, &served, value));
        };
        of_served(
            "messages_ready",
            "Messages that wait for a consumer.",
            &|it| Some(it.counts.ready as f64),
        );
        of_served(
            "messages_unacknowledged",
            "Deliveries that are not yet settled.",
            &|it| Some(it.counts.unsettled as f64),
        );
        of_served("consumers", "Its consumers, on all nodes.", &|it| {
            Some(it.counts.consumers as f64)
        });
        of_served(
            "dead_letters_waiting",
            "Dead letters that wait for a destination.",
            &|it| Some(it.counts.dead as f64),
        );
        of_served(
            "oldest_message_age_seconds",
            "Since its oldest message was published.",
            &|it| Some(it.oldest_age_s(now_ms).unwrap_or(0.0)),
        );
        of_served(
            "replica_lag_entries",
            "Log entries that its slowest replica lacks.",
            &|it| it.lag().map(|lag| lag as f64),
        );

        families.extend(TRAFFIC.map(|(name, help, counts)| {
            let name = format!("warren_queue_messages_{name}_total");
            let total = |traffic: &Reading| Some(traffic.total(counts) as f64);
            per_queue(name, help, MetricType::COUNTER, &traffic, &total)
        }));
        families
    }

    /// Leaves out a queue that has lost its name to another, which would repeat its labels.
    fn label<T>(&self, items: Vec<(crate::queue::QueueId, T)>) -> Vec<Labelled<T>> {
        let catalog = self.catalog.read();
        let label = |(id, item)| {
            let record = &catalog.queue(id)?.record;
            let queue = catalog.queues_named(record.vhost, &record.name).first();
            let queue = queue.filter(|winner| winner.id == id)?;
            Some((queue.clone(), catalog.vhost_name(record.vhost)?, item))
        };
        items.into_iter().filter_map(label).collect()
    }

    fn summary(&self, served: &[Labelled<Served>]) -> Vec<MetricFamily> {
        let surroundings = self.surroundings();
        let ages = served
            .iter()
            .filter_map(|it| it.2.oldest_age_s(surroundings.now_ms));
        let lags = served.iter().filter_map(|it| it.2.lag());

        let (mut unavailable, mut degraded) = (0.0, 0.0);
        for queue in self.catalog.read().queues() {
            match surroundings.availability(queue) {
                (up, needed) if up < needed => unavailable += 1.0,
                (up, _) if up < queue.record.nodes().len() => degraded += 1.0,
                _ => {}
            }
        }

        vec![
            gauge(
                "warren_oldest_message_age_seconds",
                "Since the oldest message in this node's queues was published.",
                ages.fold(0.0, f64::max),
            ),
            gauge(
                "warren_replica_lag_entries",
                "The most log entries that a replica lacks, of the queues that this node leads.",
                lags.max().unwrap_or(0) as f64,
            ),
            gauge(
                "warren_queues_unavailable",
                "Queues in the cluster whose node, or most of whose replicas, are down.",
                unavailable,
            ),
            gauge(
                "warren_queues_degraded",
                "Mirrored queues in the cluster that run with a replica down.",
                degraded,
            ),
            gauge(
                "warren_traces",
                "Traces that are running.",
                self.observation.tracer.count() as f64,
            ),
        ]
    }
}

/// Ties go by id, so that the choice is steady.
fn keep_highest<T>(items: &mut Vec<Labelled<T>>, count: usize, rank: impl Fn(&T) -> u64) {
    if items.len() > count {
        items.select_nth_unstable_by_key(count, |(queue, _, item)| (Reverse(rank(item)), queue.id));
        items.truncate(count);
    }
}

fn gauge(name: &str, help: &str, value: f64) -> MetricFamily {
    let kind = MetricType::GAUGE;
    family(name.into(), help, kind, vec![sample(kind, value)])
}

fn per_queue<T>(
    name: String,
    help: &str,
    kind: MetricType,
    items: &[Labelled<T>],
    value: &dyn Fn(&T) -> Option<f64>,
) -> MetricFamily {
    let pair = |name: &str, value: &str| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };

    let samples = items.iter().filter_map(|(queue, vhost, item)| {
        let mut sample = sample(kind, value(item)?);
        sample.set_label(vec![
            pair("vhost", vhost),
            pair("queue", &queue.record.name),
        ]);
        Some(sample)
    });
    family(name, help, kind, samples.collect())
}

fn sample(kind: MetricType, value: f64) -> Metric {
    let mut sample = Metric::default();

    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        sample.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        sample.set_gauge(gauge);
    }
    sample
}

fn family(name: String, help: &str, kind: MetricType, samples: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(name);
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(samples);
    family
}
