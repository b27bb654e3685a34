//! An AMQP client with one channel, in confirm mode. Any close or long silence is an error.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use turmoil::net::TcpStream;
use warren::message::{Properties, Table, Value};
use warren::protocol::amqp::codec::{
    BASIC_CLASS, ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, write_body,
};

use super::world::{AMQP_PORT, USER};

const CHANNEL: u16 = 1;
const FRAME_MAX: usize = 128 << 10;

/// Longer than any wait of a node's own. In simulated time.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueType {
    Classic,
    Quorum,
}

impl QueueType {
    pub fn arguments(self) -> Table {
        let name = match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        };
        Table::from_iter([("x-queue-type", Value::from(name))])
    }
}

#[derive(Debug)]
pub struct Delivery {
    pub tag: u64,
    pub is_redelivered: bool,
    pub body: Vec<u8>,
}

#[derive(Debug)]
enum Incoming {
    Confirm {
        tag: u64,
        multiple: bool,
        is_stored: bool,
    },
    Delivery(Delivery),
    /// With the message count, if it has one.
    Reply(u32),
}

pub struct Client {
    stream: TcpStream,
    input: Vec<u8>,
    published: u64,
    deliveries: VecDeque<Delivery>,
}

impl Client {
    pub async fn connect(node: &str) -> io::Result<Self> {
        let mut client = Self {
            stream: timeout(PATIENCE, TcpStream::connect((node, AMQP_PORT))).await??,
            input: Vec::new(),
            published: 0,
            deliveries: VecDeque::new(),
        };
        client.stream.write_all(PROTOCOL_HEADER).await?;
        client.receive().await?;

        let login = format!("\0{USER}\0{USER}");
        let capabilities = Table::from_iter([("consumer_cancel_notify", Value::from(true))]);
        let start = Method::ConnectionStartOk {
            client_properties: Table::from_iter([("capabilities", Value::from(capabilities))]),
            mechanism: b"PLAIN",
            response: login.as_bytes(),
            locale: b"en_US",
        };
        client.call(start).await?;

        let tune = Method::ConnectionTuneOk {
            channel_max: CHANNEL,
            frame_max: FRAME_MAX as u32,
            heartbeat: 0,
        };
        client.send(tune).await?;
        let open = Method::ConnectionOpen { virtual_host: b"/" };
        client.call(open).await?;
        client.call(Method::ChannelOpen).await?;
        let select = Method::ConfirmSelect { no_wait: false };
        client.call(select).await?;
        Ok(client)
    }

    pub async fn declare_exchange(&mut self, name: &str) -> io::Result<()> {
        let declare = Method::ExchangeDeclare {
            exchange: name.as_bytes(),
            kind: b"direct",
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: Table::default(),
        };
        self.call(declare).await.map(drop)
    }

    /// Returns the number of ready messages.
    pub async fn declare_queue(&mut self, name: &str, queue_type: QueueType) -> io::Result<u32> {
        self.declare_queue_with(name, queue_type.arguments()).await
    }

    pub async fn declare_queue_with(&mut self, name: &str, arguments: Table) -> io::Result<u32> {
        let declare = Method::QueueDeclare {
            queue: name.as_bytes(),
            passive: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments,
        };
        self.call(declare).await
    }

    /// Returns the number of messages that went with it.
    pub async fn delete_queue(&mut self, name: &str, if_empty: bool) -> io::Result<u32> {
        let delete = Method::QueueDelete {
            queue: name.as_bytes(),
            if_unused: false,
            if_empty,
            no_wait: false,
        };
        self.call(delete).await
    }

    pub async fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> io::Result<()> {
        let bind = Method::QueueBind {
            queue: queue.as_bytes(),
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            no_wait: false,
            arguments: Table::default(),
        };
        self.call(bind).await.map(drop)
    }

    pub async fn consume(&mut self, queue: &str, prefetch_count: u16) -> io::Result<()> {
        let qos = Method::BasicQos {
            prefetch_size: 0,
            prefetch_count,
            global: false,
        };
        self.call(qos).await?;

        let consume = Method::BasicConsume {
            queue: queue.as_bytes(),
            consumer_tag: queue.as_bytes(),
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: Table::default(),
        };
        self.call(consume).await.map(drop)
    }

    /// Publishes persistent messages together, and returns for each whether it was confirmed.
    pub async fn publish(
        &mut self,
        exchange: &str,
        key: &str,
        bodies: &[impl AsRef<[u8]>],
    ) -> io::Result<Vec<bool>> {
        self.publish_with(exchange, key, Properties::default(), bodies)
            .await
    }

    pub async fn publish_with(
        &mut self,
        exchange: &str,
        key: &str,
        mut properties: Properties<'_>,
        bodies: &[impl AsRef<[u8]>],
    ) -> io::Result<Vec<bool>> {
        let (mut output, mut encoded) = (Vec::new(), Vec::new());
        properties.delivery_mode = Some(2);
        properties.encode(&mut encoded);

        for body in bodies.iter().map(AsRef::as_ref) {
            let publish = Method::BasicPublish {
                exchange: exchange.as_bytes(),
                routing_key: key.as_bytes(),
                mandatory: false,
                immediate: false,
            };
            let header = ContentHeader {
                class: BASIC_CLASS,
                body_size: body.len() as u64,
                properties: &encoded,
            };

            publish.write_frame(CHANNEL, &mut output);
            header.write_frame(CHANNEL, &mut output);
            write_body(CHANNEL, body, FRAME_MAX, &mut output);
        }
        self.stream.write_all(&output).await?;

        let mut outcomes = vec![None; bodies.len()];
        while outcomes.contains(&None) {
            match self.receive().await? {
                Incoming::Confirm {
                    tag,
                    multiple,
                    is_stored,
                } => {
                    let last = (tag - self.published - 1) as usize;
                    assert_eq!(outcomes[last], None, "{tag} is confirmed twice");
                    for outcome in &mut outcomes[if multiple { 0 } else { last }..=last] {
                        outcome.get_or_insert(is_stored);
                    }
                }
                Incoming::Delivery(delivery) => self.deliveries.push_back(delivery),
                other => panic!("unexpected {other:?}"),
            }
        }

        self.published += bodies.len() as u64;
        Ok(outcomes.into_iter().flatten().collect())
    }

    pub async fn delivery(&mut self) -> io::Result<Delivery> {
        if let Some(delivery) = self.deliveries.pop_front() {
            return Ok(delivery);
        }

        match self.receive().await? {
            Incoming::Delivery(delivery) => Ok(delivery),
            other => panic!("unexpected {other:?}"),
        }
    }

    pub async fn ack(&mut self, delivery_tag: u64) -> io::Result<()> {
        let ack = Method::BasicAck {
            delivery_tag,
            multiple: false,
        };
        self.send(ack).await
    }

    pub async fn requeue(&mut self, delivery_tag: u64) -> io::Result<()> {
        self.reject(delivery_tag, true).await
    }

    pub async fn reject(&mut self, delivery_tag: u64, requeue: bool) -> io::Result<()> {
        let reject = Method::BasicReject {
            delivery_tag,
            requeue,
        };
        self.send(reject).await
    }

    /// Closes the channel, which requeues what it still holds.
    pub async fn close(mut self) -> io::Result<()> {
        let close = Method::ChannelClose {
            reply_code: 200,
            reply_text: b"",
            class_id: 0,
            method_id: 0,
        };
        self.call(close).await.map(drop)
    }

    async fn send(&mut self, method: Method<'_>) -> io::Result<()> {
        let is_for_connection = method.name().starts_with("connection.");
        let mut output = Vec::new();
        method.write_frame(if is_for_connection { 0 } else { CHANNEL }, &mut output);
        self.stream.write_all(&output).await
    }

    async fn call(&mut self, method: Method<'_>) -> io::Result<u32> {
        self.send(method).await?;

        loop {
            match self.receive().await? {
                Incoming::Reply(count) => return Ok(count),
                Incoming::Delivery(delivery) => self.deliveries.push_back(delivery),
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    async fn receive(&mut self) -> io::Result<Incoming> {
        let payload = self.frame(FrameKind::Method).await?;
        let confirm = |tag, multiple, is_stored| Incoming::Confirm {
            tag,
            multiple,
            is_stored,
        };

        Ok(match Method::decode(&payload).unwrap() {
            Method::BasicAck {
                delivery_tag,
                multiple,
            } => confirm(delivery_tag, multiple, true),
            Method::BasicNack {
                delivery_tag,
                multiple,
                ..
            } => confirm(delivery_tag, multiple, false),
            Method::BasicDeliver {
                delivery_tag,
                redelivered,
                ..
            } => Incoming::Delivery(Delivery {
                tag: delivery_tag,
                is_redelivered: redelivered,
                body: self.body().await?,
            }),
            Method::ConnectionClose { reply_text, .. }
            | Method::ChannelClose { reply_text, .. } => {
                return Err(io::Error::other(String::from_utf8_lossy(reply_text)));
            }
            Method::BasicCancel { .. } => return Err(io::Error::other("consumer cancelled")),
            Method::QueueDeclareOk { message_count, .. }
            | Method::QueueDeleteOk { message_count } => Incoming::Reply(message_count),
            _ => Incoming::Reply(0),
        })
    }

    async fn body(&mut self) -> io::Result<Vec<u8>> {
        let header = self.frame(FrameKind::Header).await?;
        let size = ContentHeader::decode(&header).unwrap().body_size as usize;

        let mut body = Vec::new();
        while body.len() < size {
            body.extend(self.frame(FrameKind::Body).await?);
        }
        Ok(body)
    }

    async fn frame(&mut self, kind: FrameKind) -> io::Result<Vec<u8>> {
        loop {
            if let Some((frame, size)) = Frame::parse(&self.input, FRAME_MAX).unwrap() {
                assert_eq!(frame.kind, kind);
                let payload = frame.payload.to_vec();
                self.input.drain(..size);
                return Ok(payload);
            }

            self.input.reserve(4096);
            if timeout(PATIENCE, self.stream.read_buf(&mut self.input)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
