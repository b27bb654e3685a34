//! What becomes of deliveries: they are removed, rejected, or returned and perhaps counted.

use super::{QueueLog, Server};
use crate::message::Reason;
use crate::queue::request::{ChannelId, News, Settlement};
use crate::queue::state::{self, Command, Runs};
use crate::storage::Ranges;

impl Server {
    pub(super) fn settle(
        &mut self,
        log: &mut QueueLog,
        channel: ChannelId,
        settlement: Settlement,
    ) {
        for consumer in settlement.cancelled {
            self.dispatcher.consumers.cancel((channel, consumer));
        }

        if settlement.incarnation == self.dispatcher.incarnation() {
            let [removed, rejected, requeued] = [
                &settlement.removed[..],
                &settlement.rejected,
                &settlement.requeued,
            ]
            .map(|runs| {
                let mut released = Runs::new();
                for run in runs {
                    self.dispatcher.release(channel, run.clone(), &mut released);
                }
                released
            });

            self.remove(log, removed);
            self.kill(log, rejected, Reason::Rejected);
            self.take_back(log, requeued);
        }

        for grant in settlement.grants {
            self.dispatcher.consumers.grant(channel, grant);
        }
        if settlement.wants_receipt {
            self.send_once_durable(log, channel, News::Settled);
        }
    }

    /// Lets go of messages that are neither ready nor held any more.
    pub(super) fn remove(&mut self, log: &mut QueueLog, runs: Runs) {
        if runs.is_empty() {
            return;
        }

        for run in &runs {
            state::forget(&mut self.dispatcher.returns, run.clone());
            self.expiry.forget(run.clone());
            self.dead_letters.forget(run.clone());
        }
        log.propose(Command::Remove(runs));
    }

    /// Makes messages ready again that a client has had and not finished.
    pub(super) fn take_back(&mut self, log: &mut QueueLog, runs: Runs) {
        let settings = &self.profile.settings;
        if runs.is_empty() || !(settings.is_quorum || settings.delivery_limit.is_some()) {
            return self.make_ready(runs);
        }

        let limit = settings.delivery_limit.unwrap_or(u64::MAX);
        let returns = &mut self.dispatcher.returns;
        let mut counts = Vec::new();
        for run in runs {
            counts.extend(returns.gaps(&run).map(|gap| (gap, 1)));
            counts.extend(returns.overlapping(&run).map(|(known, count)| {
                let part = known.start.max(run.start)..known.end.min(run.end);
                (part, count.saturating_add(1))
            }));
        }

        counts.sort_by_key(|(run, _)| run.start);
        let spent = counts.extract_if(.., |(_, count)| u64::from(*count) > limit);
        let spent = spent.map(|(run, _)| run).collect();
        returns.extend(counts.iter().cloned());

        self.kill(log, spent, Reason::ReturnedTooOften);
        if !counts.is_empty() {
            self.make_ready(counts.iter().map(|(run, _)| run.clone()).collect());
            log.propose(Command::Count(counts));
        }
    }

    pub(super) fn make_ready(&mut self, runs: Runs) {
        for run in runs {
            self.expiry.note_return(run.clone());
            self.dispatcher.ready.insert(run);
        }
    }

    /// Removes messages that can't be read, and of which no other copy exists.
    pub fn give_up(&mut self, log: &mut QueueLog, lost: &Ranges) {
        for range in lost.iter() {
            self.dispatcher.ready.take(range.clone(), drop);
            for channel in self.attachments.keys() {
                self.dispatcher
                    .release(*channel, range.clone(), &mut Runs::new());
            }
        }
        self.remove(log, lost.iter().collect());
    }
}
