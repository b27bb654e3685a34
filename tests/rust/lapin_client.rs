//! A second client library, unmodified, against real processes.

use std::time::Duration;

use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicNackOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Consumer, ExchangeKind, Result};

use crate::node::{Node, start_cluster, wait_until_settled};

const TEST_TIMEOUT: Duration = Duration::from_secs(90);
const QUEUE: &str = "orders";

async fn within_timeout(test: impl Future<Output = Result<()>>) {
    let outcome = tokio::time::timeout(TEST_TIMEOUT, test).await;
    outcome.expect("the test timed out").unwrap();
}

/// A connection with one channel, in confirm mode.
struct Client {
    channel: Channel,
    connection: Connection,
}

impl Client {
    async fn connect(node: &Node) -> Result<Self> {
        let connection = Connection::connect(&node.url(), Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self {
            channel,
            connection,
        })
    }

    /// Declares the queue, and returns its length.
    async fn declare(&self) -> Result<u32> {
        let options = QueueDeclareOptions::durable();
        let queue = self
            .channel
            .queue_declare(QUEUE.into(), options, FieldTable::default())
            .await?;
        Ok(queue.message_count())
    }

    /// Publishes all of `bodies` as persistent, and then waits for their confirms.
    async fn publish(&self, bodies: &[Vec<u8>]) -> Result<()> {
        let mut confirms = Vec::new();
        for body in bodies {
            let properties = BasicProperties::default().with_delivery_mode(2);
            let confirm = self
                .channel
                .basic_publish(
                    "".into(),
                    QUEUE.into(),
                    Default::default(),
                    body,
                    properties,
                )
                .await?;
            confirms.push(confirm);
        }

        for confirm in confirms {
            assert!(matches!(confirm.await?, Confirmation::Ack(None)));
        }
        Ok(())
    }

    async fn consume(&self, prefetch: u16) -> Result<Consumer> {
        self.channel.basic_qos(prefetch, Default::default()).await?;
        self.channel
            .basic_consume(
                QUEUE.into(),
                "".into(),
                Default::default(),
                FieldTable::default(),
            )
            .await
    }
}

fn numbered(count: usize) -> Vec<Vec<u8>> {
    (0..count)
        .map(|number| number.to_string().into_bytes())
        .collect()
}

#[tokio::test]
async fn confirmed_messages_survive_killing_all_three_nodes() {
    within_timeout(async {
        let mut nodes = start_cluster::<3>();
        let bodies = numbered(1000);
        Client::connect(&nodes[0]).await?.declare().await?;
        let publisher = Client::connect(&nodes[1]).await?;
        publisher.publish(&bodies).await?;

        nodes.iter_mut().for_each(Node::kill);
        nodes.iter_mut().rev().for_each(Node::spawn);
        wait_until_settled(&nodes);

        let client = Client::connect(&nodes[2]).await?;
        let mut consumer = client.consume(100).await?;
        for body in &bodies {
            let delivery = consumer.next().await.unwrap()?;
            assert_eq!(&delivery.data, body);
            delivery.ack(BasicAckOptions::default()).await?;
        }
        assert_eq!(client.declare().await?, 0);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn topic_exchange_delivers_a_match_whole_and_returns_the_rest() {
    within_timeout(async {
        let [node] = start_cluster();
        let client = Client::connect(&node).await?;
        let channel = &client.channel;
        client.declare().await?;
        channel
            .exchange_declare(
                "shop".into(),
                ExchangeKind::Topic,
                Default::default(),
                FieldTable::default(),
            )
            .await?;
        channel
            .queue_bind(
                QUEUE.into(),
                "shop".into(),
                "order.*".into(),
                Default::default(),
                FieldTable::default(),
            )
            .await?;

        let mut headers = FieldTable::default();
        headers.insert("attempt".into(), AMQPValue::LongLongInt(3));
        let properties = BasicProperties::default()
            .with_headers(headers)
            .with_correlation_id("42".into());
        let body = vec![0xCE; 300_000];
        let mandatory = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };

        let mut reply_codes = Vec::new();
        for key in ["refund.new", "order.new"] {
            let confirm = channel
                .basic_publish(
                    "shop".into(),
                    key.into(),
                    mandatory,
                    &body,
                    properties.clone(),
                )
                .await?;
            reply_codes.push(
                confirm
                    .await?
                    .take_message()
                    .map(|returned| returned.reply_code),
            );
        }
        assert_eq!(reply_codes, [Some(312), None]);

        let delivery = client.consume(1).await?.next().await.unwrap()?;
        assert_eq!(delivery.routing_key.as_str(), "order.new");
        assert_eq!(delivery.properties, properties);
        assert!(delivery.data == body);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn nacked_message_comes_again_before_the_next() {
    within_timeout(async {
        let [node] = start_cluster();
        let client = Client::connect(&node).await?;
        client.declare().await?;
        client.publish(&numbered(2)).await?;
        let mut consumer = client.consume(1).await?;

        let requeue = BasicNackOptions {
            multiple: false,
            requeue: true,
        };
        consumer.next().await.unwrap()?.nack(requeue).await?;

        for (body, redelivered) in [(b"0", true), (b"1", false)] {
            let delivery = consumer.next().await.unwrap()?;
            assert_eq!(
                (&delivery.data[..], delivery.redelivered),
                (&body[..], redelivered)
            );
            delivery.ack(BasicAckOptions::default()).await?;
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn channel_error_leaves_the_connection_usable() {
    within_timeout(async {
        let [node] = start_cluster();
        let client = Client::connect(&node).await?;
        let failing = client.connection.create_channel().await?;

        let error = failing
            .queue_purge("nope".into(), Default::default())
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("no queue 'nope' in vhost '/'"),
            "{error}"
        );

        assert_eq!(client.declare().await?, 0);
        client.connection.close(200, "done".into()).await
    })
    .await;
}
