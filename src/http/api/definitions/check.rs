//! Checks a file's entries against each other and against the cluster, changing nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Definitions, Entry, Item, Note, Report, refuse};
use crate::broker::administration::{QueueType, standard_exchange_kind};
use crate::broker::{BindingEnds, Broker, Error, Target};
use crate::exchange::{ExchangeKind, check_binding};
use crate::http::error::ApiError;
use crate::message::Value;

/// Definitions that the cluster can take.
pub struct Plan(pub(super) Definitions);

/// What the entries so far will have made. A queue or an exchange is under its vhost and name.
struct Outlook<'a> {
    broker: &'a Broker,
    vhosts: BTreeMap<String, QueueType>,
    users: BTreeSet<String>,
    exchanges: BTreeMap<(String, String), ExchangeKind>,
    queues: BTreeSet<(String, String)>,
    /// With whether it is a queue or an exchange.
    left_out: BTreeSet<(String, String, &'static str)>,
}

impl Definitions {
    pub fn check(mut self, broker: &Broker) -> Result<Plan, ApiError> {
        let vhosts = broker.vhosts().into_iter();
        let mut outlook = Outlook {
            broker,
            vhosts: vhosts
                .map(|it| (it.name.to_string(), it.default_queue_type))
                .collect(),
            users: broker.users().into_iter().map(|user| user.name).collect(),
            exchanges: BTreeMap::new(),
            queues: BTreeSet::new(),
            left_out: BTreeSet::new(),
        };

        for entry in std::mem::take(&mut self.entries) {
            match outlook
                .take(&entry)
                .map_err(|reason| refuse(&entry.label, reason))?
            {
                None => self.entries.push(entry),
                Some(reason) => self.skipped.push(Note {
                    entry: entry.label,
                    reason,
                }),
            }
        }
        Ok(Plan(self))
    }
}

impl Plan {
    pub fn into_report(self) -> Report {
        Report {
            skipped: self.0.skipped,
            failed: Vec::new(),
        }
    }
}

impl Outlook<'_> {
    /// Gives the reason for leaving the entry out, or fails with the reason for refusing the file.
    fn take(&mut self, Entry { vhost, item, .. }: &Entry) -> Result<Option<String>, String> {
        let is_global = matches!(
            item,
            Item::Vhost(_) | Item::User(..) | Item::GlobalParameter(..) | Item::Limit(Some(_), ..)
        );
        if !is_global && !self.vhosts.contains_key(vhost) {
            return Err(format!("there is no vhost {vhost:?}"));
        }
        let key = |name: &str| (vhost.clone(), name.to_owned());

        match item {
            Item::Vhost(record) => {
                self.vhosts
                    .insert(record.name.to_string(), record.default_queue_type);
            }
            Item::User(name, ..) => drop(self.users.insert(name.clone())),
            Item::Permission(user, _) | Item::TopicPermission(user, ..)
                if !self.users.contains(user) =>
            {
                return Err(format!("there is no user {user:?}"));
            }
            Item::Exchange(exchange) if standard_exchange_kind(&exchange.name).is_some() => {}
            Item::Exchange(exchange) => match exchange.check(vhost) {
                Ok(kind) => drop(self.exchanges.insert(key(&exchange.name), kind)),
                Err(error @ (Error::UnknownExchangeKind(_) | Error::ReservedName { .. })) => {
                    return Ok(self.leave_out(key(&exchange.name), "exchange", error));
                }
                Err(error) => return Err(error.to_string()),
            },
            Item::Queue(queue) => {
                let kind = queue
                    .arguments
                    .get("x-queue-type")
                    .and_then(Value::as_bytes);
                if kind == Some(b"stream") {
                    return Ok(self.leave_out(
                        key(&queue.name),
                        "queue",
                        "streams are not supported",
                    ));
                }

                match queue.check(vhost, self.vhosts.get(vhost).copied().unwrap_or_default()) {
                    Ok(()) => drop(self.queues.insert(key(&queue.name))),
                    Err(error @ Error::ReservedName { .. }) => {
                        return Ok(self.leave_out(key(&queue.name), "queue", error));
                    }
                    Err(error) => return Err(error.to_string()),
                }
            }
            Item::Binding(ends) => return self.take_binding(vhost, ends),
            _ => {}
        }
        Ok(None)
    }

    fn leave_out(
        &mut self,
        (vhost, name): (String, String),
        kind: &'static str,
        reason: impl ToString,
    ) -> Option<String> {
        self.left_out.insert((vhost, name, kind));
        Some(reason.to_string())
    }

    fn take_binding(&self, vhost: &str, ends: &BindingEnds) -> Result<Option<String>, String> {
        let source = Target::Exchange(ends.source.clone());

        for end in [&source, &ends.target] {
            let (kind, name) = (end.kind(), end.name());
            let exists = match end {
                Target::Exchange(_) => self.kind_of(vhost, name).is_some(),
                Target::Queue(_) => {
                    self.queues.contains(&(vhost.into(), name.into()))
                        || self.broker.queue_named(vhost, name).is_some()
                }
            };

            // RabbitMQ exports bindings to its own exchanges and to exclusive queues, but not those.
            let is_left_out = self.left_out.contains(&(vhost.into(), name.into(), kind));
            match exists {
                true => {}
                false if is_left_out || name.starts_with("amq.") || name.is_empty() => {
                    return Ok(Some(format!("the {kind} {name:?} is not imported")));
                }
                false => return Err(format!("there is no {kind} {name:?}")),
            }
        }

        let kind = self.kind_of(vhost, &ends.source);
        let checked = kind.map(|kind| check_binding(kind, &ends.routing_key, &ends.arguments));
        checked
            .transpose()
            .map(|_| None)
            .map_err(|error| error.to_string())
    }

    fn kind_of(&self, vhost: &str, name: &str) -> Option<ExchangeKind> {
        let existing = self
            .broker
            .exchange_named(vhost, name)
            .filter(|_| !name.is_empty());

        (existing.map(|exchange| exchange.kind))
            .or_else(|| self.exchanges.get(&(vhost.into(), name.into())).copied())
            .or_else(|| standard_exchange_kind(name))
    }
}
