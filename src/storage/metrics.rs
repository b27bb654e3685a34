//! What storage reports to Prometheus.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, Registry, exponential_buckets};

pub struct Metrics {
    pub sync_seconds: Histogram,
    pub journal_bytes: IntCounter,
    pub journal_batches_lost: IntCounter,
    pub paged_bytes: IntCounter,
    pub messages_lost: IntCounter,
    pub disk_free_bytes: IntGauge,
}

/// Adds a new metric to a registry, and hands it back.
pub fn register<M>(registry: &Registry, metric: prometheus::Result<M>) -> prometheus::Result<M>
where
    M: prometheus::core::Collector + Clone + 'static,
{
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str| register(registry, IntCounter::new(name, help));
        let sync_seconds = HistogramOpts::new(
            "warren_journal_sync_seconds",
            "Time to write and sync one journal batch.",
        )
        .buckets(exponential_buckets(0.000_05, 2.0, 16)?);

        Ok(Self {
            sync_seconds: register(registry, Histogram::with_opts(sync_seconds))?,
            journal_bytes: counter(
                "warren_journal_written_bytes_total",
                "Bytes written to the journal.",
            )?,
            journal_batches_lost: counter(
                "warren_journal_damaged_batches_total",
                "Journal batches that recovery could not read.",
            )?,
            paged_bytes: counter(
                "warren_segment_written_bytes_total",
                "Bytes written to queue segments.",
            )?,
            messages_lost: counter(
                "warren_segment_damaged_messages_total",
                "Messages that a damaged segment made unreadable.",
            )?,
            disk_free_bytes: register(
                registry,
                IntGauge::new(
                    "warren_disk_free_bytes",
                    "Free space on the data directory's disk.",
                ),
            )?,
        })
    }
}
