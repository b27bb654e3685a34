//! Ends a name clash. The losing queue hands over its bindings, sends its channels away, moves
//! its messages to the winner through its mover, and goes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::agent::Agent;
use super::catalog::{BindingRecord, Destination};
use super::topology::Operation;
use super::{Broker, Client, Conditions, QueueEntry, Reply};
use crate::queue::{Call, QueueId};

/// The pause before another try, as while the winner's node is down.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// How often the loser is asked whether its messages have all gone.
const PROGRESS_POLL: Duration = Duration::from_millis(20);

impl Broker {
    pub(super) fn merge_in_background(&self, loser: QueueId) {
        if !self.merging.lock().insert(loser) {
            return;
        }

        self.spawn(move |broker| async move {
            while let Some((loser, winner)) = broker.clash(loser) {
                if broker.merge(&loser, &winner).await.is_none() {
                    sleep(RETRY_DELAY).await;
                }
            }

            // If the winner went first, the loser now has the name to itself.
            broker.homes.get(loser).inspect(|queue| queue.seal(None));
        });
    }

    /// Ends the merge under the catalog's lock, so that a new clash starts another.
    fn clash(&self, id: QueueId) -> Option<(Arc<QueueEntry>, Arc<QueueEntry>)> {
        let catalog = self.catalog.read();
        let clash = catalog.queue(id).and_then(|loser| {
            let winner = catalog
                .queues_named(loser.record.vhost, &loser.record.name)
                .first()?;
            (winner.id != id).then(|| (loser.clone(), winner.clone()))
        });

        if clash.is_none() {
            self.merging.lock().remove(&id);
        }
        clash
    }

    async fn merge(&self, loser: &Arc<QueueEntry>, winner: &Arc<QueueEntry>) -> Option<()> {
        let vhost = self.catalog.read().vhost_name(loser.record.vhost)?;
        tracing::warn!(queue = ?loser.record.name, ?vhost, "merging two queues of one name");
        self.hand_over_bindings(loser, winner).await?;

        let mut agent = Agent::new(&Client::of_broker(self, loser.record.vhost)?);
        self.homes.get(loser.id)?.seal(Some(agent.session.id()));
        loop {
            let Ok(Reply::Counts(counts)) = agent.call(loser, Call::Evacuate).await else {
                return None;
            };
            if counts.dead == 0 {
                break;
            }

            sleep(PROGRESS_POLL).await;
            let catalog = self.catalog.read();
            let named = catalog.queues_named(loser.record.vhost, &loser.record.name);
            named.first().filter(|first| first.id == winner.id)?;
        }

        if loser.is_mirrored() {
            // It can't be sealed, so it goes only if nothing has come since.
            let conditions = Conditions {
                if_empty: true,
                if_unused: false,
            };
            agent.call(loser, Call::Delete(conditions)).await.ok()?;
        }
        // The winner may have gone just now, and the messages come back.
        self.catalog.read().queue(winner.id)?;
        self.delete_here(loser.id, Conditions::default())
            .await
            .ok()
            .map(drop)
    }

    async fn hand_over_bindings(&self, loser: &QueueEntry, winner: &QueueEntry) -> Option<()> {
        let bindings: Vec<BindingRecord> = {
            let catalog = self.catalog.read();
            let bindings = catalog.bindings_to(Destination::Queue(loser.id));
            bindings
                .map(|(_, binding)| BindingRecord::clone(binding))
                .collect()
        };

        for binding in &bindings {
            let binding = BindingRecord {
                destination: Destination::Queue(winner.id),
                ..binding.clone()
            };
            self.at_home(winner, Operation::Bind(binding)).await.ok()?;
        }
        self.at_home(loser, Operation::Unbind(bindings))
            .await
            .ok()
            .map(drop)
    }
}
