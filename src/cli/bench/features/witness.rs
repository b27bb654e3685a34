//! Some features leave no mark on a standing backlog: nothing in it may expire, and it keeps every
//! consumer busy. These show on a small queue of their own that the broker has them.

use super::Setting;
use super::plan::{Consumers, Feature, Recipe, Verdict};
use super::poller::Poller;
use super::sink::Sink;
use super::source::Template;
use super::stock::Stock;
use crate::cli::amqp;
use crate::cli::bench::error::Error;
use crate::message::Properties;
use crate::protocol::amqp::codec::Method;

const COUNT: u64 = 10;

const ACCESS_REFUSED: u16 = 403;

pub fn check(feature: Feature, setting: Setting, poller: &mut Poller) -> Result<(), Error> {
    let mut recipe = Recipe::default();

    match feature {
        Feature::QueueTtl => recipe.arguments.insert("x-message-ttl", 1),
        Feature::MessageTtl => recipe.expiration_ms = Some(1),
        Feature::ConsumerPriorities => return higher_consumer_gets_all(setting, poller),
        Feature::TopicPermissions => return other_topic_is_refused(setting),
        _ => return Ok(()),
    }

    let mut stock = Stock::empty(&recipe, setting)?;
    stock.add(COUNT..=COUNT, poller)?;
    stock.await_count(0, poller)
}

fn higher_consumer_gets_all(setting: Setting, poller: &mut Poller) -> Result<(), Error> {
    let mut stock = Stock::empty(&Recipe::default(), setting)?;
    let mut sink = Sink::open(
        &stock.queue,
        Some(Verdict::Ack),
        Consumers::Ranked,
        false,
        setting,
    )?;

    stock.add(COUNT..=COUNT, poller)?;
    while sink.tally.total() < COUNT {
        poller.exchange(&mut [&mut sink.connection])?;
        sink.receive()?;
    }
    sink.connection.close()?;
    super::check(
        "deliveries to the lower consumer",
        sink.tally.by_consumer[0],
        0,
    )
}

fn other_topic_is_refused(setting: Setting) -> Result<(), Error> {
    let mut connection = setting.connect()?;
    let (plain, frame_max) = (Properties::default(), connection.frame_max());
    Template::new(
        "amq.topic",
        b"warren-forbidden",
        &plain,
        setting.size,
        frame_max,
    )
    .write(0, connection.output());

    match connection.call(&Method::ConfirmSelect { no_wait: false }) {
        Err(amqp::Error::Refused {
            code: ACCESS_REFUSED,
            ..
        }) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(()) => Err(Error::Inert(
            "the user needs a topic permission on amq.topic of ^warren-bench-".into(),
        )),
    }
}
