//! Slow, periodic repairs: gaps in the map, the detector's view, the roster, and old tombstones.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Node;
use super::gossip::DIGEST_KEY;
use super::message::Message;
use crate::ledger::{Record, Stable};
use crate::map::Digest;

/// As often as gossip can bring news of a gap.
const REPAIR_PERIOD: Duration = Duration::from_secs(1);

/// How often nodes tell each other what they have. Collection is in no hurry.
const COLLECTION_PERIOD: Duration = Duration::from_secs(60);

/// How long a tombstone stays after the whole roster has it. No write made before it can still be
/// on its way by then.
const TOMBSTONE_GRACE: Duration = Duration::from_secs(3 * 24 * 60 * 60);

impl Node {
    pub(super) async fn keep_up(self: Arc<Self>) {
        let has_port = self.port.get().is_some();
        let mut collected_at = Instant::now();

        loop {
            sleep(if has_port {
                REPAIR_PERIOD
            } else {
                COLLECTION_PERIOD
            })
            .await;
            self.acknowledgements.lock().expire(Instant::now());
            self.repair_peers();

            if !self.is_ready() {
                continue;
            }

            if let Err(error) = self.enrol().await {
                tracing::error!(%error, "cannot store this node's roster entry");
            }
            if collected_at.elapsed() >= COLLECTION_PERIOD {
                collected_at = Instant::now();
                self.collect_tombstones();
            }
        }
    }

    fn repair_peers(&self) {
        let state = self.state.lock();
        let seen = state.ledger.durable.seen();
        let digest = seen.digest();
        self.put_fact(DIGEST_KEY, &digest.to_fact());

        let view = self.view.read();
        for (node, link) in &view.links {
            // The peer has writes from a node that this one has no link to.
            let theirs = view.fact(*node, DIGEST_KEY).and_then(Digest::from_fact);
            if theirs.is_some_and(|theirs| digest.lags(theirs)) {
                Message::Pull(seen.clone()).send(link);
            }

            let alive = state.peers.get(node).and_then(|peer| peer.alive);
            if alive != Some(link.peer_boot()) {
                self.greet(&state, *node);
            }
        }
    }

    /// Notes what the whole roster has, and collects what it had when last noted, days ago.
    fn collect_tombstones(&self) {
        let state = &mut *self.state.lock();
        let mut seen = state.ledger.durable.seen().clone();

        let report = Message::Seen(seen.clone());
        state.links().for_each(|link| report.send(link));

        let now_us = self.wall_time_us();
        let age = |stable: &Stable| Duration::from_micros(now_us.saturating_sub(stable.since_us));
        let noted = state.ledger.stable.as_ref();
        if noted.is_some_and(|stable| age(stable) < TOMBSTONE_GRACE) {
            return;
        }

        for (node, _) in state.roster.members().filter(|(node, _)| *node != self.id) {
            match state.peers.get(&node) {
                Some(peer) => seen.meet(&peer.seen),
                None => return,
            }
        }

        let record = Record {
            collect: noted.map(|stable| stable.seen.clone()),
            stable: Some(Stable {
                since_us: now_us,
                seen,
            }),
            ..Record::default()
        };
        self.commit(state, record);
    }
}
