//! Counts what happens to a queue, an exchange, a channel or a vhost, and gives its recent rates.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Every meter is sampled this often. A rate is the mean over the last one to two periods.
pub const SAMPLE_PERIOD: Duration = Duration::from_secs(5);

/// The first few, which a busy queue adds to, share a cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Published,
    Delivered,
    DeliveredAutoSettled,
    Acked,
    /// The copies that queues got of those.
    Routed,
    Confirmed,
    Unroutable,
    /// The unroutable ones that went back to their publishers.
    Returned,
    Fetched,
    FetchedAutoSettled,
    FetchedNothing,
    Redelivered,
    BytesReceived,
    BytesSent,
}

impl Count {
    /// Every way in which a message reaches a client.
    pub const HANDED_OUT: &[Self] = &[
        Self::Delivered,
        Self::DeliveredAutoSettled,
        Self::Fetched,
        Self::FetchedAutoSettled,
    ];
}

const COUNTS: usize = Count::BytesSent as usize + 1;

/// It takes memory only once it has counted something.
#[derive(Debug, Default)]
pub struct Meter(OnceLock<Arc<Counters>>);

#[derive(Debug)]
#[repr(C)]
pub struct Counters {
    totals: [AtomicU64; COUNTS],
    /// The older first.
    samples: Mutex<[(Instant, [u64; COUNTS]); 2]>,
}

impl Counters {
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        self.totals[count as usize].fetch_add(amount, Ordering::Relaxed);
    }

    fn totals(&self) -> [u64; COUNTS] {
        (self.totals.each_ref()).map(|total| total.load(Ordering::Relaxed))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    totals: [u64; COUNTS],
    /// Per second.
    rates: [f32; COUNTS],
}

impl Meter {
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        if amount > 0 {
            self.counters().add(count, amount);
        }
    }

    #[inline]
    pub fn set(&self, count: Count, total: u64) {
        self.counters().totals[count as usize].store(total, Ordering::Relaxed);
    }

    #[inline]
    pub fn counters(&self) -> &Arc<Counters> {
        self.0.get_or_init(|| {
            Arc::new(Counters {
                totals: Default::default(),
                samples: [(Instant::now(), [0; COUNTS]); 2].into(),
            })
        })
    }

    pub(super) fn sample(&self, now: Instant) {
        if let Some(counters) = self.0.get() {
            let mut samples = counters.samples.lock();
            *samples = [samples[1], (now, counters.totals())];
        }
    }

    /// `None` if it has never counted.
    pub fn read(&self) -> Option<Reading> {
        self.read_at(Instant::now())
    }

    pub(super) fn read_at(&self, now: Instant) -> Option<Reading> {
        let counters = self.0.get()?;
        let (then, before) = counters.samples.lock()[0];
        let totals = counters.totals();
        let seconds = (now - then).max(SAMPLE_PERIOD).as_secs_f32();

        let rate = |index: usize| totals[index].saturating_sub(before[index]) as f32 / seconds;
        Some(Reading {
            totals,
            rates: std::array::from_fn(rate),
        })
    }
}

/// Counts that are gathered over one turn, so that shared meters are written to only once.
#[derive(Default)]
pub struct Tally([u64; COUNTS]);

impl Tally {
    #[inline]
    pub fn add(&mut self, count: Count, amount: u64) {
        self.0[count as usize] += amount;
    }

    #[inline]
    pub fn get(&self, counts: &[Count]) -> u64 {
        counts.iter().map(|count| self.0[*count as usize]).sum()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, amount| any | amount) == 0
    }

    pub fn add_to(&self, meter: &Meter) {
        for (total, amount) in meter.counters().totals.iter().zip(self.0) {
            if amount > 0 {
                total.fetch_add(amount, Ordering::Relaxed);
            }
        }
    }
}

impl Reading {
    pub(super) fn is_moving(&self) -> bool {
        self.rates.iter().any(|rate| *rate > 0.0)
    }

    pub fn total(&self, counts: &[Count]) -> u64 {
        let totals = counts.iter().map(|count| self.totals[*count as usize]);
        totals.fold(0, u64::saturating_add)
    }

    pub fn rate(&self, counts: &[Count]) -> f64 {
        let rates = counts.iter().map(|count| self.rates[*count as usize]);
        rates.map(f64::from).sum()
    }
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        for index in 0..COUNTS {
            self.totals[index] = self.totals[index].saturating_add(other.totals[index]);
            self.rates[index] += other.rates[index];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rate_covers_the_last_two_periods_and_the_total_all_time() {
        let meter = Meter::default();
        let mut rates = Vec::new();

        for amount in [50, 100, 0, 0] {
            meter.add(Count::Acked, amount);
            tokio::time::advance(SAMPLE_PERIOD).await;
            rates.push(meter.read().unwrap().rate(&[Count::Acked]));
            meter.sample(Instant::now());
        }
        assert_eq!(rates, [10.0, 15.0, 10.0, 0.0]);
        assert_eq!(meter.read().unwrap().total(&[Count::Acked]), 150);
    }
}
