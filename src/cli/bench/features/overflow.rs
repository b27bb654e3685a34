//! Publishes to a queue that is at its length limit, and has no consumer.

use std::time::Instant;

use super::meter::Meter;
use super::plan::{Consumers, Drive, Plan, Verdict};
use super::poller::Poller;
use super::sink::Sink;
use super::source::Source;
use super::stock::Stock;
use super::{Setting, check};
use crate::cli::bench::error::Error;

pub fn measure(
    plan: &Plan,
    stock: &mut Stock,
    setting: Setting,
    poller: &mut Poller,
) -> Result<f64, Error> {
    let mut source = Source::open(stock, plan.route, false, setting)?;

    poller.stage = "measuring";
    let mut meter = Meter::start(setting.timing, Instant::now());
    let rate = loop {
        match meter.observe(Instant::now(), source.answered()) {
            Some(rate) if source.is_idle() => break rate,
            Some(_) => {}
            None => source.publish(u64::MAX),
        }
        poller.exchange(&mut [&mut source.connection])?;
        source.receive()?;
    };

    let (refused, dropped) = match plan.drive {
        Drive::Bounce => (source.sent, 0),
        _ => (0, source.sent),
    };
    check("nacks", source.refused, refused)?;
    source.close(stock)?;
    stock.await_count(setting.backlog, poller)?;
    check(
        "the message at the head",
        head(stock, setting, poller)?,
        dropped,
    )?;
    Ok(rate)
}

/// The number of the oldest message.
fn head(stock: &Stock, setting: Setting, poller: &mut Poller) -> Result<u64, Error> {
    let mut sink = Sink::open(
        &stock.queue,
        Some(Verdict::Ack),
        Consumers::One,
        false,
        setting,
    )?;

    loop {
        if let Some(sequence) = sink.tally.first_sequence {
            sink.connection.close()?;
            return Ok(sequence);
        }
        poller.exchange(&mut [&mut sink.connection])?;
        sink.receive()?;
    }
}
