//! A connection's channel, in whole messages. Nothing that the broker sends is passed over.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::connection::REPLY_SUCCESS;
use super::{CHANNEL, Connection, Error, Incoming, Node};
use crate::message::Table;
use crate::protocol::amqp::codec::{BASIC_CLASS, ContentHeader, Method, write_body};

/// Outlasts an election, and the time for which a node waits for a queue.
const TIMEOUT: Duration = Duration::from_secs(30);

const CONSUMER_TAG_PREFIX: &str = "warren-";

#[derive(Default)]
pub struct Delivery {
    pub tag: u64,
    pub is_redelivered: bool,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// Encoded.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Depth {
    pub ready: u64,
    pub consumers: u64,
}

/// What became of the messages that were published since the last time of asking.
#[derive(Default)]
pub struct Confirms {
    /// It includes those that were returned.
    pub acked: u64,
    pub nacked: u64,
    pub returned: u64,
}

pub enum Event {
    Delivered(Delivery),
    /// A `basic.get` has found nothing.
    Empty,
    /// The broker has cancelled the consumer.
    Cancelled,
    /// The `-ok` of a request. That of `queue.declare` has a depth.
    Reply(Option<Depth>),
}

pub struct Channel {
    connection: Connection,
    inbox: Inbox,
    published: u64,
    consumers_made: u64,
    /// It is told once the events that came before it have been.
    failure: Option<Error>,
}

#[derive(Default)]
struct Inbox {
    events: VecDeque<Event>,
    /// The delivery whose frames are arriving, and the size of its body.
    arriving: Option<(Delivery, u64)>,
    unconfirmed: BTreeSet<u64>,
    confirms: Confirms,
}

impl Channel {
    /// Every publish on it is confirmed.
    pub fn open(node: &Node, name: &str) -> Result<Self, Error> {
        let mut connection = Connection::open(node, name, TIMEOUT)?;
        connection.call(&Method::ChannelOpen)?;
        connection.call(&Method::ConfirmSelect { no_wait: false })?;

        Ok(Self {
            connection,
            inbox: Inbox::default(),
            published: 0,
            consumers_made: 0,
            failure: None,
        })
    }

    pub fn cluster_name(&self) -> Option<&str> {
        self.connection.cluster_name()
    }

    pub fn depth(&mut self, queue: &str) -> Result<Depth, Error> {
        let depth = self.call(&Method::QueueDeclare {
            queue: queue.as_bytes(),
            passive: true,
            durable: false,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: Table::default(),
        })?;
        depth.ok_or_else(|| Error::Protocol("queue.declare got another reply".into()))
    }

    pub fn consume(&mut self, queue: &str, prefetch: u16) -> Result<(), Error> {
        self.call(&Method::BasicQos {
            prefetch_size: 0,
            prefetch_count: prefetch,
            global: false,
        })?;

        // A quorum queue takes a tag that is used again for the same consumer.
        self.consumers_made += 1;
        let request = Method::BasicConsume {
            queue: queue.as_bytes(),
            consumer_tag: &self.consumer_tag(),
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: Table::default(),
        };
        self.call(&request).map(drop)
    }

    /// Deliveries that were on their way are still among the events afterwards.
    pub fn cancel(&mut self) -> Result<(), Error> {
        let request = Method::BasicCancel {
            consumer_tag: &self.consumer_tag(),
            no_wait: false,
        };
        self.call(&request).map(drop)
    }

    /// The answer comes as an event.
    pub fn get(&mut self, queue: &str) {
        self.connection.send(&Method::BasicGet {
            queue: queue.as_bytes(),
            no_ack: false,
        });
    }

    pub fn ack(&mut self, tag: u64) {
        self.send_ack(tag, false);
    }

    /// Acknowledges this delivery and all before it.
    pub fn ack_through(&mut self, tag: u64) {
        self.send_ack(tag, true);
    }

    fn send_ack(&mut self, delivery_tag: u64, multiple: bool) {
        self.connection.send(&Method::BasicAck {
            delivery_tag,
            multiple,
        });
    }

    /// Queues a message, as mandatory.
    pub fn publish(&mut self, exchange: &str, routing_key: &str, properties: &[u8], body: &[u8]) {
        self.connection.send(&Method::BasicPublish {
            exchange: exchange.as_bytes(),
            routing_key: routing_key.as_bytes(),
            mandatory: true,
            immediate: false,
        });
        let header = ContentHeader {
            class: BASIC_CLASS,
            body_size: body.len() as u64,
            properties,
        };
        let frame_max = self.connection.frame_max();
        header.write_frame(CHANNEL, self.connection.output());
        write_body(CHANNEL, body, frame_max, self.connection.output());

        self.published += 1;
        self.inbox.unconfirmed.insert(self.published);
    }

    /// Waits until all that was published is confirmed.
    pub fn confirms(&mut self) -> Result<Confirms, Error> {
        while !self.inbox.unconfirmed.is_empty() {
            self.receive_or_fail()?;
        }
        Ok(std::mem::take(&mut self.inbox.confirms))
    }

    /// `None` if the broker has been silent for as long as `patience`.
    pub fn next_within(&mut self, patience: Duration) -> Result<Option<Event>, Error> {
        while self.inbox.events.is_empty() && self.receive(patience)? {}
        Ok(self.next_received())
    }

    pub fn next_due(&mut self) -> Result<Event, Error> {
        let event = self.next_within(TIMEOUT)?;
        event.ok_or_else(|| self.connection.stall())
    }

    pub fn next_received(&mut self) -> Option<Event> {
        self.inbox.events.pop_front()
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.connection.flush()
    }

    /// The broker requeues what has not been acknowledged.
    pub fn close(mut self) -> Result<(), Error> {
        self.call(&Method::ChannelClose {
            reply_code: REPLY_SUCCESS,
            reply_text: b"",
            class_id: 0,
            method_id: 0,
        })?;
        self.connection.close()
    }

    fn consumer_tag(&self) -> Vec<u8> {
        format!("{CONSUMER_TAG_PREFIX}{}", self.consumers_made).into()
    }

    fn call(&mut self, request: &Method) -> Result<Option<Depth>, Error> {
        self.connection.send(request);

        loop {
            let events = &mut self.inbox.events;
            let reply = events.iter().position(|it| matches!(it, Event::Reply(_)));
            if let Some(Event::Reply(depth)) = reply.and_then(|index| events.remove(index)) {
                return Ok(depth);
            }
            self.receive_or_fail()?;
        }
    }

    fn receive_or_fail(&mut self) -> Result<(), Error> {
        match self.receive(TIMEOUT)? {
            true => Ok(()),
            false => Err(self.connection.stall()),
        }
    }

    fn receive(&mut self, patience: Duration) -> Result<bool, Error> {
        self.failure.take().map_or(Ok(()), Err)?;

        // A broker that hangs up on a write has usually said why, so that is read first.
        match self.connection.flush() {
            Ok(()) | Err(Error::Disconnected) => {}
            Err(error) => return Err(error),
        }
        let has_read = self.connection.read_within(patience)?;

        let inbox = &mut self.inbox;
        let outcome = self.connection.dispatch(|incoming, _| inbox.take(incoming));
        self.failure = outcome.err();
        Ok(has_read)
    }
}

impl Inbox {
    fn take(&mut self, incoming: Incoming) -> Result<(), Error> {
        match (incoming, &mut self.arriving) {
            (Incoming::Method(method), None) => {
                self.take_method(method);
                return Ok(());
            }
            (Incoming::Method(_), Some(_)) => {
                return Err(Error::Protocol("a message was cut short".into()));
            }
            (
                Incoming::Header {
                    body_size,
                    properties,
                },
                Some((delivery, size)),
            ) => (delivery.properties, *size) = (properties.into(), body_size),
            (Incoming::Body(part), Some((delivery, _))) => delivery.body.extend_from_slice(part),
            // The content of a returned message.
            (_, None) => {}
        }

        let whole = (self.arriving).take_if(|(delivery, size)| delivery.body.len() as u64 >= *size);
        self.events
            .extend(whole.map(|(delivery, _)| Event::Delivered(delivery)));
        Ok(())
    }

    fn take_method(&mut self, method: &Method) {
        match *method {
            Method::BasicDeliver {
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
                ..
            }
            | Method::BasicGetOk {
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
                ..
            } => {
                let delivery = Delivery {
                    tag: delivery_tag,
                    is_redelivered: redelivered,
                    exchange: exchange.into(),
                    routing_key: routing_key.into(),
                    ..Delivery::default()
                };
                self.arriving = Some((delivery, u64::MAX));
            }
            Method::BasicAck {
                delivery_tag,
                multiple,
            } => self.confirms.acked += self.confirm(delivery_tag, multiple),
            Method::BasicNack {
                delivery_tag,
                multiple,
                ..
            } => self.confirms.nacked += self.confirm(delivery_tag, multiple),
            Method::BasicReturn { .. } => self.confirms.returned += 1,
            Method::BasicGetEmpty => self.events.push_back(Event::Empty),
            Method::BasicCancel { .. } => self.events.push_back(Event::Cancelled),
            Method::QueueDeclareOk {
                message_count,
                consumer_count,
                ..
            } => self.events.push_back(Event::Reply(Some(Depth {
                ready: message_count.into(),
                consumers: consumer_count.into(),
            }))),
            _ if method.name().ends_with("-ok") => self.events.push_back(Event::Reply(None)),
            _ => {}
        }
    }

    /// Returns how many messages it was for.
    fn confirm(&mut self, tag: u64, is_multiple: bool) -> u64 {
        let first = if is_multiple { 0 } else { tag };
        self.unconfirmed.extract_if(first..=tag, |_| true).count() as u64
    }
}
