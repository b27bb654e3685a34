//! The requests that get one answer each, and the point at which each may be carried out.

use super::{QueueLog, Server, Waiting};
use crate::queue::request::{Answer, Call, ChannelId, Epoch, News};
use crate::queue::state::Command;

impl Server {
    pub(super) fn admit_call(
        &mut self,
        log: &mut QueueLog,
        channel: ChannelId,
        epoch: Epoch,
        call: Call,
    ) {
        let ticket = match call {
            Call::Count | Call::Purge | Call::Delete(_) if !self.expected.is_empty() => {
                return self.postponed.push_back((channel, epoch, call));
            }
            // The catalog makes a deletion final, so no later commit would expose a stale check.
            Call::Delete(_) => log.proof_of_lead(),
            _ => log.unapplied(),
        };

        match ticket {
            Some(ticket) => self.wait(ticket, Waiting::Call(channel, epoch, call)),
            None => self.call(log, channel, epoch, call),
        }
    }

    /// A call sees the deliveries that the requests before it have led to.
    pub(super) fn call(
        &mut self,
        log: &mut QueueLog,
        channel: ChannelId,
        epoch: Epoch,
        call: Call,
    ) {
        self.dispatch(log);

        match self.mark.pending().filter(|_| self.dispatcher.has_work()) {
            Some(ticket) => self.wait(ticket, Waiting::LateCall(channel, epoch, call)),
            None => self.answer(log, channel, call),
        }
    }

    /// Has the next leader, should there be one, wait for this channel.
    fn note_holder(&mut self, log: &mut QueueLog, channel: ChannelId) {
        if let Some(attachment) = self
            .attachments
            .get_mut(&channel)
            .filter(|_| log.is_mirrored())
            && !std::mem::replace(&mut attachment.is_holder, true)
        {
            attachment.is_remembered = true;
            log.propose(Command::Expect(channel));
        }
    }

    pub(super) fn answer(&mut self, log: &mut QueueLog, channel: ChannelId, call: Call) {
        if let Some(answer) = self.carry_out(log, channel, call) {
            self.send(channel, News::Answer(answer));
        }
    }

    /// `None` if the answer comes later.
    pub(super) fn carry_out(
        &mut self,
        log: &mut QueueLog,
        channel: ChannelId,
        call: Call,
    ) -> Option<Answer> {
        match call {
            Call::Subscribe {
                consumer,
                is_exclusive,
                is_metered,
                credit,
            } => {
                let key = (channel, consumer);
                if !self.dispatcher.subscribe(key, is_exclusive, is_metered) {
                    return Some(Answer::InExclusiveUse);
                }
                self.dispatcher.grant(key, credit);
                self.has_had_consumers = true;
                self.note_holder(log, channel);
            }
            Call::Cancel(consumer) => {
                self.dispatcher.cancel((channel, consumer));
                self.rest_mark(log);
            }
            Call::Meter(consumers) => {
                consumers
                    .into_iter()
                    .for_each(|id| self.dispatcher.meter((channel, id)));
            }
            Call::Fetch => {
                self.dispatcher.fetch(channel);
                self.note_holder(log, channel);
                return None;
            }
            Call::Purge => {
                let purged = self.dispatcher.take_ready();
                log.propose(Command::Remove(purged.iter().collect()));

                let answer = News::Answer(Answer::Purged(purged.count()));
                self.send_once_durable(log, channel, answer);
                return None;
            }
            Call::Delete(conditions) => {
                let refusal = self.check(conditions).err();
                self.is_condemned |= refusal.is_none();
                return Some(refusal.map_or(Answer::Purged(self.counts().ready), Answer::Refused));
            }
            Call::Count => return Some(Answer::Counts(self.counts())),
        }
        Some(Answer::Done)
    }
}
