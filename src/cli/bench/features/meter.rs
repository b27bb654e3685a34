//! Takes a rate between two moments of progress, so that a broker that answers in rare bursts is
//! neither flattered nor wronged by where the window's edges fall.

use std::time::{Duration, Instant};

use crate::cli::bench::workload::Timing;

pub struct Meter {
    warm_at: Instant,
    duration: Duration,
    first: Option<(Instant, u64)>,
    count: u64,
    rate: Option<f64>,
}

impl Meter {
    pub fn start(timing: Timing, now: Instant) -> Self {
        Self {
            warm_at: now + timing.warm_up,
            duration: timing.duration,
            first: None,
            count: 0,
            rate: None,
        }
    }

    /// Returns the count per second, once the window has closed.
    pub fn observe(&mut self, now: Instant, count: u64) -> Option<f64> {
        let has_grown = std::mem::replace(&mut self.count, count) < count;

        if has_grown && now >= self.warm_at && self.rate.is_none() {
            let (opened, before) = *self.first.get_or_insert((now, count));
            let taken = now - opened;
            self.rate =
                (taken >= self.duration).then(|| (count - before) as f64 / taken.as_secs_f64());
        }
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_stretches_from_one_burst_to_another() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let timing = Timing {
            warm_up: second,
            duration: 2 * second,
            hold: Duration::ZERO,
        };

        let mut meter = Meter::start(timing, start);
        let rates = [(0, 5), (1, 5), (2, 100), (5, 100), (7, 600), (8, 9000)]
            .map(|(seconds, count)| meter.observe(start + seconds * second, count));
        assert_eq!(rates, [None, None, None, None, Some(100.0), Some(100.0)]);
    }
}
