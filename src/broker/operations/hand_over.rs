//! One round of passing leaderships to the nodes that have the fewest, for a drain or a rebalance.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use warren_cluster::NodeId;

use super::survey::Standing;
use crate::broker::Broker;
use crate::broker::requests::PeerRequest;
use crate::queue::{Queue, QueueId};

/// A peer that takes longer to give two numbers is in no state to lead more queues.
pub(super) const STANDING_PATIENCE: Duration = Duration::from_secs(1);

/// Outlasts the time after which a group gives up on its heir and elects.
const SUCCESSION_PATIENCE: Duration = Duration::from_secs(2);
const SUCCESSION_POLL: Duration = Duration::from_millis(10);

/// The pause after a round in which no heir was fit doubles between these.
pub(super) const RETRY_PAUSE_MIN: Duration = Duration::from_millis(50);
pub(super) const RETRY_PAUSE_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    /// Lead nothing that another node can.
    Drain,
    /// Lead at most one queue more than any node that could take one over. Each such move makes
    /// the spread more even, so no series of them can go round in a circle.
    Even,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Round {
    /// No queue should move, or none has a node to move to.
    Done,
    Moved,
    /// Queues should move, but their heirs have yet to catch up.
    Stuck,
}

/// How many queues each peer leads, of those that are in reach and don't drain.
pub(super) type Heirs = BTreeMap<NodeId, usize>;

impl Broker {
    pub(super) async fn heirs(&self) -> Heirs {
        match self.upkeep.led_count() {
            0 => Heirs::new(),
            _ => self.ask_peers_what_they_lead().await,
        }
    }

    /// Of the nodes that are in reach and don't drain, the one that leads the fewest queues.
    pub(in crate::broker) async fn least_led_node(&self) -> NodeId {
        let mut candidates = self.ask_peers_what_they_lead().await;
        let (here, standing) = (self.cluster.node_id(), self.standing());
        candidates.extend((!standing.is_draining).then_some((here, standing.leaders)));

        let catalog = self.catalog.read();
        let candidates = candidates.into_iter();
        let least = candidates.min_by_key(|(node, led)| (*led, catalog.load(*node).founded));
        least.map_or(here, |(node, _)| node)
    }

    async fn ask_peers_what_they_lead(&self) -> Heirs {
        let peers = self.cluster.members().into_iter();
        let peers = peers.filter(|member| member.id != self.cluster.node_id());
        let standings = peers.map(async |member| {
            let asked = self.ask(member.id, PeerRequest::Standing, STANDING_PATIENCE);
            let standing: Standing = asked.await?;
            (!standing.is_draining).then_some((member.id, standing.leaders))
        });
        join_all(standings).await.into_iter().flatten().collect()
    }

    /// Moves up to `moves_max` leaderships, and returns when their groups have leaders again.
    pub(super) async fn hand_over_some(&self, aim: Aim, moves_max: usize) -> Round {
        let _round = self.upkeep.round.lock().await;
        let mut heirs = self.heirs().await;

        let led = self.upkeep.led();
        let (mut moving, mut is_stuck) = (Vec::new(), false);
        for &id in &led {
            let own = led.len() - moving.len();
            let is_wanted = |leaders: usize| aim == Aim::Drain || leaders + 1 < own;
            let Some(queue) = self.homes.get(id) else {
                continue;
            };

            for (_, heir) in (self.heirs_of(id, &heirs).into_iter())
                .take_while(|(leaders, _)| is_wanted(*leaders))
            {
                let started = timeout(SUCCESSION_PATIENCE, queue.hand_over(Some(heir))).await;
                if started == Ok(true) {
                    *heirs.entry(heir).or_default() += 1;
                    moving.push(queue);
                    break;
                }
                is_stuck = true;
            }

            if moving.len() >= moves_max {
                break;
            }
        }

        match (moving.is_empty(), is_stuck) {
            (true, false) => Round::Done,
            (true, true) => Round::Stuck,
            (false, _) => {
                let successions = join_all(moving.iter().map(|queue| self.succession(queue)));
                match timeout(SUCCESSION_PATIENCE, successions).await {
                    Ok(have_moved) if have_moved.contains(&true) => Round::Moved,
                    _ => Round::Stuck,
                }
            }
        }
    }

    /// The heirs that have a replica of a queue, with the fewest leaderships first.
    fn heirs_of(&self, id: QueueId, heirs: &Heirs) -> Vec<(usize, NodeId)> {
        let catalog = self.catalog.read();
        let nodes = catalog.queue(id).map(|queue| queue.record.nodes());

        let mut found: Vec<_> = (nodes.unwrap_or_default().iter())
            .filter_map(|node| Some((*heirs.get(node)?, *node)))
            .collect();
        found.sort();
        found
    }

    /// Waits for the end of a hand-over. False if this node serves the queue again.
    async fn succession(&self, queue: &Queue) -> bool {
        let is_other = |leader| leader != self.cluster.node_id();

        loop {
            sleep(SUCCESSION_POLL).await;
            match queue.report().await {
                Some(report) if report.counts.is_some() => return false,
                Some(report) if !report.leader.is_some_and(is_other) => {}
                _ => return true,
            }
        }
    }
}
