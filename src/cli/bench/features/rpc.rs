//! Requests and replies by direct reply-to. A request can't wait behind the backlog, so that stands
//! in the queue beside.

use std::time::Instant;

use super::meter::Meter;
use super::poller::Poller;
use super::sink::consume;
use super::source::Template;
use super::stock::Stock;
use super::{Setting, check};
use crate::cli::amqp::{Connection, Incoming};
use crate::cli::bench::error::Error;
use crate::message::{Properties, Table};

const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

const CALLS_AT_ONCE: u64 = 100;

pub fn measure(stock: &Stock, setting: Setting, poller: &mut Poller) -> Result<f64, Error> {
    let mut caller = subscribe(REPLY_QUEUE, setting)?;
    let mut server = subscribe(&stock.side_queue, setting)?;
    let (size, frame_max) = (setting.size, server.frame_max());

    let asking = Properties {
        reply_to: Some(REPLY_QUEUE.as_bytes()),
        ..Properties::default()
    };
    let request = Template::new("", stock.side_queue.as_bytes(), &asking, size, frame_max);
    let (mut reply, mut sent, mut served, mut answered) = (None, 0, 0, 0);

    poller.stage = "measuring";
    let mut meter = Meter::start(setting.timing, Instant::now());
    let rate = loop {
        let rate = meter.observe(Instant::now(), answered);
        if let Some(rate) = rate
            && answered >= sent
        {
            break rate;
        }

        while rate.is_none() && sent < answered + CALLS_AT_ONCE {
            request.write(sent, caller.output());
            sent += 1;
        }
        poller.exchange(&mut [&mut caller, &mut server])?;

        // There is one caller, so the first request's address serves for all.
        server.dispatch(|incoming, output| {
            if let Incoming::Header { properties, .. } = incoming {
                let address = Properties::parse(properties)?.reply_to.unwrap_or_default();
                let plain = Properties::default();
                reply
                    .get_or_insert_with(|| Template::new("", address, &plain, size, frame_max))
                    .write(served, output);
                served += 1;
            }
            Ok(())
        })?;
        caller.dispatch(|incoming, _| {
            answered += u64::from(matches!(incoming, Incoming::Header { .. }));
            Ok(())
        })?;
    };

    check("requests served", served, sent)?;
    check("replies", answered, sent)?;
    caller.close()?;
    server.close()?;
    stock.await_count(stock.count, poller)?;
    Ok(rate)
}

fn subscribe(queue: &str, setting: Setting) -> Result<Connection, Error> {
    let mut connection = setting.connect()?;
    connection.call(&consume(queue, "0", true, Table::default()))?;
    connection.set_polled(true)?;
    Ok(connection)
}
