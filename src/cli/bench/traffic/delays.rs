//! A histogram of delays. Messages of one batch share their delay, so repeats are only counted.

use std::time::Duration;

use hdrhistogram::Histogram;

/// Percentiles are exact to a thousandth.
const SIGNIFICANT_DIGITS: u8 = 3;

pub struct Delays {
    histogram: Histogram<u64>,
    /// Delays that began before this belong to the warm-up.
    from_ns: u64,
    latest_ns: u64,
    repeats: u64,
}

impl Delays {
    pub fn new(warm_up: Duration) -> Self {
        Self {
            histogram: Histogram::new(SIGNIFICANT_DIGITS).expect("up to five digits are allowed"),
            from_ns: warm_up.as_nanos() as u64,
            latest_ns: 0,
            repeats: 0,
        }
    }

    #[inline]
    pub fn record(&mut self, began_ns: u64, ended_ns: u64) {
        if began_ns < self.from_ns {
            return;
        }

        let delay_ns = ended_ns.saturating_sub(began_ns);
        if delay_ns != self.latest_ns {
            self.flush();
            self.latest_ns = delay_ns;
        }
        self.repeats += 1;
    }

    /// `None` if nothing was recorded.
    pub fn quantile_us(&mut self, quantile: f64) -> Option<f64> {
        self.flush();
        let delay_ns = self.histogram.value_at_quantile(quantile);

        (!self.histogram.is_empty()).then_some(delay_ns as f64 / 1e3)
    }

    fn flush(&mut self) {
        // The histogram grows to fit any delay that a run can last.
        if self.repeats > 0
            && self
                .histogram
                .record_n(self.latest_ns, self.repeats)
                .is_ok()
        {
            self.repeats = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_weigh_fully_and_the_warm_up_not_at_all() {
        let mut delays = Delays::new(Duration::from_nanos(10));
        delays.record(9, 1_000_000);
        assert_eq!(delays.quantile_us(1.0), None);

        (0..99).for_each(|_| delays.record(10, 1_010));
        delays.record(10, 2_010);
        assert_eq!(
            (delays.quantile_us(0.98), delays.quantile_us(1.0)),
            (Some(1.0), Some(2.0))
        );
    }
}
