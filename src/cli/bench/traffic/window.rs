//! The stretch of a run over which its rate is taken.

use std::time::Duration;

use crate::cli::bench::workload::Timing;

#[derive(Clone, Copy, Default)]
struct Reading {
    time: Duration,
    count: u64,
}

pub struct Window {
    opens: Duration,
    /// `None` for a run that is measured up to its last message.
    closes: Option<Duration>,
    first: Option<Reading>,
    last: Reading,
}

impl Window {
    pub fn steady(timing: Timing) -> Self {
        Self {
            opens: timing.warm_up,
            closes: Some(timing.warm_up + timing.duration),
            first: None,
            last: Reading::default(),
        }
    }

    pub fn whole_run() -> Self {
        let start = Reading::default();
        Self {
            opens: Duration::ZERO,
            closes: None,
            first: Some(start),
            last: start,
        }
    }

    pub fn opens(&self) -> Duration {
        self.opens
    }

    pub fn closes(&self) -> Option<Duration> {
        self.closes
    }

    pub fn is_closed(&self) -> bool {
        self.closes.is_some_and(|closes| self.last.time >= closes)
    }

    /// Notes that `count` messages had been completed by `time`.
    pub fn observe(&mut self, time: Duration, count: u64) {
        if time < self.opens || self.is_closed() {
            return;
        }

        let reading = Reading { time, count };
        self.first.get_or_insert(reading);

        // A whole run ends with its last message, not with the wait for one that was lost.
        if self.closes.is_some() || count > self.last.count {
            self.last = reading;
        }
    }

    /// Messages a second so far.
    pub fn rate(&self) -> f64 {
        match self.first {
            Some(first) if self.last.time > first.time => {
                (self.last.count - first.count) as f64 / (self.last.time - first.time).as_secs_f64()
            }
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(mut window: Window, readings: &[(u64, u64)]) -> f64 {
        for &(seconds, count) in readings {
            window.observe(Duration::from_secs(seconds), count);
        }
        window.rate()
    }

    #[test]
    fn steady_rate_leaves_out_warm_up_and_drain() {
        let second = Duration::from_secs(1);
        let timing = Timing {
            warm_up: second,
            duration: 2 * second,
            hold: Duration::ZERO,
        };

        assert_eq!(
            rate(
                Window::steady(timing),
                &[(0, 0), (1, 500), (3, 700), (4, 9_000)]
            ),
            100.0
        );
    }

    #[test]
    fn whole_run_ends_with_its_last_message() {
        assert_eq!(
            rate(Window::whole_run(), &[(1, 50), (2, 200), (30, 200)]),
            100.0
        );
    }
}
