//! Restarts each mirrored queue that has lost its majority from its best surviving replica, in a
//! new generation. What only the lost replicas held is given up, so only an operator starts this.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warren_cluster::NodeId;

use super::replicas::placement_write;
use super::survey::Survey;
use super::{OperationError, QueueLabel};
use crate::broker::Broker;
use crate::log::Placement;
use crate::queue::QueueId;

#[derive(Debug, Serialize, Deserialize)]
pub struct Recovery {
    /// The members that are down.
    pub down: Vec<String>,
    pub queues: Vec<QueueRecovery>,
    pub done: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueRecovery {
    #[serde(flatten)]
    pub queue: QueueLabel,
    /// `None` if no replica is in reach, so that the queue can't be recovered.
    pub survivor: Option<Survivor>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Survivor {
    pub node: String,
    /// Those that it knows to be committed. It keeps any later ones that it holds, too.
    pub messages: u64,
}

impl Broker {
    /// Only tells what would happen, unless `confirmed` lists the ids of the queues to recover.
    pub async fn recover(
        &self,
        confirmed: Option<&BTreeSet<String>>,
    ) -> Result<Recovery, OperationError> {
        self.wait_to_meet_peers().await;
        let survey = self.survey().await;
        if let Some(name) = survey.silent.first() {
            return Err(OperationError::NoAnswer(name.clone()));
        }

        let (mut queues, mut writes) = (Vec::new(), Vec::new());
        for (label, queue) in self.mirrored_queues() {
            let Some(old) = queue.record.mirrored.as_ref().map(|it| &it.placement) else {
                continue;
            };
            if has_majority(queue.id, old, &survey)
                || confirmed.is_some_and(|confirmed| !confirmed.contains(&label.id))
            {
                continue;
            }

            let survivor = survey.best(queue.id).map(|best| {
                let node = best.status.id.node;
                let generation = old.generation.max(best.status.generation);
                writes.push(placement_write(queue.id, &secession(generation, node)));

                Survivor {
                    node: survey.name_of(node),
                    messages: best.messages,
                }
            });
            queues.push(QueueRecovery {
                queue: label,
                survivor,
            });
        }

        if queues.is_empty() {
            return Err(OperationError::NothingToRecover);
        }
        if confirmed.is_some() {
            tracing::warn!(queues = writes.len(), "an operator has forced a recovery");
            let written = self.cluster.write(writes).await;
            written.map_err(|error| OperationError::NotStored(error.to_string()))?;
        }

        let down = survey.members.into_iter().filter(|member| !member.up);
        Ok(Recovery {
            down: down.map(|member| member.name).collect(),
            queues,
            done: confirmed.is_some(),
        })
    }
}

/// Whether the queue has a leader, or can elect one unaided.
fn has_majority(queue: QueueId, placement: &Placement, survey: &Survey) -> bool {
    let Some(best) = survey.best(queue).map(|report| &report.status) else {
        return false;
    };

    // A group that has yet to start knows of no voters.
    let founders = &placement.founders;
    let is_being_founded = best.last_entry.is_none()
        && best.id.incarnation == 0
        && founders.iter().filter(|node| survey.is_up(**node)).count() > founders.len() / 2;

    survey.leader(queue).is_some() || best.has_majority_in_reach || is_being_founded
}

/// A generation's upper half counts recoveries, and its lower half comes from the survivor's id. So
/// if both sides of a partition recover a queue, one generation beats the other when they meet.
fn secession(old_generation: u64, survivor: NodeId) -> Placement {
    Placement {
        generation: ((old_generation >> 32) + 1) << 32 | (survivor.0 & u64::from(u32::MAX)),
        founders: vec![survivor],
        replicas: vec![survivor],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rival_recoveries_differ_and_a_later_one_beats_both() {
        let [low, high] = [1, u64::MAX].map(|node| secession(0, NodeId(node)).generation);

        assert!(0 < low && low < high);
        assert!(secession(low, NodeId(0)).generation > high);
    }
}
