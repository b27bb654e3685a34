//! Ends a name clash. The losing queue hands over its bindings, sends its channels away, moves
//! its messages to the winner, and goes. A message leaves it only once the winner has confirmed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::agent::Agent;
use super::catalog::{BindingRecord, Destination};
use super::session::{Content, Event, Reply, Subscription, Verdict};
use super::topology::Operation;
use super::{Broker, Client, Conditions, QueueEntry, Socket};
use crate::message::Properties;
use crate::queue::{Call, QueueId};

/// The pause before another try, as while the winner's node is down.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// How many messages are on their way at a time, and so can be repeated by a crash.
const WINDOW: u64 = 256;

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

        let mut agent = Agent::new(&Client::new(self, loser.record.vhost, vhost));
        self.homes.get(loser.id)?.seal(Some(agent.session.id()));
        let Ok(Reply::Counts(counts)) = agent.call(loser, Call::Count).await else {
            return None;
        };
        move_messages(&mut agent, loser, winner, counts.ready).await?;

        agent.session.flush(Socket::KeepsUp);
        if loser.is_mirrored() {
            // It can't be sealed, so it goes only if nothing has come since.
            let conditions = Conditions {
                if_empty: true,
                if_unused: false,
            };
            agent.call(loser, Call::Delete(conditions)).await.ok()?;
        }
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

async fn move_messages(
    agent: &mut Agent,
    from: &Arc<QueueEntry>,
    to: &Arc<QueueEntry>,
    count: u64,
) -> Option<()> {
    let subscription = Subscription {
        prefetch: WINDOW,
        is_auto_settled: false,
        is_exclusive: false,
    };
    agent.session.enable_confirms();
    agent.session.subscribe(from, subscription);

    // Each delivery is published once, so a confirm's number is also its delivery's tag.
    let mut moved = 0;
    while moved < count {
        match agent.next_event().await {
            Event::Delivered(_, mut deliveries) => {
                while deliveries.batch.count() > 0 {
                    let one = deliveries.batch.split_to(1, usize::MAX);
                    let properties = Properties::parse(one.messages().next()?.properties);
                    let is_persistent = properties.is_ok_and(|found| found.is_persistent());

                    agent.session.route_to(to);
                    agent.session.publish(Content::Packed(one), is_persistent);
                }
            }
            Event::Confirmed(confirm) if confirm.is_stored => {
                let tag = super::DeliveryTag(confirm.number);
                moved += agent
                    .session
                    .settle(tag, confirm.is_multiple, Verdict::Remove)
                    .ok()?;
            }
            Event::Replied(Ok(_)) => {}
            Event::Confirmed(_) | Event::Cancelled(_) | Event::Replied(Err(_)) => return None,
        }
    }
    Some(())
}
