//! Chooses a queue's single active consumer. It stays active through a broken link or a new leader.

use super::{QueueLog, Server};
use crate::queue::dispatch::Audience;
use crate::queue::state::Command;

impl Server {
    pub(super) fn choose_active(&mut self, log: &mut QueueLog) {
        if !self.profile.settings.has_single_active_consumer {
            return self.dispatcher.consumers.set_audience(Audience::All);
        }

        let consumers = &self.dispatcher.consumers;
        let audience = match self.active.map(|key| (key, consumers.priority_of(key))) {
            Some((key, Some(priority))) if Some(priority) == consumers.top_priority() => {
                Audience::Only(key)
            }
            // It gives way to a higher priority once it has finished what it holds.
            Some((key, Some(_))) if self.dispatcher.holds_any(key.0) => Audience::Nobody,
            Some(((channel, _), None))
                if self.expected.contains(&channel) || self.interrupted.contains_key(&channel) =>
            {
                Audience::Nobody
            }
            _ => {
                let chosen = consumers.foremost();
                if std::mem::replace(&mut self.active, chosen) != chosen && log.is_mirrored() {
                    log.propose(Command::Activate(chosen));
                }
                chosen.map_or(Audience::Nobody, Audience::Only)
            }
        };
        self.dispatcher.consumers.set_audience(audience);
    }
}
