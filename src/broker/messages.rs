//! Publishing, fetching and browsing in one call each, for a client that has no channel.

use std::time::Duration;

use tokio::time::Instant;

use super::agent::Agent;
use super::{Browse, Client, Content, DeliveryTag, Error, Event, Glimpse, Reply, Right, Verdict};
use crate::message::{Excerpt, Message, Properties};
use crate::queue::{Call, Traits};

/// A fetch of many messages ends early once it has taken this much.
const FETCHED_SIZE_MAX: usize = 64 << 20;

/// Or so long. Its caller may have given up by then, and would never see what it removes.
const FETCH_TIME_MAX: Duration = Duration::from_secs(2);

pub enum Published {
    Stored,
    Unroutable,
    /// A queue is full.
    Refused,
    /// A queue is down, and may or may not have it.
    InDoubt,
}

pub struct Fetched {
    pub excerpt: Excerpt,
    pub is_redelivered: bool,
    /// How many were still ready.
    pub remaining: u64,
}

impl Client {
    pub async fn publish(
        &self,
        message: Message<'_>,
        properties: &Properties<'_>,
    ) -> Result<Published, Error> {
        let mut agent = Agent::new(self);
        agent.session.enable_confirms()?;

        let admission = agent.session.admit(message.exchange, properties)?;
        let message = Message {
            has_copies: admission.has_copies,
            received_at_ms: self.broker.unix_time_ms(),
            ..message
        };
        let is_routed = agent.session.route(&message)?;
        if !is_routed {
            agent.session.return_at_commit();
        }
        (agent.session).publish(Content::Borrowed(&message, 0), admission.traits)?;

        let queues = agent.session.destinations().to_vec();
        let is_stored = agent.confirms(1).await == [true];
        let have_answered = queues.iter().all(|id| agent.session.has_heard_from(*id));

        Ok(match (is_routed, is_stored) {
            (false, _) => Published::Unroutable,
            (true, true) => Published::Stored,
            (true, false) if have_answered => Published::Refused,
            (true, false) => Published::InDoubt,
        })
    }

    /// Puts messages straight into a queue, with the exchange and key that they have. Returns for
    /// each whether it is stored. Their properties must be well-formed.
    pub async fn import(&self, queue: &str, messages: &[Message<'_>]) -> Result<Vec<bool>, Error> {
        self.check_queue_access(Right::Write, queue)?;
        let (queue, mut agent) = (self.find_queue(queue)?, Agent::new(self));
        agent.session.enable_confirms()?;
        agent.session.route_to(&queue);

        let received_at_ms = self.broker.unix_time_ms();
        for (index, message) in messages.iter().enumerate() {
            let properties = Properties::parse(message.properties).unwrap_or_default();
            let message = Message {
                has_copies: properties.has_copies(),
                received_at_ms,
                ..*message
            };
            let content = Content::Borrowed(&message, messages.len() - index - 1);
            agent.session.publish(content, Traits::of(&properties))?;
        }

        // Messages that go with a deleted queue are confirmed, and these must not count as moved.
        let stored = agent.confirms(messages.len()).await;
        match self.broker.catalog.read().queue(queue.id) {
            Some(_) => Ok(stored),
            None => Err(Error::NotFound(self.queue_resource(&queue.record.name))),
        }
    }

    /// Takes up to `count` messages, and then settles them all.
    pub async fn fetch(
        &self,
        queue: &str,
        count: u64,
        verdict: Verdict,
        body_size_max: usize,
    ) -> Result<Vec<Fetched>, Error> {
        let (mut agent, mut fetched, mut size) = (Agent::new(self), Vec::new(), 0);

        let end = Instant::now() + FETCH_TIME_MAX;
        while (fetched.len() as u64) < count && size < FETCHED_SIZE_MAX && Instant::now() < end {
            agent.session.fetch(queue, false)?;
            let Reply::Fetched(Some(found), remaining) = agent.reply().await? else {
                break;
            };

            for message in found.batch.messages() {
                let excerpt = Excerpt::new(&message, found.returns, body_size_max);
                size += excerpt.size();
                fetched.push(Fetched {
                    excerpt,
                    is_redelivered: found.is_redelivered,
                    remaining,
                });
            }
        }

        agent.session.settle(DeliveryTag(0), true, verdict)?;
        agent.finish().await;
        Ok(fetched)
    }

    /// Changes nothing about the messages.
    pub async fn browse(&self, queue: &str, wish: Browse) -> Result<Vec<Glimpse>, Error> {
        self.check_queue_access(Right::Read, queue)?;
        let queue = self.find_queue(queue)?;

        match Agent::new(self).call(&queue, Call::Browse(wish)).await? {
            Reply::Browsed(glimpses) => Ok(glimpses),
            _ => Err(self.home_down(&queue)),
        }
    }
}

impl Agent {
    /// The verdicts on its first `count` publishes.
    async fn confirms(&mut self, count: usize) -> Vec<bool> {
        let mut verdicts = vec![None; count];
        let mut answered = 0;

        while answered < count {
            if let Event::Confirmed(confirm) = self.next_event().await {
                let end = (confirm.number as usize).min(count);
                let start = if confirm.is_multiple {
                    answered
                } else {
                    end.saturating_sub(1)
                };
                for verdict in verdicts.iter_mut().take(end).skip(start) {
                    verdict.get_or_insert(confirm.is_stored);
                }
                answered += verdicts[answered..]
                    .iter()
                    .take_while(|it| it.is_some())
                    .count();
            }
        }
        verdicts.into_iter().flatten().collect()
    }
}
