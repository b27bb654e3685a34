//! Follows a queue or an exchange live. With no tap on a node, a message pays one load of a flag.
//!
//! A tap exists on every node for as long as someone collects from it. What does not fit between
//! two collections is counted, so that tracing never holds a publisher back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Gathered, Question};
use crate::broker::Broker;
use crate::message::{Excerpt, Message};
use crate::queue::QueueId;
use crate::storage::Position;

/// A tap from which nobody has collected for so long is removed.
const LEASE: Duration = Duration::from_secs(10);

const TAPS_MAX: usize = 64;
const TAPS_PER_USER_MAX: usize = 8;
const EVENTS_MAX: usize = 1000;
const EVENTS_SIZE_MAX: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tap {
    /// Keeps apart those who follow the same subject.
    pub id: String,
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub subject: Subject,
    pub body_size_max: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceKind {
    Published,
    Routed,
    Unroutable,
    Delivered,
    Acked,
    Rejected,
    Requeued,
    DeadLettered,
    Dropped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceEvent {
    pub at_us: u64,
    pub kind: TraceKind,
    pub queue: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub connection: Option<String>,
    /// Why it died, and how many did.
    pub death: Option<(String, u64)>,
    pub is_redelivered: bool,
    pub message: Option<Arc<Excerpt>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Traced<E = TraceEvent> {
    pub events: Vec<E>,
    /// The events that there was no room for.
    pub missed: u64,
    /// A node has as many taps as it takes, and not this one.
    pub is_refused: bool,
}

#[derive(Default)]
pub struct Tracer {
    is_on: AtomicBool,
    taps: Mutex<BTreeMap<Tap, Buffer>>,
}

struct Buffer {
    events: Vec<TraceEvent>,
    size: usize,
    missed: u64,
    /// Deliveries that it has shown, so that their settlements can name them.
    delivered: BTreeMap<(QueueId, Position), Arc<Excerpt>>,
    delivered_size: usize,
    collected_at: Instant,
}

/// Something that has happened to a message, as its place in the broker knows it.
pub struct Occurrence<'a> {
    pub vhost: &'a str,
    pub kind: TraceKind,
    /// The queues and exchanges whose followers should see it.
    pub queues: &'a [Arc<str>],
    pub exchanges: &'a [Arc<str>],
    pub message: Option<&'a Message<'a>>,
    pub place: Option<(QueueId, Position)>,
}

impl<'a> Occurrence<'a> {
    pub fn in_queue(vhost: &'a str, kind: TraceKind, queue: &'a Arc<str>) -> Self {
        Self {
            vhost,
            kind,
            queues: std::slice::from_ref(queue),
            exchanges: &[],
            message: None,
            place: None,
        }
    }
}

impl Tracer {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    /// `event` need not have its kind, queue and message filled in.
    pub fn record(&self, occurrence: &Occurrence<'_>, event: impl Fn() -> TraceEvent) {
        for (tap, buffer) in self.taps.lock().iter_mut() {
            if *tap.vhost == *occurrence.vhost {
                buffer.take(tap, occurrence, &event);
            }
        }
    }

    pub(super) fn collect(&self, tap: Tap) -> Traced {
        let mut taps = self.taps.lock();
        let own = taps.keys().filter(|other| other.user == tap.user).count();
        if (taps.len() >= TAPS_MAX || own >= TAPS_PER_USER_MAX) && !taps.contains_key(&tap) {
            return Traced {
                events: Vec::new(),
                missed: 0,
                is_refused: true,
            };
        }

        self.is_on.store(true, Ordering::Relaxed);
        let buffer = taps.entry(tap).or_insert_with(|| Buffer {
            events: Vec::new(),
            size: 0,
            missed: 0,
            delivered: BTreeMap::new(),
            delivered_size: 0,
            collected_at: Instant::now(),
        });

        (buffer.collected_at, buffer.size) = (Instant::now(), 0);
        Traced {
            events: std::mem::take(&mut buffer.events),
            missed: std::mem::take(&mut buffer.missed),
            is_refused: false,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.taps.lock().len()
    }

    pub(super) fn end_abandoned(&self, now: Instant) {
        let mut taps = self.taps.lock();
        taps.retain(|_, buffer| now < buffer.collected_at + LEASE);
        self.is_on.store(!taps.is_empty(), Ordering::Relaxed);
    }
}

impl Buffer {
    fn take(&mut self, tap: &Tap, occurrence: &Occurrence<'_>, event: impl Fn() -> TraceEvent) {
        let settled = occurrence.place.filter(|_| occurrence.message.is_none());
        let known = settled.and_then(|place| self.forget(place));

        let queues = match &tap.subject {
            Subject::Queue(name) => match occurrence.queues.iter().find(|it| ***it == **name) {
                Some(queue) => std::slice::from_ref(queue),
                None => return,
            },
            Subject::Exchange(name) => {
                let is_its = known.is_some()
                    || occurrence.exchanges.iter().any(|it| **it == **name)
                    || (occurrence.message).is_some_and(|it| it.exchange == name.as_bytes());
                if !is_its {
                    return;
                }
                occurrence.queues
            }
        };

        // A publish shows as itself, and then once for each of its queues.
        let is_publish = occurrence.kind == TraceKind::Published;
        let kind = if is_publish {
            TraceKind::Routed
        } else {
            occurrence.kind
        };
        let steps = (is_publish
            .then_some((TraceKind::Published, None))
            .into_iter())
        .chain(queues.is_empty().then_some((TraceKind::Unroutable, None)))
        .chain(queues.iter().map(|queue| (kind, Some(queue))));
        if self.is_full() {
            self.missed += steps.count() as u64;
            return;
        }

        let excerpt = |message| Arc::new(Excerpt::new(message, 0, tap.body_size_max));
        let message = known.or_else(|| occurrence.message.map(excerpt));
        if let Some((place, message)) = occurrence.place.zip(message.clone())
            && settled.is_none()
        {
            self.remember(place, message);
        }

        for (kind, queue) in steps {
            if self.is_full() {
                self.missed += 1;
                continue;
            }
            self.size += message.as_ref().map_or(0, |message| message.size());
            self.events.push(TraceEvent {
                kind,
                queue: queue.cloned(),
                message: message.clone(),
                ..event()
            });
        }
    }

    fn is_full(&self) -> bool {
        self.events.len() >= EVENTS_MAX || self.size >= EVENTS_SIZE_MAX
    }

    fn remember(&mut self, place: (QueueId, Position), message: Arc<Excerpt>) {
        self.forget(place);
        while self.delivered_size > EVENTS_SIZE_MAX
            && let Some(&first) = self.delivered.keys().next()
        {
            self.forget(first);
        }

        self.delivered_size += message.size();
        self.delivered.insert(place, message);
    }

    fn forget(&mut self, place: (QueueId, Position)) -> Option<Arc<Excerpt>> {
        let message = self.delivered.remove(&place)?;
        self.delivered_size -= message.size();
        Some(message)
    }
}

impl Broker {
    /// Sets the tap or renews it. Returns what it has caught since, each with its node, by time.
    pub async fn trace(&self, tap: Tap) -> Gathered<Traced<(Arc<str>, TraceEvent)>> {
        self.ask_all::<Traced>(Question::Trace(tap))
            .await
            .map(|answers| {
                let missed = answers.iter().map(|(_, traced)| traced.missed).sum();
                let is_refused = answers.iter().any(|(_, traced)| traced.is_refused);

                let lists = answers.into_iter().map(|(node, it)| (node, it.events));
                let mut events = super::by_node(lists.collect());
                events.sort_by_key(|(_, event)| event.at_us);
                Traced {
                    events,
                    missed,
                    is_refused,
                }
            })
    }

    /// An event of this moment, with nothing known about it yet.
    pub(in crate::broker) fn trace_event(&self) -> TraceEvent {
        let since_epoch = self.host.clock.now().duration_since(UNIX_EPOCH);

        TraceEvent {
            at_us: since_epoch.unwrap_or_default().as_micros() as u64,
            kind: TraceKind::Published,
            queue: None,
            user: None,
            connection: None,
            death: None,
            is_redelivered: false,
            message: None,
        }
    }
}
