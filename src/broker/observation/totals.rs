//! Sums for each vhost, now and over the last ten minutes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::meter::SAMPLE_PERIOD;
use super::{Count, Gathered, Meter, Question, Reading};
use crate::broker::Broker;
use crate::broker::catalog::VhostId;
use crate::queue::Counts;

const SAMPLES_KEPT: usize = 120;

/// What this node's clients have done in one vhost.
#[derive(Default)]
pub struct VhostMeters {
    pub all: Meter,
    pub default_exchange: Meter,
    history: Mutex<VecDeque<(u64, Sample)>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub publish_rate: f64,
    pub deliver_rate: f64,
    pub ack_rate: f64,
    pub messages_ready: u64,
    pub messages_unacknowledged: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub traffic: Reading,
    pub counts: Counts,
    pub connections: usize,
    pub channels: usize,
}

impl AddAssign for Sample {
    fn add_assign(&mut self, other: Self) {
        self.publish_rate += other.publish_rate;
        self.deliver_rate += other.deliver_rate;
        self.ack_rate += other.ack_rate;
        self.messages_ready += other.messages_ready;
        self.messages_unacknowledged += other.messages_unacknowledged;
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.counts += other.counts;
        self.connections += other.connections;
        self.channels += other.channels;
    }
}

impl Broker {
    /// By vhost. With a user, only its connections and channels count.
    pub async fn totals(&self, user: Option<&str>) -> Gathered<BTreeMap<Arc<str>, Totals>> {
        let asked = self.ask_all(Question::Totals(user.map(Into::into)));
        asked.await.map(super::sum)
    }

    /// By Unix time in milliseconds, summed over these vhosts.
    pub async fn history(&self, vhosts: Vec<Arc<str>>) -> Gathered<BTreeMap<u64, Sample>> {
        let asked = self.ask_all(Question::History(vhosts));
        asked.await.map(super::sum)
    }

    /// How many queues and exchanges these vhosts have, the default exchanges included.
    pub fn object_counts(&self, vhosts: &[Arc<str>]) -> (usize, usize) {
        let catalog = self.catalog.read();

        let ids = vhosts.iter().filter_map(|name| catalog.vhost(name));
        ids.fold((0, 0), |(queues, exchanges), (id, _)| {
            (
                queues + catalog.queue_count_in(id),
                exchanges + catalog.exchange_count_in(id) + 1,
            )
        })
    }

    pub(in crate::broker) fn meters_of(&self, vhost: VhostId) -> Arc<VhostMeters> {
        let mut all = self.observation.vhosts.lock();
        all.entry(vhost).or_default().clone()
    }

    pub(super) fn totals_here(&self, user: Option<&str>) -> BTreeMap<Arc<str>, Totals> {
        let counts = self.counts_by_vhost();
        let meters = self.observation.vhosts.lock().clone();

        let mut totals = BTreeMap::new();
        for (id, vhost) in self.catalog.read().vhosts.iter() {
            let traffic = meters.get(&id).and_then(|meters| meters.all.read());
            let own = Totals {
                traffic: traffic.unwrap_or_default(),
                counts: counts.get(&id).copied().unwrap_or_default(),
                ..Totals::default()
            };
            totals.insert(vhost.name.clone(), own);
        }

        for (owner, vhost, channels) in self.observation.directory.census() {
            if let Some(totals) = totals.get_mut(&vhost)
                && user.is_none_or(|user| *user == *owner)
            {
                totals.connections += 1;
                totals.channels += channels;
            }
        }
        totals
    }

    pub(super) fn history_here(&self, vhosts: &[Arc<str>]) -> BTreeMap<u64, Sample> {
        let mut sums = BTreeMap::<_, Sample>::new();

        for name in vhosts {
            let vhost = self.catalog.read().vhost(name);
            for meters in vhost.map(|(id, _)| self.meters_of(id)).iter() {
                for (at, sample) in meters.history.lock().iter() {
                    *sums.entry(*at).or_default() += *sample;
                }
            }
        }
        sums
    }

    fn counts_by_vhost(&self) -> BTreeMap<VhostId, Counts> {
        let (catalog, mut sums) = (self.catalog.read(), BTreeMap::<_, Counts>::new());

        self.homes.visit(None, |id, queue| {
            if let Some((entry, counts)) = catalog.queue(id).zip(queue.board().counts()) {
                *sums.entry(entry.record.vhost).or_default() += counts;
            }
        });
        sums
    }

    /// Nodes round the time alike, so that their samples add up.
    pub(super) fn sample_vhosts(&self, now: Instant) {
        let period_ms = SAMPLE_PERIOD.as_millis() as u64;
        let at_ms = (self.unix_time_ms() + period_ms / 2) / period_ms * period_ms;
        let counts = self.counts_by_vhost();

        let catalog = self.catalog.read();
        let mut all = self.observation.vhosts.lock();
        all.retain(|id, _| catalog.vhosts.get(*id).is_some());
        for id in counts.keys() {
            all.entry(*id).or_default();
        }

        for (id, meters) in all.iter() {
            meters.all.sample(now);
            meters.default_exchange.sample(now);

            let traffic = meters.all.read().unwrap_or_default();
            let counts = counts.get(id).copied().unwrap_or_default();
            let sample = Sample {
                publish_rate: traffic.rate(&[Count::Published]),
                deliver_rate: traffic.rate(Count::HANDED_OUT),
                ack_rate: traffic.rate(&[Count::Acked]),
                messages_ready: counts.ready,
                messages_unacknowledged: counts.unsettled,
            };

            let mut history = meters.history.lock();
            history.retain(|(at, _)| *at < at_ms);
            if history.len() == SAMPLES_KEPT {
                history.pop_front();
            }
            history.push_back((at_ms, sample));
        }
    }
}
