//! Changes to a queue's record and bindings. Its home makes them, whichever node is asked.
//! Any node makes them for a mirrored queue.
//! While the home is down, any node may unbind or delete, and the home learns of it on return.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use warren_cluster::Write;

use super::removal::Removal;
use crate::broker::catalog::{BindingRecord, Catalog, Destination, VhostId};
use crate::broker::forwarding::{Port, Reach};
use crate::broker::requests::PeerRequest;
use crate::broker::{Broker, Conditions, QueueEntry};
use crate::queue::{QueueId, REATTACH_TIME, Refusal};
use crate::storage;

/// How often a change looks for the link that it waits for.
const LINK_POLL: Duration = Duration::from_millis(20);

/// Each can be repeated without harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    Bind(BindingRecord),
    Unbind(Vec<BindingRecord>),
    Delete(QueueId, Conditions),
    /// Removes the record of a queue that has deleted itself.
    FinishDeletion(QueueId),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum HomeError {
    #[error("the queue is gone")]
    Missing,
    #[error("the queue is in use, or not empty")]
    Refused(Refusal),
    #[error("the queue's node is down")]
    Down,
    #[error("{0}")]
    NotStored(String),
    #[error("the queue has become a mirrored one")]
    Converted,
}

/// The number of messages that a deletion took.
type Outcome = Result<u64, HomeError>;

impl Broker {
    pub(in crate::broker) async fn at_home(
        &self,
        queue: &QueueEntry,
        operation: Operation,
    ) -> Outcome {
        let deadline = Instant::now() + REATTACH_TIME;

        while !queue.is_mirrored() && queue.record.home != self.cluster.node_id() {
            match self.reach(queue) {
                Reach::Open(Port::Remote(link)) => {
                    if let Ok(reply) = link
                        .request(PeerRequest::Home(operation.clone()).encode())
                        .await
                    {
                        return storage::decode(&reply).unwrap_or(Err(HomeError::Down));
                    }
                }
                Reach::Down if !queue.record.is_stored() => return Err(HomeError::Missing),
                Reach::Down if operation.needs_no_home() => break,
                Reach::Down => return Err(HomeError::Down),
                Reach::Open(Port::Local(_)) | Reach::Interrupted => {}
            }

            if Instant::now() >= deadline {
                return Err(HomeError::Down);
            }
            sleep(LINK_POLL).await;
        }
        self.carry_out(operation).await
    }

    pub(in crate::broker) async fn carry_out(&self, operation: Operation) -> Outcome {
        match operation {
            Operation::Bind(binding) => self.bind_here(binding).await?,
            Operation::Unbind(bindings) => {
                self.remove(|removal| {
                    bindings
                        .iter()
                        .for_each(|one| removal.binding(&one.key(), one))
                })
                .await?;
            }
            Operation::Delete(id, conditions) => {
                // Only its leader can check a mirrored queue's conditions.
                let _no_conversions = self.upkeep.conversion.read().await;
                if self
                    .catalog
                    .read()
                    .queue(id)
                    .is_some_and(|queue| queue.is_mirrored())
                {
                    return Err(HomeError::Converted);
                }
                return self.delete_here(id, conditions).await;
            }
            Operation::FinishDeletion(id) => match self.homes.get(id) {
                Some(queue) if !queue.is_deleted().await => return Err(HomeError::Down),
                _ => self.remove(|removal| removal.queue(id)).await?,
            },
        }
        Ok(0)
    }

    async fn bind_here(&self, binding: BindingRecord) -> Result<(), HomeError> {
        let key = binding.key();
        let is_stored = {
            let catalog = self.catalog.read();
            if catalog.has_binding(binding.source, &key) {
                None
            } else if let Destination::Queue(id) = binding.destination {
                Some(
                    catalog
                        .queue(id)
                        .ok_or(HomeError::Missing)?
                        .record
                        .is_stored(),
                )
            } else {
                Some(true)
            }
        };

        let value = Bytes::new();
        let writes = match is_stored {
            None => return self.write(Vec::new()).await,
            Some(true) => vec![Write::Put {
                key: key.clone(),
                value,
            }],
            Some(false) => vec![Write::PutTransient {
                key: key.clone(),
                value,
            }],
        };
        self.write(writes).await?;

        // If the destination went meanwhile, its deletion could not know of this binding.
        if !self.catalog.read().contains(binding.destination) {
            let is_stored = is_stored == Some(true);
            let write = if is_stored {
                Write::Remove { key }
            } else {
                Write::RemoveTransient { key }
            };
            self.write(vec![write]).await?;
        }
        Ok(())
    }

    pub(in crate::broker) async fn delete_here(
        &self,
        id: QueueId,
        conditions: Conditions,
    ) -> Outcome {
        let is_mirrored = self
            .catalog
            .read()
            .queue(id)
            .is_some_and(|queue| queue.is_mirrored());
        let count = match self.homes.get(id).filter(|_| !is_mirrored) {
            Some(queue) => queue.delete(conditions).await.map_err(HomeError::Refused)?,
            None => 0,
        };

        self.remove(|removal| removal.queue(id)).await?;
        Ok(count)
    }

    pub(in crate::broker) fn remove_in_background(&self, id: QueueId) {
        self.spawn(move |broker| async move {
            let _ = broker.remove(|removal| removal.queue(id)).await;
        });
    }

    /// Removes all that is in these vhosts, but for the transient queues of other nodes.
    pub(in crate::broker) fn removal_of_contents(
        &self,
        catalog: &Catalog,
        vhosts: &BTreeSet<VhostId>,
    ) -> Vec<Write> {
        let mut removal = Removal::new(catalog, self.cluster.node_id());
        vhosts.iter().for_each(|&vhost| removal.contents_of(vhost));
        removal.finish()
    }

    /// Removes what deletions elsewhere have left behind.
    pub(in crate::broker) fn sweep_in_background(
        &self,
        catalog: &Catalog,
        buried: &[Destination],
        vhosts: &BTreeSet<VhostId>,
    ) {
        let mut removal = Removal::new(catalog, self.cluster.node_id());
        buried.iter().for_each(|&end| removal.dependents_of(end));
        vhosts.iter().for_each(|&vhost| removal.contents_of(vhost));

        let writes = removal.finish();
        if !writes.is_empty() {
            self.spawn(|broker| async move {
                if broker.cluster.ready().await.is_ok() {
                    let _ = broker.write(writes).await;
                }
            });
        }
    }

    /// Removes queues without asking their homes, which must be gone.
    pub(in crate::broker) async fn remove_queues(&self, ids: &[QueueId]) -> Result<(), HomeError> {
        self.remove(|removal| ids.iter().for_each(|&id| removal.queue(id)))
            .await
    }

    async fn remove(&self, choose: impl FnOnce(&mut Removal<'_>)) -> Result<(), HomeError> {
        let writes = {
            let catalog = self.catalog.read();
            let mut removal = Removal::new(&catalog, self.cluster.node_id());
            choose(&mut removal);
            removal.finish()
        };
        self.write(writes).await
    }

    /// Even with nothing to write, it waits for the earlier write that made this one needless.
    async fn write(&self, writes: Vec<Write>) -> Result<(), HomeError> {
        let written = self.cluster.write(writes).await;
        written.map_err(|error| HomeError::NotStored(error.to_string()))
    }
}

impl Operation {
    fn needs_no_home(&self) -> bool {
        match self {
            Self::Unbind(_) => true,
            Self::Delete(_, conditions) => !conditions.if_empty && !conditions.if_unused,
            Self::Bind(_) | Self::FinishDeletion(_) => false,
        }
    }
}
