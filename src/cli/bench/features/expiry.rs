//! Fills a queue with messages that all expire at one moment, and times their dead letters.

use std::time::{Duration, Instant};

use super::plan::{LONG_TTL_MS, Plan, Recipe};
use super::poller::Poller;
use super::sink::Sink;
use super::source::Source;
use super::stock::Stock;
use super::{Figures, Setting, check};
use crate::cli::bench::error::Error;

/// Enough messages to tell how long the whole fill will take.
const SAMPLE_COUNT: u64 = 50_000;

/// The moment is set this many times the estimated fill away, and further by `SPARE_TIME`.
const ALLOWANCE_FACTOR: f64 = 1.3;
const SPARE_TIME: Duration = Duration::from_millis(500);

/// Brokers round their clocks, so a dead letter may seem this early.
const EARLINESS_MAX: Duration = Duration::from_millis(10);

/// After this the rate is that of the dead letters so far.
const MEASURING_TIME_MAX: Duration = Duration::from_secs(20);

pub fn measure(plan: &Plan, setting: Setting, poller: &mut Poller) -> Result<Figures, Error> {
    let estimate = estimate_fill(plan, setting, poller)?;
    let share = setting.fill_time.div_duration_f64(estimate).min(1.0);
    let recipe = Recipe {
        count: (plan.recipe.count as f64 * share).ceil() as u64,
        ..plan.recipe.clone()
    };

    let mut allowance = estimate.mul_f64(share * ALLOWANCE_FACTOR);
    loop {
        let mut stock = Stock::empty(&recipe, setting)?;
        let dead = Sink::draining(&stock.side_queue, setting)?;
        let source = Source::open(&mut stock, plan.route, false, setting)?;

        let moment = Instant::now() + allowance + SPARE_TIME;
        if fill(source, &mut stock, moment, poller)? {
            return Ok(Figures {
                messages_per_s: count_dead_letters(dead, &stock, moment, poller)?,
                backlog: recipe.count,
            });
        }
        dead.connection.close()?;
        allowance = 2 * allowance + SPARE_TIME;
    }
}

fn estimate_fill(plan: &Plan, setting: Setting, poller: &mut Poller) -> Result<Duration, Error> {
    let recipe = Recipe {
        expiration_ms: Some(LONG_TTL_MS),
        ..plan.recipe.clone()
    };
    let (mut sample, count) = (
        Stock::empty(&recipe, setting)?,
        recipe.count.min(SAMPLE_COUNT),
    );

    let started = Instant::now();
    sample.add(count..=count, poller)?;
    Ok(started
        .elapsed()
        .mul_f64(recipe.count as f64 / count as f64))
}

/// False if the moment came too close.
fn fill(
    mut source: Source,
    stock: &mut Stock,
    moment: Instant,
    poller: &mut Poller,
) -> Result<bool, Error> {
    let count = stock.recipe.count;

    loop {
        let left = moment.saturating_duration_since(Instant::now());
        let is_in_time = left > SPARE_TIME / 2;
        if !is_in_time || source.answered() == count {
            check("nacks while filling", source.refused, 0)?;
            return source.close(stock).map(|()| is_in_time);
        }

        source.set_expiration(Some(left.as_millis() as u64 + 1));
        source.publish(count - source.sent);
        poller.exchange(&mut [&mut source.connection])?;
        source.receive()?;
    }
}

fn count_dead_letters(
    mut dead: Sink,
    stock: &Stock,
    moment: Instant,
    poller: &mut Poller,
) -> Result<f64, Error> {
    poller.stage = "expiring";
    let count = stock.recipe.count;

    while dead.tally.total() < count && moment.elapsed() < MEASURING_TIME_MAX {
        poller.try_exchange(&mut [&mut dead.connection])?;
        dead.receive()?;
        if Instant::now() + EARLINESS_MAX < moment {
            check("dead letters before their time", dead.tally.total(), 0)?;
        }
    }

    let taken = moment.elapsed().max(Duration::from_millis(1));
    dead.tally.check_death("expired")?;
    if dead.tally.total() >= count {
        check("dead letters", dead.tally.total(), count)?;
        stock.await_count(0, poller)?;
    }
    Ok(dead.tally.total() as f64 / taken.as_secs_f64())
}
