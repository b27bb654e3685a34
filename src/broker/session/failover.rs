//! Finds a mirrored queue's leader, and carries an attachment over to it.
//!
//! A session asks any replica to resume. That one accepts if it leads, or names the leader, and
//! keeps the question for a moment if an election is under way.

use std::time::Duration;

use tokio::time::Instant;
use warren_cluster::NodeId;

use super::Session;
use super::attachment::Ending;
use crate::queue::QueueId;

/// How long publishes and calls wait for a leader, before they are refused.
const LEADER_PATIENCE: Duration = Duration::from_secs(15);

/// The pause before asking again grows by this step with each fruitless answer.
const PAUSE_STEP: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// Nothing else is sent to the queue while one is under way.
#[derive(Clone, Copy)]
pub struct Search {
    give_up_at: Instant,
    tries: u32,
}

impl Session {
    /// The replica that the attachment leads to has sent it away, or can't be reached.
    pub(super) fn seek_leader(&mut self, id: QueueId, named: Option<NodeId>) {
        self.register();
        let Some(attachment) = self.attachments.get_mut(&id) else {
            return;
        };

        let now = Instant::now();
        let search = attachment.search.get_or_insert(Search {
            give_up_at: now + LEADER_PATIENCE,
            tries: 0,
        });
        let named = named.filter(|leader| self.client.broker.port_to(*leader, id).is_some());

        // Every other try follows a pause, so that two stale answers can't make a tight loop.
        if search.tries == 0 || (named.is_some() && search.tries % 2 == 1) {
            self.ask_replica(id, named);
        } else {
            let retry_at = now + PAUSE_MAX.min(PAUSE_STEP * search.tries);
            attachment.queue.note_leader(named);
            self.deadline = self.deadline.into_iter().chain([retry_at]).min();
            self.resume(id, Err(retry_at));
        }
    }

    /// After news of peers, and at the deadline.
    pub(super) fn recheck_mirrored(&mut self, id: QueueId) {
        let Some(attachment) = self.attachments.get(&id) else {
            return;
        };

        match attachment.port {
            Err(retry_at) if retry_at > Instant::now() => {
                self.deadline = self.deadline.into_iter().chain([retry_at]).min();
            }
            Err(_) if attachment.search.is_some() => self.ask_replica(id, None),
            _ => self.seek_leader(id, None),
        }
    }

    fn ask_replica(&mut self, id: QueueId, named: Option<NodeId>) {
        let Some(queue) = self.client.broker.catalog.read().queue(id).cloned() else {
            return self.end_attachment(id, Ending::Deleted);
        };
        let now = Instant::now();
        let search = self
            .attachments
            .get(&id)
            .and_then(|attachment| attachment.search);
        if search.is_some_and(|search| search.give_up_at <= now) && !self.stop_waiting(id) {
            return;
        }

        let Some(attachment) = self.attachments.get_mut(&id) else {
            return;
        };
        let tries = attachment.search.as_mut().map_or(0, |search| {
            search.tries += 1;
            search.tries
        });
        queue.note_leader(named);

        // The last known leader is asked every other time, and the replicas in turn between.
        let turn = (named.is_none() && tries % 2 == 0).then_some(tries as usize / 2);
        let port = self.client.broker.port_to_replica(&queue, turn);
        attachment.queue = queue;

        let retry_at = now + PAUSE_MAX.min(PAUSE_STEP * tries);
        if port.is_none() {
            self.deadline = self.deadline.into_iter().chain([retry_at]).min();
        }
        self.resume(id, port.ok_or(retry_at));
    }

    /// Refuses what has waited too long. False if the attachment has ended: one with consumers or
    /// deliveries goes on looking, unless its channel is closing.
    fn stop_waiting(&mut self, id: QueueId) -> bool {
        if self.is_closing || !self.queues_in_use().contains(&id) {
            self.end_attachment(id, Ending::Down);
            return false;
        }

        self.refuse_unconfirmed(id);

        if let Some(attachment) = self.attachments.get_mut(&id) {
            let error = self.client.home_down(&attachment.queue);
            attachment
                .search
                .iter_mut()
                .for_each(|search| search.give_up_at = Instant::now() + LEADER_PATIENCE);
            if let Some((call, _)) = attachment.call.take() {
                self.finish_call(call, Err(error));
            }
        }
        true
    }

    /// The replica that was asked leads, and has taken the attachment over.
    pub(super) fn finish_search(&mut self, id: QueueId) {
        if let Some(attachment) = self.attachments.get_mut(&id)
            && attachment.search.take().is_some()
        {
            let leader = attachment
                .port
                .as_ref()
                .ok()
                .map(|port| port.node().unwrap_or(self.id.node));
            attachment.queue.note_leader(leader);
            attachment.touch(&mut self.touched);
        }
    }
}
