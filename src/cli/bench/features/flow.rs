//! Moves messages through a queue whose backlog stands: one is settled at the head only when
//! another has been confirmed at the tail.

use std::time::Instant;

use super::meter::Meter;
use super::plan::{Consumers, PREFETCH, Plan, Verdict, WINDOW};
use super::poller::Poller;
use super::sink::{Sink, Tally};
use super::source::Source;
use super::stock::Stock;
use super::{Setting, check};
use crate::cli::bench::error::Error;

/// Dead letters that may be on their way, so that the rate is that of their arrival.
const DYING_MAX: u64 = 10_000;

pub fn measure(
    plan: &Plan,
    verdict: Verdict,
    stock: &mut Stock,
    setting: Setting,
    poller: &mut Poller,
) -> Result<f64, Error> {
    let Plan {
        route,
        consumers,
        is_transactional,
        ..
    } = *plan;
    let mut source = Source::open(stock, route, is_transactional, setting)?;
    let mut dead = Sink::draining(&stock.side_queue, setting)?;
    let mut sink = Sink::open(
        &stock.queue,
        Some(verdict),
        consumers,
        is_transactional,
        setting,
    )?;

    poller.stage = "measuring";
    let mut meter = Meter::start(setting.timing, Instant::now());
    let rate = loop {
        let gone = match verdict {
            Verdict::Ack => sink.settled,
            Verdict::Reject | Verdict::Requeue => dead.tally.total(),
        };
        let rate = meter.observe(Instant::now(), gone);
        if let Some(rate) = rate
            && gone >= source.sent
            && source.is_idle()
            && sink.is_full()
        {
            break rate;
        }

        let allowed = source.answered().min(gone + DYING_MAX);
        sink.settle(allowed - sink.settled);
        if rate.is_none() {
            source.publish(WINDOW - (source.sent - sink.settled));
        }

        poller.exchange(&mut [
            &mut source.connection,
            &mut sink.connection,
            &mut dead.connection,
        ])?;
        source.receive()?;
        sink.receive()?;
        dead.receive()?;
    };

    check("nacks", source.refused, 0)?;
    check_order(plan, &sink.tally)?;
    check_deaths(verdict, &sink, &dead.tally, PREFETCH.into())?;
    stock.await_count(stock.count - u64::from(PREFETCH), poller)?;

    // What the consumers hold goes back, which leaves the queue as it was found.
    sink.connection.close()?;
    dead.connection.close()?;
    source.close(stock)?;
    stock.await_count(stock.count, poller)?;
    Ok(rate)
}

fn check_order(plan: &Plan, tally: &Tally) -> Result<(), Error> {
    if plan.consumers == Consumers::WithStandby {
        check(
            "deliveries to the waiting consumer",
            tally.by_consumer[1],
            0,
        )?;
    }

    match plan.recipe.priority_max.map(u64::from) {
        Some(top) => check(
            "the first message delivered",
            tally.first_sequence.unwrap_or(0),
            top,
        ),
        None => check("deliveries out of order", tally.overtaken, 0),
    }
}

fn check_deaths(verdict: Verdict, sink: &Sink, dead: &Tally, held: u64) -> Result<(), Error> {
    let (reason, rounds) = match verdict {
        Verdict::Ack => (None, 1),
        Verdict::Reject => (Some("rejected"), 1),
        Verdict::Requeue => (Some("delivery_limit"), 2),
    };

    check(
        "deliveries",
        sink.tally.total(),
        rounds * sink.settled + held,
    )?;
    check(
        "dead letters",
        dead.total(),
        reason.map_or(0, |_| sink.settled),
    )?;
    reason.map_or(Ok(()), |reason| dead.check_death(reason))
}
