//! Raises the memory alarm while the process is larger than its watermark.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Alarm, Broker};

/// The alarm ends this share of the watermark below it, so that it does not flap.
const MARGIN_SHARE: f64 = 0.1;

/// The next look comes before memory that grew at this pace could reach the watermark. So a node
/// that is far from it seldom wakes.
const GROWTH_BYTES_PER_S: f64 = 1e9;
const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(5);

const PAUSE_IN_ALARM: Duration = Duration::from_millis(250);

/// A container can be resized while it runs.
const LIMIT_LIFETIME: Duration = Duration::from_secs(30);

/// The resident size at which publishers are blocked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watermark {
    /// Of what the machine and its control groups allow.
    Share(f64),
    Bytes(u64),
}

struct Gauge {
    watermark: u64,
    is_on: bool,
}

impl Gauge {
    /// `held_back` is what blocked publishes take up. Only the alarm's end can free that, so it
    /// must not keep the alarm on.
    fn handle_reading(&mut self, resident: u64, held_back: u64) {
        let margin = (self.watermark as f64 * MARGIN_SHARE) as u64;

        self.is_on = match self.is_on {
            true => resident.saturating_sub(held_back) > self.watermark - margin,
            false => resident > self.watermark,
        };
    }

    fn pause(&self, resident: u64) -> Duration {
        let headroom = self.watermark.saturating_sub(resident) as f64;

        match self.is_on {
            true => PAUSE_IN_ALARM,
            false => {
                Duration::from_secs_f64(headroom / GROWTH_BYTES_PER_S).clamp(PAUSE_MIN, PAUSE_MAX)
            }
        }
    }
}

impl Broker {
    /// The first look is taken at once, so that no client gets ahead of it.
    pub(super) fn watch_memory(&self, setting: Watermark) {
        let watermark = self.watermark_bytes(setting);
        let (Some(watermark), Some(_)) = (watermark, self.host.memory.resident()) else {
            return tracing::warn!("this system does not report memory: there is no memory alarm");
        };

        let mut gauge = Gauge {
            watermark,
            is_on: false,
        };
        let mut pause = self.look_at_memory(&mut gauge);

        self.spawn(move |broker| async move {
            let mut limit_read = Instant::now();
            loop {
                sleep(pause).await;
                if limit_read.elapsed() > LIMIT_LIFETIME {
                    limit_read = Instant::now();
                    gauge.watermark = broker.watermark_bytes(setting).unwrap_or(gauge.watermark);
                }
                pause = broker.look_at_memory(&mut gauge);
            }
        });
    }

    fn watermark_bytes(&self, setting: Watermark) -> Option<u64> {
        let bytes = match setting {
            Watermark::Share(share) => (self.host.memory.limit()? as f64 * share) as u64,
            Watermark::Bytes(bytes) => bytes,
        };

        let shown = bytes.try_into().unwrap_or(i64::MAX);
        self.metrics.memory_watermark_bytes.set(shown);
        Some(bytes)
    }

    /// Returns the time until the next look.
    fn look_at_memory(&self, gauge: &mut Gauge) -> Duration {
        // A reading fails when descriptors have run out, which says nothing about memory.
        let Some(resident) = self.host.memory.resident() else {
            return PAUSE_IN_ALARM;
        };

        let was_on = gauge.is_on;
        gauge.handle_reading(resident, self.in_transit.used() as u64);
        if gauge.is_on != was_on {
            self.announce_memory_alarm(gauge, resident);
        }
        if gauge.is_on {
            self.release_memory();
        }
        gauge.pause(resident)
    }

    fn announce_memory_alarm(&self, &Gauge { watermark, is_on }: &Gauge, resident: u64) {
        if is_on {
            tracing::warn!(
                resident,
                watermark,
                "memory is above memory_watermark: publishers are blocked"
            );
        } else {
            tracing::info!(resident, "memory has recovered: the memory alarm has ended");
        }

        self.announce(Alarm::Memory, is_on);
        self.metrics.memory_alarm.set(is_on.into());
    }

    /// The allocator returns a thread's free pages only while that thread allocates, which a
    /// blocked node hardly does.
    fn release_memory(&self) {
        for arbiter in 0..self.host.spawner.arbiters() {
            self.host
                .spawn_on(arbiter, || async { mimalloc::collect(true) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gauge(watermark: u64, is_on: bool) -> Gauge {
        Gauge { watermark, is_on }
    }

    #[test]
    fn alarm_starts_above_the_watermark_and_ends_well_below_it() {
        let mut gauge = gauge(1000, false);
        let states = [1000, 1001, 950, 901, 900, 950].map(|resident| {
            gauge.handle_reading(resident, 0);
            gauge.is_on
        });

        assert_eq!(states, [false, true, true, true, false, false]);
    }

    #[test]
    fn publishes_that_the_alarm_holds_back_do_not_keep_it_on() {
        let mut gauge = gauge(1000, true);
        gauge.handle_reading(1200, 400);

        assert!(!gauge.is_on);
    }

    #[test]
    fn looks_come_closer_together_near_the_watermark() {
        assert_eq!(gauge(u64::MAX, false).pause(0), PAUSE_MAX);
        assert_eq!(
            gauge(3_000_000_000, false).pause(1_000_000_000).as_secs(),
            2
        );
        assert_eq!(gauge(1000, false).pause(999), PAUSE_MIN);
    }
}
