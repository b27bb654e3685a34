//! A leader brings its group's members to the wanted nodes, one step at a time. New ones join as
//! learners, and vote once they have caught up. Unwanted ones leave only then.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::{ChangeMembers, EmptyNode};
use tokio::time::sleep;

use super::Group;
use super::types::ReplicaId;
use crate::NodeId;

/// A learner votes once it is this few entries behind.
const PROMOTION_LAG_MAX: u64 = 64;
const PROMOTION_POLL: Duration = Duration::from_millis(50);

type Replicas = BTreeSet<ReplicaId>;

struct Members {
    all: Replicas,
    voters: Replicas,
    wanted: Replicas,
    /// Those of the wanted that vote or have caught up.
    ready: Replicas,
    reachable: Replicas,
}

#[derive(Debug, PartialEq)]
enum Step {
    Add(Replicas),
    Remove(Replicas),
    SetVoters(Replicas),
    AwaitLearners,
}

impl Members {
    fn next_step(self) -> Option<Step> {
        let idle_learners = &(&self.all - &self.voters) - &self.wanted;

        if self.wanted == self.voters && self.wanted == self.all {
            None
        } else if !self.wanted.is_subset(&self.all) {
            Some(Step::Add(self.wanted))
        } else if !idle_learners.is_empty() {
            Some(Step::Remove(idle_learners))
        } else if self.ready == self.wanted {
            Some(Step::SetVoters(self.ready))
        } else if !(&self.wanted - &self.ready).is_disjoint(&self.reachable) {
            Some(Step::AwaitLearners)
        } else if !self.ready.is_subset(&self.voters) {
            // A learner that is down must not keep those that have caught up from voting.
            let is_replaced =
                |voter: &&ReplicaId| self.ready.iter().any(|id| id.node == voter.node);
            let kept = self.voters.iter().filter(|voter| !is_replaced(voter));
            Some(Step::SetVoters(kept.chain(&self.ready).copied().collect()))
        } else {
            None
        }
    }
}

impl Group {
    pub(super) fn reconfigure(&mut self) {
        if self.is_reconfiguring.get()
            || !self.is_serving
            || !self.wanted.contains(&self.replica.id.node)
        {
            return;
        }

        let step = match &self.membership().get_joint_config()[..] {
            [_, .., coming] => Some(Step::SetVoters(coming.clone())),
            _ => self.members().next_step(),
        };
        let change = match step {
            None => return,
            Some(Step::Add(replicas)) => Some(ChangeMembers::AddNodes(
                replicas.into_iter().map(|id| (id, EmptyNode {})).collect(),
            )),
            Some(Step::Remove(replicas)) => Some(ChangeMembers::RemoveNodes(replicas)),
            Some(Step::SetVoters(replicas)) => Some(ChangeMembers::ReplaceAllVoters(replicas)),
            Some(Step::AwaitLearners) => None,
        };

        let (is_reconfiguring, has_news) = (self.is_reconfiguring.clone(), self.has_news.clone());
        is_reconfiguring.set(true);
        self.with_raft(async move |raft| {
            let is_changed = match change {
                Some(change) => raft.change_membership(change, false).await.is_ok(),
                None => false,
            };
            if !is_changed {
                sleep(PROMOTION_POLL).await;
            }
            is_reconfiguring.set(false);
            has_news.set(true);
        });
    }

    fn members(&self) -> Members {
        let replicas = self.status().replicas;
        let select = |test: &dyn Fn(&super::ReplicaStatus) -> bool| -> Replicas {
            let chosen = replicas.iter().filter(|replica| test(replica));
            chosen.map(|replica| replica.id).collect()
        };

        let (all, voters) = (select(&|_| true), select(&|replica| replica.is_voter));
        let wanted = self.wanted.iter();
        let wanted = wanted.map(|node| self.replica_on(*node, &all, &voters));
        let wanted: Replicas = wanted.collect();
        let caught_up = select(&|replica| replica.lag.is_some_and(|lag| lag < PROMOTION_LAG_MAX));

        Members {
            ready: &(&voters | &caught_up) & &wanted,
            reachable: select(&|replica| replica.is_reachable),
            all,
            voters,
            wanted,
        }
    }

    /// The newest incarnation that is known on a node.
    fn replica_on(&self, node: NodeId, all: &Replicas, voters: &Replicas) -> ReplicaId {
        let own = (node == self.replica.id.node).then_some(self.replica.id);
        let stranger = self.shared.borrow().strangers.get(&node).copied();
        let mut known = all.iter().filter(|id| id.node == node).copied();
        let learner = known.clone().find(|id| !voters.contains(id));

        own.or(stranger)
            .or(learner)
            .or(known.next())
            .unwrap_or(ReplicaId::first(node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replicas(nodes: &[u64]) -> Replicas {
        let first = |node: &u64| ReplicaId::first(NodeId(*node));
        nodes.iter().map(first).collect()
    }

    /// One voter and two learners, of which the first has caught up.
    fn growing(reachable: &[u64]) -> Members {
        Members {
            all: replicas(&[1, 2, 3]),
            voters: replicas(&[1]),
            wanted: replicas(&[1, 2, 3]),
            ready: replicas(&[1, 2]),
            reachable: replicas(reachable),
        }
    }

    #[test]
    fn only_learners_in_reach_are_awaited() {
        assert_eq!(growing(&[1, 2, 3]).next_step(), Some(Step::AwaitLearners));

        let promoted = Step::SetVoters(replicas(&[1, 2]));
        assert_eq!(growing(&[1, 2]).next_step(), Some(promoted));
    }

    #[test]
    fn unwanted_voter_stays_until_every_learner_votes() {
        let members = |ready| Members {
            all: replicas(&[1, 2, 3, 4]),
            voters: replicas(&[1, 4]),
            ready: replicas(ready),
            ..growing(&[1, 2, 4])
        };

        let voters = |nodes| Some(Step::SetVoters(replicas(nodes)));
        assert_eq!(members(&[1]).next_step(), Some(Step::AwaitLearners));
        assert_eq!(members(&[1, 2]).next_step(), voters(&[1, 2, 4]));
        assert_eq!(members(&[1, 2, 3]).next_step(), voters(&[1, 2, 3]));
    }
}
