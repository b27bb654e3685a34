//! Asks every node in reach what its replicas know. A node that is down is left out at once.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use warren_cluster::{Member, NodeId};

use crate::broker::Broker;
use crate::broker::requests::PeerRequest;
use crate::queue::{QueueId, Report};

/// A replica that is busy for longer, such as one that reads its log back, is left out.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub is_draining: bool,
    pub leaders: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    standing: Standing,
    reports: Vec<(QueueId, Report)>,
    is_whole: bool,
}

pub(super) struct Survey {
    pub members: Vec<Member>,
    pub standings: BTreeMap<NodeId, Standing>,
    /// The nodes that are up, and have not reported on all their replicas.
    pub silent: Vec<String>,
    succeeded: BTreeMap<NodeId, String>,
    reports: BTreeMap<QueueId, Vec<Report>>,
}

impl Survey {
    /// The report of the replica that serves the queue. A deposed one may not know yet.
    pub fn leader(&self, queue: QueueId) -> Option<&Report> {
        let serving = self.reports(queue).filter(|report| report.counts.is_some());
        serving.max_by_key(|report| (report.status.generation, report.status.term))
    }

    /// The report of the replica with the latest log, as an election would choose. Replicas that
    /// have left their group after damage have no log, only messages.
    pub fn best(&self, queue: QueueId) -> Option<&Report> {
        self.reports(queue).max_by_key(|report| {
            let status = &report.status;
            (status.generation, status.last_entry, report.messages)
        })
    }

    fn reports(&self, queue: QueueId) -> impl Iterator<Item = &Report> {
        self.reports.get(&queue).into_iter().flatten()
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.member(node).is_some_and(|member| member.up)
    }

    pub fn name_of(&self, node: NodeId) -> String {
        match (self.member(node), self.succeeded.get(&node)) {
            (Some(member), _) => member.name.clone(),
            (None, Some(name)) => format!("{name} (succeeded)"),
            (None, None) => node.to_string(),
        }
    }

    fn member(&self, node: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == node)
    }
}

impl Broker {
    pub(in crate::broker) fn standing(&self) -> Standing {
        Standing {
            is_draining: self.is_draining.load(Ordering::SeqCst),
            leaders: self.upkeep.led_count(),
        }
    }

    pub(in crate::broker) async fn survey_here(&self) -> Answer {
        // All are asked before any is awaited.
        let replicas = self.homes.replicas().into_iter();
        let asked: Vec<_> = replicas.map(|(id, queue)| (id, queue.report())).collect();

        let deadline = Instant::now() + REPORT_PATIENCE;
        let (mut reports, mut is_whole) = (Vec::new(), true);
        for (id, report) in asked {
            match timeout_at(deadline, report).await {
                Ok(report) => reports.extend(report.map(|report| (id, report))),
                Err(_) => is_whole = false,
            }
        }

        Answer {
            standing: self.standing(),
            reports,
            is_whole,
        }
    }

    pub(super) async fn survey(&self) -> Survey {
        let ask = async |member: Member| {
            let answer = self.ask::<Answer>(member.id, PeerRequest::Survey, SURVEY_PATIENCE);
            (answer.await, member)
        };
        let answers = join_all(self.cluster.members().into_iter().map(ask)).await;

        let mut survey = Survey {
            members: Vec::new(),
            standings: BTreeMap::new(),
            silent: Vec::new(),
            succeeded: self.cluster.succeeded(),
            reports: BTreeMap::new(),
        };
        for (answer, mut member) in answers {
            member.up = answer.is_some() || self.cluster.is_up(member.id);
            if member.up && !answer.as_ref().is_some_and(|answer| answer.is_whole) {
                survey.silent.push(member.name.clone());
            }

            if let Some(answer) = answer {
                survey.standings.insert(member.id, answer.standing);
                for (id, report) in answer.reports {
                    survey.reports.entry(id).or_default().push(report);
                }
            }
            survey.members.push(member);
        }
        survey
    }
}

#[cfg(test)]
mod tests {
    use warren_cluster::group::{ReplicaId, Status};

    use super::*;

    fn best_of(replicas: &[(Option<(u64, u64)>, u64)]) -> Option<u64> {
        let report = |&(last_entry, messages)| Report {
            leader: None,
            counts: None,
            messages,
            status: Status {
                id: ReplicaId::default(),
                generation: 0,
                term: 0,
                last_entry,
                has_majority_in_reach: false,
                replicas: Vec::new(),
            },
        };
        let survey = Survey {
            members: Vec::new(),
            standings: BTreeMap::new(),
            silent: Vec::new(),
            succeeded: BTreeMap::new(),
            reports: [(QueueId(1), replicas.iter().map(report).collect())].into(),
        };
        survey.best(QueueId(1)).map(|best| best.messages)
    }

    #[test]
    fn later_log_wins_and_without_logs_the_fuller_replica() {
        assert_eq!(best_of(&[(Some((1, 9)), 5), (Some((1, 8)), 7)]), Some(5));
        assert_eq!(best_of(&[(None, 289), (None, 199)]), Some(289));
    }
}
