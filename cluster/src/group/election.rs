//! Who leads. An idle group sends nothing, so no timer notices a lost leader. Instead a replica
//! campaigns for as long as the link on which it last heard a leader is not open.

use std::sync::Arc;
use std::time::Duration;

use openraft::alias::LeaderIdOf;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, ServerState};
use tokio::time::Instant;

use super::message::Body;
use super::replica::Change;
use super::shared::Work;
use super::types::{Entry, LogId, ReplicaId, Types, entry_size};
use super::{Group, HAND_OVER_TIME};
use crate::NodeId;

/// Replicas campaign one after another, this far apart, so that the first usually wins alone.
const CAMPAIGN_STEP: Duration = Duration::from_millis(25);
const CAMPAIGN_PAUSE_MAX: Duration = Duration::from_secs(1);

/// A node's elections share its cores and its disk, so each makes all the others this much slower.
/// Unless the steps grow with them, rivals cut in on candidates that are only waiting their turn.
const STEP_PER_ELECTION: Duration = Duration::from_micros(500);

/// How long a replica that has never heard of its group leaves the start to the first founder.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(2);

/// Counts a node's elections: a replica holds a clone while it takes part in one.
#[derive(Clone, Default)]
pub struct Elections(Arc<()>);

impl Group {
    fn campaign_step(&self) -> Duration {
        let under_way = Arc::strong_count(&self.shared.borrow().transport.elections().0) - 1;
        CAMPAIGN_STEP.max(STEP_PER_ELECTION * under_way as u32)
    }

    /// The node of the replica that is known to lead, this one included.
    pub fn leader(&self) -> Option<NodeId> {
        if self.leads() {
            return Some(self.replica.id.node);
        }

        let shared = self.shared.borrow();
        let (vote, link) = shared.leader.as_ref()?;
        (link.is_open() && Some(*vote) >= shared.vote).then(|| link.peer())
    }

    pub(super) fn leads(&self) -> bool {
        let Some(raft) = &self.raft else {
            return false;
        };
        let metrics = raft.server_metrics();
        let metrics = metrics.borrow_watched();
        metrics.state == ServerState::Leader && Some(metrics.vote) == self.shared.borrow().vote
    }

    /// Whether a majority of the voters could answer, in each configuration that is in force.
    pub(super) fn has_majority_in_reach(&self) -> bool {
        let (membership, shared) = (self.membership(), self.shared.borrow());
        let configurations = membership.get_joint_config();

        !configurations.is_empty()
            && configurations.iter().all(|voters| {
                voters.iter().filter(|id| shared.is_reachable(**id)).count() > voters.len() / 2
            })
    }

    /// Tells the followers who leads, on links that may be new.
    pub(super) fn announce(&mut self) {
        let others: Vec<_> = self.membership().nodes().map(|(id, _)| *id).collect();
        self.with_raft(async move |raft| {
            let _ = raft.trigger().reset_backoff(others).await;
            let _ = raft.trigger().heartbeat().await;
        });
    }

    /// Neither an idle leader nor a first founder would find out soon that a replica has started.
    pub(super) fn ask_for_leader(&self) {
        let will_campaign = self.rank().is_some() && self.shared.borrow().vote.is_some();
        if self.raft.is_none() || self.leader().is_some() || will_campaign {
            return;
        }

        let shared = self.shared.borrow();
        for link in self
            .wanted
            .iter()
            .filter_map(|node| shared.transport.link(*node))
        {
            shared.send(&link, 0, Body::Leaderless);
        }
    }

    pub(super) fn help_leaderless(&mut self) {
        if self.leads() {
            self.announce();
        } else if self.place_among_founders() == Some(0) && self.shared.borrow().vote.is_none() {
            self.campaign_at = self.campaign_at.and(Some(Instant::now()));
        }
    }

    /// It has passed its pre-vote, and needs only the time to store the votes.
    pub(super) fn let_candidate_finish(&mut self) {
        let earliest = Instant::now() + self.campaign_step().max(CAMPAIGN_STEP * 4);
        self.campaign_at = self.campaign_at.map(|at| at.max(earliest));
    }

    /// Leases here never run out by themselves. A transfer to nobody ends one.
    pub(super) fn drop_lease(&mut self) {
        let Some(vote) = self.shared.borrow().vote.filter(|vote| vote.is_committed()) else {
            return;
        };

        if *vote.leader_id().node_id() != self.replica.id {
            let request = TransferLeaderRequest::new(vote, ReplicaId::default(), None);
            self.with_raft(async move |raft| drop(raft.handle_transfer_leader(request).await));
        }
    }

    /// Sets or clears the time of the next campaign.
    pub(super) fn plan_campaign(&mut self) {
        if self.leader().is_some() || self.raft.is_none() {
            (self.campaign_at, self.campaigns, self.defers_campaign) = (None, 0, false);
            self.election = None;
            return;
        }

        let Some(rank) = self.rank().filter(|_| self.has_majority_in_reach()) else {
            (self.campaign_at, self.campaigns, self.election) = (None, 0, None);
            return;
        };

        self.election = Some(self.shared.borrow().transport.elections().clone());
        let is_new = self.campaigns == 0 && self.shared.borrow().vote.is_none();
        let delay = if let Some(place) = self.place_among_founders().filter(|_| is_new) {
            FOUNDING_PATIENCE * place as u32
        } else {
            let (step, tries) = (self.campaign_step(), self.campaigns);
            let pause = CAMPAIGN_STEP * (1 << tries.min(8)) * (rank + 1);
            let is_reluctant = self.defers_campaign || self.shared.borrow().transport.is_draining();
            pause.min(CAMPAIGN_PAUSE_MAX).max(step) * tries.min(1)
                + step * rank
                + HAND_OVER_TIME / 2 * is_reluctant.into()
        };
        self.campaign_at
            .get_or_insert_with(|| Instant::now() + delay);
    }

    /// This replica's place among the voters in reach. It differs between groups, so that a dead
    /// node's leaderships spread.
    fn rank(&self) -> Option<u32> {
        let (membership, shared) = (self.membership(), self.shared.borrow());
        let voters: Vec<_> = membership
            .voter_ids()
            .filter(|id| shared.is_reachable(*id))
            .collect();
        let place = voters.iter().position(|id| *id == shared.id)?;
        Some(((place as u64 + self.spread % voters.len() as u64) % voters.len() as u64) as u32)
    }

    fn place_among_founders(&self) -> Option<usize> {
        let mut founders = self.founders.iter();
        founders.position(|node| ReplicaId::first(*node) == self.replica.id)
    }

    /// Every founder starts with the same first entry, so any majority of them can elect.
    pub(super) fn found_if_blank(&mut self) {
        let mut shared = self.shared.borrow_mut();
        if shared.last().is_some() || self.place_among_founders().is_none() {
            return;
        }

        let voters = self.founders.iter().copied().map(ReplicaId::first);
        let members = openraft::Membership::new_with_defaults(vec![voters.collect()], []);
        let nobody = LeaderIdOf::<Types>::new(0, ReplicaId::default());
        let first = Entry {
            log_id: LogId::new(nobody.to_committed(), 0),
            payload: EntryPayload::Membership(members),
        };

        shared.entries_size += entry_size(&first);
        shared.entries.push_back(first.clone());
        shared.push(Work::Store(Change::Append(vec![first]), None));
    }

    pub(super) fn campaign(&mut self) {
        self.campaigns += 1;
        self.is_stale = true;

        self.drop_lease();
        self.with_raft(async |raft| drop(raft.trigger().elect(true).await));
    }

    /// Passes the lead to another voter. False if that one is not in reach or up to date.
    pub fn hand_over(&mut self, to: Option<NodeId>) -> bool {
        let fit = self.status().replicas.into_iter().filter(|replica| {
            replica.is_voter
                && replica.is_reachable
                && replica.id != self.replica.id
                && to.is_none_or(|to| to == replica.id.node)
                && replica.lag.is_some_and(|lag| lag < HAND_OVER_LAG_MAX)
        });
        let spread = self.spread;
        let Some(heir) = fit.min_by_key(|replica| (replica.lag, replica.id.node.0 ^ spread)) else {
            return false;
        };

        if self.hand_over_ends.is_none() {
            self.hand_over_ends = Some(Instant::now() + HAND_OVER_TIME);
            self.is_stale = true;
            self.with_raft(async move |raft| drop(raft.trigger().transfer_leader(heir.id).await));
        }
        true
    }

    /// Tells the others to elect a leader without waiting for this node's links to close.
    pub(super) fn resign(&self) {
        let (membership, shared) = (self.membership(), self.shared.borrow());

        for link in membership
            .nodes()
            .filter_map(|(id, _)| shared.transport.link(id.node))
        {
            shared.send(&link, 0, Body::Resigned);
        }
    }
}

/// An heir that lags by more entries would keep the group waiting.
const HAND_OVER_LAG_MAX: u64 = 256;
