//! Spreads leaders evenly once the membership has settled. Declaring a queue starts none of this,
//! so a new queue is led where its locator says.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};
use warren_cluster::{LinkId, NodeId};

use super::Upkeep;
use super::hand_over::{Aim, RETRY_PAUSE_MAX, RETRY_PAUSE_MIN, Round, STANDING_PATIENCE};
use crate::broker::Broker;
use crate::broker::requests::PeerRequest;

/// A node that flaps, or a cluster that is still starting, must not have leaders chase it.
const SETTLING_TIME: Duration = Duration::from_secs(3);

/// Each move pauses a queue for a moment, so few happen at once.
const MOVES_PER_ROUND: usize = 16;

/// Time for the heirs to start serving, and so to count what they have been given.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

/// Held through a round, so that two nodes don't both fill the same gap.
const REBALANCE_LOCK: &[u8] = b"warren/rebalance";

/// Each member, with the link to it and whether it drains.
type Membership = Vec<(NodeId, Option<LinkId>, bool)>;

impl Upkeep {
    pub fn ask_for_rebalance(&self) {
        self.is_rebalance_asked_for.store(true, Ordering::SeqCst);
        self.wake_rebalance.notify_one();
    }
}

impl Broker {
    pub(super) async fn keep_leaders_even(self) {
        let (upkeep, mut known) = (&self.upkeep, Membership::new());
        let (mut due, mut pause, mut has_moved) = (None, RETRY_PAUSE_MIN, false);

        loop {
            let woken = upkeep.wake_rebalance.notified();
            match due {
                Some(due) => drop(timeout_at(due, woken).await),
                None => woken.await,
            }

            let (membership, now) = (self.membership(), Instant::now());
            if membership != known {
                let has_replicas = self.catalog.read().load(self.cluster.node_id()).replicas > 0;
                due = has_replicas.then_some(now + SETTLING_TIME);
                (known, pause) = (membership, RETRY_PAUSE_MIN);
            }
            if upkeep.is_rebalance_asked_for.swap(false, Ordering::SeqCst) {
                due.get_or_insert(now);
            }
            if due.take_if(|due| *due <= now).is_none() {
                continue;
            }

            match self.even_out().await {
                Round::Moved => (due, pause, has_moved) = (Some(now), RETRY_PAUSE_MIN, true),
                Round::Stuck => {
                    due = Some(Instant::now() + pause);
                    pause = RETRY_PAUSE_MAX.min(pause * 2);
                }
                Round::Done if std::mem::take(&mut has_moved) => {
                    self.ask_peers_to_rebalance().await
                }
                Round::Done => {}
            }
        }
    }

    fn membership(&self) -> Membership {
        let nodes = self.cluster.members().into_iter().map(|member| member.id);
        let link = |node| self.cluster.link(node).map(|link| link.id());

        nodes
            .map(|node| (node, link(node), self.is_known_to_drain(node)))
            .collect()
    }

    async fn even_out(&self) -> Round {
        let fewest = self.heirs().await.into_values().min();
        if fewest.is_none_or(|fewest| fewest + 1 >= self.upkeep.led_count()) {
            return Round::Done;
        }

        let _guard = self.cluster.lock(REBALANCE_LOCK).await;
        let round = self.hand_over_some(Aim::Even, MOVES_PER_ROUND).await;
        sleep(ROUND_PAUSE).await;
        round
    }

    async fn ask_peers_to_rebalance(&self) {
        let members = self.cluster.members().into_iter();
        let peers = members.filter(|member| member.id != self.cluster.node_id());

        let ask = |node| self.ask::<()>(node, PeerRequest::Rebalance, STANDING_PATIENCE);
        join_all(peers.map(|member| ask(member.id))).await;
    }
}
