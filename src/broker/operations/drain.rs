//! Draining: a node hands its leaderships over, and leads again only where no other node can.
//! It keeps its replicas, its local queues and its clients. A drain ends with the node's process.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use warren_cluster::NodeId;

use super::OperationError;
use super::hand_over::{Aim, RETRY_PAUSE_MAX, RETRY_PAUSE_MIN, Round};
use super::survey::Standing;
use crate::broker::Broker;
use crate::broker::requests::PeerRequest;

pub(super) const DRAINING_FACT: &str = "draining";

/// Enough to share journal syncs, and few enough that each ends well within its group's patience.
const MOVES_PER_ROUND: usize = 128;

/// How long an operator's request waits. The drain goes on after it.
const DRAIN_PATIENCE: Duration = Duration::from_secs(20);
const ANSWER_PATIENCE: Duration = Duration::from_secs(25);

/// Leaves half of the ten seconds that container runtimes allow, for closing and syncing.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub struct Drained {
    pub draining: bool,
    /// The mirrored queues that the node still leads.
    pub leaders: usize,
}

impl Broker {
    /// Starts or ends the drain of any node, and waits a bounded time for its leaderships to move.
    pub async fn drain(&self, name: &str, is_on: bool) -> Result<Drained, OperationError> {
        let mut members = self.cluster.members().into_iter();
        let node = match members.find(|member| member.name == name) {
            Some(member) if member.up => member.id,
            Some(_) => return Err(OperationError::NodeDown(name.into())),
            None => return Err(OperationError::NoSuchNode(name.into())),
        };

        let answer = self.ask(node, PeerRequest::Drain(is_on), ANSWER_PATIENCE);
        let standing: Option<Standing> = answer.await;
        let standing = standing.ok_or_else(|| OperationError::NoAnswer(name.into()))?;
        Ok(Drained {
            draining: standing.is_draining,
            leaders: standing.leaders,
        })
    }

    /// Call this first when the node is to stop, while its clients are still served.
    pub async fn drain_to_stop(&self) {
        *self.upkeep.is_leaving.lock() = true;
        self.set_draining(true);

        let led = self.upkeep.led_count();
        let is_in_time = timeout(STOP_PATIENCE, self.shed_leaders()).await.is_ok();

        let kept = self.upkeep.led_count();
        if !is_in_time {
            tracing::warn!(kept, "stopping before every leadership is handed over");
        } else if kept < led {
            tracing::info!(moved = led - kept, kept, "handed leaderships over");
        }
    }

    pub(in crate::broker) async fn drain_here(&self, is_on: bool) -> Standing {
        tracing::info!(draining = is_on, "an operator has set this node's drain");
        self.set_draining(is_on);

        let _ = timeout(DRAIN_PATIENCE, self.shed_leaders()).await;
        self.standing()
    }

    pub(in crate::broker) fn is_known_to_drain(&self, node: NodeId) -> bool {
        self.cluster.fact(node, DRAINING_FACT).as_deref() == Some("yes")
    }

    pub(super) fn set_draining(&self, is_on: bool) {
        // Held to the end, so that the flag and the fact agree.
        let is_leaving = self.upkeep.is_leaving.lock();
        let is_on = is_on || *is_leaving;

        self.is_draining.store(is_on, Ordering::SeqCst);
        self.cluster
            .set_fact(DRAINING_FACT, if is_on { "yes" } else { "no" });
        self.upkeep.note_cluster_event();
    }

    /// Passes on what a draining node comes to lead, and what has found an heir since.
    pub(super) async fn keep_drained(self) {
        loop {
            self.upkeep.wake_drain.notified().await;

            if self.is_draining.load(Ordering::SeqCst) {
                self.shed_leaders().await;
                sleep(RETRY_PAUSE_MIN).await;
            }
        }
    }

    /// Returns once the node leads nothing that has an heir, or no longer drains.
    async fn shed_leaders(&self) {
        let mut pause = RETRY_PAUSE_MIN;

        while self.is_draining.load(Ordering::SeqCst) {
            match self.hand_over_some(Aim::Drain, MOVES_PER_ROUND).await {
                Round::Done => return,
                Round::Moved => pause = RETRY_PAUSE_MIN,
                Round::Stuck => {
                    sleep(pause).await;
                    pause = RETRY_PAUSE_MAX.min(pause * 2);
                }
            }
        }
    }
}
