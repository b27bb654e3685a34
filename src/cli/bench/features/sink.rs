//! A consuming connection that holds its deliveries until it is told to settle them.

use std::collections::VecDeque;

use super::Setting;
use super::plan::{Consumers, PREFETCH, TRANSACTION_SIZE, Verdict};
use crate::cli::amqp::{self, CHANNEL, Connection, Incoming};
use crate::cli::bench::error::Error;
use crate::message::{Properties, Table, Value};
use crate::protocol::amqp::codec::Method;

/// What has been delivered.
#[derive(Default)]
pub struct Tally {
    pub by_consumer: [u64; 2],
    /// The first message's number, and its properties.
    pub first_sequence: Option<u64>,
    first_properties: Option<Vec<u8>>,
    /// First deliveries that came after a message with a higher number, or with the same.
    pub overtaken: u64,
    latest: [Option<u64>; 2],
    /// The consumer whose next body is still to be looked at.
    arriving: Option<usize>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.by_consumer.iter().sum()
    }

    /// Fails unless the first message was dead-lettered for this reason.
    pub fn check_death(&self, reason: &str) -> Result<(), Error> {
        let properties = self.first_properties.as_deref().map(Properties::parse);
        let properties = properties.transpose().map_err(amqp::Error::from)?;
        let headers = properties.unwrap_or_default().headers();
        let found = headers
            .get("x-first-death-reason")
            .and_then(Value::as_bytes);

        match found == Some(reason.as_bytes()) {
            true => Ok(()),
            false => Err(Error::Inert(format!("no dead letter came as '{reason}'"))),
        }
    }

    fn handle_body(&mut self, piece: &[u8]) {
        if let Some((consumer, start)) = self.arriving.take().zip(piece.first_chunk()) {
            let sequence = Some(u64::from_be_bytes(*start));
            self.first_sequence = self.first_sequence.or(sequence);
            self.overtaken += u64::from(sequence <= self.latest[consumer]);
            self.latest[consumer] = sequence;
        }
    }
}

pub struct Sink {
    pub connection: Connection,
    /// `None` for auto-ack.
    verdict: Option<Verdict>,
    is_transactional: bool,
    is_committing: bool,
    held: VecDeque<u64>,
    pub settled: u64,
    pub tally: Tally,
}

impl Sink {
    /// Takes everything, and only counts it.
    pub fn draining(queue: &str, setting: Setting) -> Result<Self, Error> {
        Self::open(queue, None, Consumers::One, false, setting)
    }

    pub fn open(
        queue: &str,
        verdict: Option<Verdict>,
        consumers: Consumers,
        is_transactional: bool,
        setting: Setting,
    ) -> Result<Self, Error> {
        let (count, prefetch_count) = match consumers {
            Consumers::One => (1, PREFETCH),
            Consumers::Ranked => (2, PREFETCH / 2),
            Consumers::WithStandby => (2, PREFETCH),
        };

        let mut connection = setting.connect()?;
        connection.call(&Method::BasicQos {
            prefetch_size: 0,
            prefetch_count,
            global: false,
        })?;
        if is_transactional {
            connection.call(&Method::TxSelect)?;
        }

        for index in 0..count {
            let mut arguments = Table::default();
            if consumers == Consumers::Ranked {
                arguments.insert("x-priority", index);
            }
            connection.send(&consume(
                queue,
                &index.to_string(),
                verdict.is_none(),
                arguments,
            ));
        }
        let mut sink = Self {
            connection,
            verdict,
            is_transactional,
            is_committing: false,
            held: VecDeque::new(),
            settled: 0,
            tally: Tally::default(),
        };

        let mut accepted = 0;
        while accepted < count {
            sink.connection.flush()?;
            sink.connection.read()?;
            accepted += sink.take_frames()?;
        }
        sink.connection.set_polled(true)?;
        Ok(sink)
    }

    /// Whether the broker has nothing more to send.
    pub fn is_full(&self) -> bool {
        self.held.len() >= usize::from(PREFETCH) && !self.is_committing
    }

    /// Settles up to `room` deliveries, each singly.
    pub fn settle(&mut self, room: u64) {
        let count = room.min(self.held.len() as u64);
        let count = match self.is_transactional {
            true if count >= TRANSACTION_SIZE && !self.is_committing => TRANSACTION_SIZE,
            true => return,
            false => count,
        };

        let verdict = self.verdict.unwrap_or(Verdict::Ack);
        for tag in self.held.drain(..count as usize) {
            write_verdict(verdict, tag, self.connection.output());
        }
        self.settled += count;
        if self.is_transactional {
            self.is_committing = true;
            self.connection.send(&Method::TxCommit);
        }
    }

    pub fn receive(&mut self) -> Result<(), Error> {
        self.take_frames().map(drop)
    }

    /// Returns how many consumers the broker accepted.
    fn take_frames(&mut self) -> Result<i64, Error> {
        let (tally, mut accepted) = (&mut self.tally, 0);

        self.connection.dispatch(|incoming, output| {
            match incoming {
                Incoming::Method(&Method::BasicDeliver {
                    consumer_tag,
                    delivery_tag,
                    redelivered,
                    ..
                }) => {
                    let consumer = usize::from(consumer_tag != b"0");
                    tally.by_consumer[consumer] += 1;
                    tally.arriving = (!redelivered).then_some(consumer);

                    match self.verdict {
                        Some(Verdict::Requeue) if redelivered => {
                            write_verdict(Verdict::Requeue, delivery_tag, output);
                        }
                        Some(_) => self.held.push_back(delivery_tag),
                        None => {}
                    }
                }
                Incoming::Method(Method::BasicConsumeOk { .. }) => accepted += 1,
                Incoming::Method(Method::TxCommitOk) => self.is_committing = false,
                Incoming::Method(Method::BasicCancel { .. }) => return Err(amqp::Error::Cancelled),
                Incoming::Method(_) => {}
                Incoming::Header { properties, .. } => {
                    tally
                        .first_properties
                        .get_or_insert_with(|| properties.into());
                }
                Incoming::Body(piece) => tally.handle_body(piece),
            }
            Ok(())
        })?;
        Ok(accepted)
    }
}

pub fn consume<'a>(queue: &'a str, tag: &'a str, no_ack: bool, arguments: Table) -> Method<'a> {
    Method::BasicConsume {
        queue: queue.as_bytes(),
        consumer_tag: tag.as_bytes(),
        no_local: false,
        no_ack,
        exclusive: false,
        no_wait: false,
        arguments,
    }
}

fn write_verdict(verdict: Verdict, delivery_tag: u64, output: &mut Vec<u8>) {
    match verdict {
        Verdict::Ack => Method::BasicAck {
            delivery_tag,
            multiple: false,
        }
        .write_frame(CHANNEL, output),
        Verdict::Reject | Verdict::Requeue => Method::BasicReject {
            delivery_tag,
            requeue: verdict == Verdict::Requeue,
        }
        .write_frame(CHANNEL, output),
    }
}
