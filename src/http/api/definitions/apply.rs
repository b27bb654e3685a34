//! Carries a checked file out. Importing the same file twice is the same as importing it once.

use std::mem::discriminant;

use futures_util::{StreamExt, stream};

use super::check::Plan;
use super::{Entry, Item, Note, QUEUE_LIMIT, Report, one_line};
use crate::broker::administration::{Limited, standard_exchange_kind};
use crate::broker::{Broker, Client};
use crate::http::error::ApiError;

/// Changes that are under way together share their syncs.
const CONCURRENCY: usize = 64;

impl Plan {
    pub async fn apply(mut self, broker: &Broker) -> Report {
        // The file's own limits come back at its end. If one stays, its queues will say so.
        for vhost in self.0.with_queue_limits() {
            let _ = broker
                .delete_limit(Limited::Vhost(vhost), QUEUE_LIMIT)
                .await;
        }

        let mut entries = std::mem::take(&mut self.0.entries).into_iter().peekable();
        let mut report = self.into_report();

        // Entries of one kind need nothing of each other.
        while let Some(kind) = entries.peek().map(|entry| discriminant(&entry.item)) {
            let alike = std::iter::from_fn(|| entries.next_if(|it| discriminant(&it.item) == kind));
            let applied = stream::iter(alike).map(async |Entry { label, vhost, item }| {
                (apply(broker, &vhost, item).await, label)
            });

            let mut outcomes = applied.buffered(CONCURRENCY);
            while let Some((outcome, entry)) = outcomes.next().await {
                if let Err(error) = outcome {
                    let reason = one_line(&error.to_string());
                    report.failed.push(Note { entry, reason });
                }
            }
        }
        report
    }
}

async fn apply(broker: &Broker, vhost: &str, item: Item) -> Result<(), ApiError> {
    let client = || Client::unrestricted(broker, vhost);

    match item {
        Item::Vhost(record) => _ = broker.put_vhost(record, None).await?,
        Item::Origin(_) => {}
        Item::User(name, credential, tags) => _ = broker.put_user(&name, credential, tags).await?,
        Item::Permission(user, rights) => {
            _ = broker.set_permission(vhost, &user, Some(*rights)).await?
        }
        Item::TopicPermission(user, exchange, [write, read]) => {
            broker
                .put_topic_permission(vhost, &user, &exchange, [&write, &read])
                .await?;
        }
        Item::GlobalParameter(name, value) => _ = broker.put_parameter(&name, &value).await?,
        Item::Policy(kind, name, policy) => {
            _ = broker.put_policy(kind, vhost, &name, policy).await?
        }
        Item::Exchange(exchange) if standard_exchange_kind(&exchange.name).is_some() => {}
        Item::Exchange(exchange) => client()?.declare_exchange(exchange).await?,
        Item::Queue(queue) => client()?.ensure_queue(queue).await?,
        Item::Binding(ends) => client()?.ensure_binding(ends).await?,
        Item::Limit(user, name, value) => {
            let of = user.as_deref().map_or(Limited::Vhost(vhost), Limited::User);
            broker.put_limit(of, &name, &value).await?;
        }
    }
    Ok(())
}
