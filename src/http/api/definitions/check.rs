//! Checks a file's entries against each other and against the cluster, changing nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Definitions, Entry, Item, Note, QUEUE_LIMIT, Report, refuse};
use crate::broker::administration::{Limited, QueueType, VhostRecord, standard_exchange_kind};
use crate::broker::{BindingEnds, Broker, Client, Error, QueueDeclaration, Target};
use crate::exchange::{ExchangeKind, check_binding};
use crate::http::api::vhosts::metadata;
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
    /// How many more queues each vhost may get, if it has a limit that the file leaves alone.
    room: BTreeMap<String, i64>,
    is_export: bool,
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
            room: self.room_for_queues(broker),
            is_export: self.is_export,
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

    fn room_for_queues(&self, broker: &Broker) -> BTreeMap<String, i64> {
        let room = |vhost: VhostRecord| {
            let limit = *broker
                .limits(Limited::Vhost(&vhost.name))
                .ok()?
                .get(QUEUE_LIMIT)?;
            let (queues, _) = broker.object_counts(std::slice::from_ref(&vhost.name));
            (limit >= 0).then(|| (vhost.name.to_string(), limit - queues as i64))
        };

        let mut rooms: BTreeMap<_, _> = broker.vhosts().into_iter().filter_map(room).collect();
        for vhost in self.with_queue_limits() {
            rooms.remove(vhost);
        }
        rooms
    }

    /// The vhosts whose limit on queues the file sets.
    pub(super) fn with_queue_limits(&self) -> impl Iterator<Item = &str> {
        let sets_it = |entry: &&Entry| matches!(&entry.item, Item::Limit(None, name, _) if name == QUEUE_LIMIT);
        self.entries
            .iter()
            .filter(sets_it)
            .map(|entry| entry.vhost.as_str())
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
            Item::Origin(origin) => {
                let is_alike = self
                    .broker
                    .vhost(vhost)
                    .is_ok_and(|own| metadata(&own) == metadata(origin));
                let reason = "the vhost keeps its own description, tags and default queue type";
                return Ok((!is_alike).then(|| reason.into()));
            }
            Item::User(name, ..) => drop(self.users.insert(name.clone())),
            Item::Permission(user, _) | Item::TopicPermission(user, ..)
                if !self.users.contains(user) =>
            {
                return Err(format!("there is no user {user:?}"));
            }
            Item::Exchange(exchange) if standard_exchange_kind(&exchange.name).is_some() => {}
            Item::Exchange(exchange) => match exchange.check(vhost) {
                Ok(kind) => {
                    self.exchanges.insert(key(&exchange.name), kind);
                    return Ok(self.conflict(vhost, |client| client.has_exchange(exchange)));
                }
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
                    Ok(()) => return self.take_queue(vhost, queue),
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

    fn take_queue(
        &mut self,
        vhost: &str,
        queue: &QueueDeclaration,
    ) -> Result<Option<String>, String> {
        let is_new = self.queues.insert((vhost.into(), queue.name.clone()))
            && self.broker.queue_named(vhost, &queue.name).is_none();

        if let Some(room) = self.room.get_mut(vhost).filter(|_| is_new) {
            *room -= 1;
            if *room < 0 {
                return Err(format!("the vhost has reached its {QUEUE_LIMIT}"));
            }
        }
        Ok(self.conflict(vhost, |client| client.has_queue(queue)))
    }

    fn conflict(
        &self,
        vhost: &str,
        compare: impl Fn(&Client) -> Result<bool, Error>,
    ) -> Option<String> {
        let error = compare(&Client::unrestricted(self.broker, vhost).ok()?).err()?;
        Some(format!("it exists, and is left as it is: {error}"))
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
            let is_left_out = self.left_out.contains(&(vhost.into(), name.into(), kind))
                || (self.is_export && matches!(end, Target::Queue(_)));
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
