//! A queue with its backlog, and the exchanges and queues around it. All go when it is dropped.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use super::plan::{PREFETCH, Recipe, Route};
use super::poller::Poller;
use super::source::Source;
use super::{Setting, check};
use crate::cli;
use crate::cli::amqp::Connection;
use crate::cli::bench::error::Error;
use crate::cli::bench::topology::{bind_queue, delete_queue};
use crate::message::Table;
use crate::protocol::amqp::codec::Method;

const RECOUNT_INTERVAL: Duration = Duration::from_millis(20);

/// However slow the fill, a queue gets what consumers hold and as much again.
const FILL_COUNT_MIN: u64 = 2 * PREFETCH as u64;

/// The weight of the queue on a hash ring, and the number of keys that are hashed.
const HASH_POINTS: usize = 100;

pub struct Stock<'a> {
    setting: Setting<'a>,
    pub recipe: Recipe,
    /// Messages that stand in the queue: fewer than the recipe's, if the fill was cut short.
    pub count: u64,
    pub queue: String,
    /// A classic queue for dead letters or for requests.
    pub side_queue: String,
    exchanges: Vec<String>,
    /// The number that the next message gets.
    pub next_sequence: u64,
}

/// Where to publish so as to reach the queue.
#[derive(Default)]
pub struct Address {
    pub exchange: String,
    /// They take turns.
    pub keys: Vec<String>,
    pub cc: Option<String>,
}

impl<'a> Stock<'a> {
    pub fn empty(recipe: &Recipe, setting: Setting<'a>) -> Result<Self, Error> {
        let mut connection = setting.connect()?;
        let queue = format!(
            "warren-bench-{:08x}",
            RandomState::new().hash_one(()) as u32
        );
        let stock = Self {
            setting,
            recipe: recipe.clone(),
            count: 0,
            side_queue: format!("{queue}-side"),
            queue,
            exchanges: Vec::new(),
            next_sequence: 0,
        };

        let mut arguments = recipe.arguments.clone();
        arguments.insert("x-queue-type", setting.queue_type.name());
        if recipe.has_dead_letters {
            arguments.insert("x-dead-letter-exchange", "");
            arguments.insert("x-dead-letter-routing-key", stock.side_queue.as_str());
        }

        let classic = Table::from_iter([("x-queue-type", "classic".into())]);
        declare(&mut connection, &stock.side_queue, Some(classic))?;
        declare(&mut connection, &stock.queue, Some(arguments))?;
        connection.close()?;
        Ok(stock)
    }

    pub fn filled(
        recipe: &Recipe,
        setting: Setting<'a>,
        poller: &mut Poller,
    ) -> Result<Self, Error> {
        let mut stock = Self::empty(recipe, setting)?;
        let least = match recipe.is_at_limit {
            true => recipe.count,
            false => recipe.count.min(FILL_COUNT_MIN),
        };

        stock.add(least..=recipe.count, poller)?;
        stock.await_count(stock.count, poller)?;
        Ok(stock)
    }

    /// Adds as many as time allows, and returns once they are confirmed.
    pub fn add(&mut self, count: RangeInclusive<u64>, poller: &mut Poller) -> Result<(), Error> {
        poller.stage = "filling";
        let mut source = Source::open(self, Route::Direct, false, self.setting)?;

        let (started, mut wanted) = (Instant::now(), *count.end());
        while source.answered() < wanted {
            source.publish(wanted - source.sent);
            poller.exchange(&mut [&mut source.connection])?;
            source.receive()?;

            if started.elapsed() > self.setting.fill_time {
                wanted = source.sent.max(*count.start());
            }
        }

        self.count += wanted;
        check("nacks while filling", source.refused, 0)?;
        source.close(self)
    }

    /// Fails unless the queue comes to hold just so many messages that are ready.
    pub fn await_count(&self, expected: u64, poller: &mut Poller) -> Result<(), Error> {
        let (mut connection, started) = (self.setting.connect()?, Instant::now());

        loop {
            let found = declare(&mut connection, &self.queue, None)?;
            if found == expected || started.elapsed() > self.setting.broker.timeout {
                connection.close()?;
                return check("messages in the queue", found, expected);
            }
            poller.show()?;
            thread::sleep(RECOUNT_INTERVAL);
        }
    }

    /// Only a broker that has the route's feature gets a message from there to the queue.
    pub fn address(&mut self, route: Route, connection: &mut Connection) -> Result<Address, Error> {
        let queue = self.queue.clone();
        let mut address = Address {
            keys: vec![queue.clone()],
            ..Address::default()
        };

        match route {
            Route::Direct => {}
            Route::Cc => (address.keys, address.cc) = (vec![format!("{queue}-none")], Some(queue)),
            Route::Alternate => {
                let fallback = self.add_exchange(connection, "fanout", Table::default())?;
                bind_queue(connection, queue.as_bytes(), &fallback, b"")?;

                let arguments = [("alternate-exchange", fallback.as_str().into())];
                address.exchange =
                    self.add_exchange(connection, "direct", Table::from_iter(arguments))?;
            }
            Route::Hash => {
                let ring = self.add_exchange(connection, "x-consistent-hash", Table::default())?;
                let weight = HASH_POINTS.to_string();
                bind_queue(connection, queue.as_bytes(), &ring, weight.as_bytes())?;

                address.exchange = ring;
                address.keys = (0..HASH_POINTS).map(|key| format!("key-{key}")).collect();
            }
            Route::Topic => {
                address.exchange = "amq.topic".into();
                bind_queue(connection, queue.as_bytes(), "amq.topic", queue.as_bytes())?;
            }
        }
        Ok(address)
    }

    fn add_exchange(
        &mut self,
        connection: &mut Connection,
        kind: &str,
        arguments: Table,
    ) -> Result<String, Error> {
        let name = format!("{}-{kind}", self.queue);
        self.exchanges.push(name.clone());

        connection.call(&Method::ExchangeDeclare {
            exchange: name.as_bytes(),
            kind: kind.as_bytes(),
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments,
        })?;
        Ok(name)
    }

    fn delete(&self) -> Result<(), Error> {
        let mut connection = self.setting.connect()?;

        for exchange in &self.exchanges {
            connection.call(&Method::ExchangeDelete {
                exchange: exchange.as_bytes(),
                if_unused: false,
                no_wait: false,
            })?;
        }
        delete_queue(&mut connection, self.queue.as_bytes())?;
        delete_queue(&mut connection, self.side_queue.as_bytes())?;
        Ok(connection.close()?)
    }
}

impl Drop for Stock<'_> {
    fn drop(&mut self) {
        if let Err(cause) = self.delete() {
            let (prefix, cause) = (self.queue.clone(), cause.into());
            cli::report(format_args!(
                "warning: {}",
                Error::CleanUp { prefix, cause }
            ));
        }
    }
}

/// Passive without arguments. Returns the number of messages that are ready.
fn declare(
    connection: &mut Connection,
    queue: &str,
    arguments: Option<Table>,
) -> Result<u64, Error> {
    connection.send(&Method::QueueDeclare {
        queue: queue.as_bytes(),
        passive: arguments.is_none(),
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments: arguments.unwrap_or_default(),
    });

    Ok(connection.wait_for(|method| match method {
        Method::QueueDeclareOk { message_count, .. } => Some(u64::from(*message_count)),
        _ => None,
    })?)
}
