//! Takes a node from its start to ready: found or join, meet a majority, take a seat.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::peers::Stage;
use super::replication::Committed;
use super::targets::Answer;
use super::{Node, State};
use crate::id::ClusterId;
use crate::ledger::Record;
use crate::map::{Edit, Space, Time};
use crate::{EntryState, NodeId, Refused};

/// With a majority met, the time left for other running nodes to link up. Until they have, their
/// writes don't wait for this node.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(2);

/// A node that has just died is still thought up. A name in use for this long really is.
const NAME_PATIENCE: Duration = Duration::from_secs(4);

/// How often a waiting node looks at the time.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);

/// Nodes that start together are ready before this, and need not report their wait.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Held while a node picks its member number.
const ROSTER_LOCK: &[u8] = b"warren-cluster/roster";

#[derive(Default)]
pub(super) struct Progress {
    /// The cluster id is drawn but not yet on disk, so no peer may learn it.
    pub is_founding: bool,
    /// The nodes that this one's peers are linked to, with their addresses.
    pub expected: BTreeMap<NodeId, String>,
    majority_since: Option<Instant>,
    /// The first and the latest of a series of refusals of this node's name.
    name_refused: Option<(Instant, Instant)>,
}

enum Step {
    Found(Committed),
    Await(Vec<String>),
    Enrol,
}

impl Node {
    pub(super) async fn become_ready(self: Arc<Self>) {
        let outcome = self.wait_and_enrol().await;
        self.state.lock().progress.expected.clear();

        match outcome {
            Ok(()) => drop(self.outcome.set(Ok(()))),
            Err(refused) => self.give_up(refused),
        }
    }

    /// Stops a node that is not yet ready. One that is serving goes on, and its log tells why it
    /// has no links.
    pub(super) fn give_up(&self, refused: Refused) {
        if self.outcome.set(Err(refused)).is_ok() {
            let _ = self.stopped.set(());
            self.state.lock().links().for_each(|link| link.reset());
        }
    }

    pub(super) fn handle_name_in_use(&self) {
        let now = Instant::now();
        let first = {
            let refused = &mut self.state.lock().progress.name_refused;
            let series = refused.filter(|(_, latest)| now < *latest + NAME_PATIENCE);
            let first = series.map_or(now, |(first, _)| first);
            *refused = Some((first, now));
            first
        };

        if now >= first + NAME_PATIENCE {
            self.give_up(Refused::NameInUse(self.config.name.clone()));
        }
    }

    async fn wait_and_enrol(self: &Arc<Self>) -> Result<(), Refused> {
        let store_failed = |error: io::Error| Refused::Store(error.to_string());
        let started = Instant::now();

        loop {
            let step = self.next_step(&mut self.state.lock())?;

            match step {
                Step::Found(committed) => {
                    committed.wait().await.map_err(store_failed)?;
                    tracing::info!("founded a cluster");

                    let mut state = self.state.lock();
                    state.progress.is_founding = false;
                    self.dial_again(&mut state);
                }
                Step::Await(awaited) => {
                    if started.elapsed() >= QUIET_TIME && self.may_complain("waiting") {
                        self.log_wait(&awaited.join(", "));
                    }

                    self.view.write().awaited = awaited;
                    let _ = timeout(REVIEW_PERIOD, self.wake_boot.notified()).await;
                }
                Step::Enrol => break,
            }
        }

        self.enrol().await.map_err(store_failed)?;
        self.sync_catch_up().await.map_err(store_failed)
    }

    /// What peers send is stored without waiting. But a node that serves must have its cluster and
    /// roster on disk, or after a crash it would take itself for empty.
    async fn sync_catch_up(&self) -> io::Result<()> {
        if self.state.lock().links_made == 0 {
            return Ok(());
        }

        let committed = self.commit(&mut self.state.lock(), Record::default());
        committed.wait().await
    }

    fn log_wait(&self, awaited: &str) {
        if self.state.lock().roster.members().next().is_none() {
            tracing::warn!(
                "waiting for {awaited} to found or join a cluster; \
                 --force-boot has no effect on a node that has never joined"
            );
        } else {
            tracing::warn!(
                "waiting for {awaited}; \
                 to serve without a majority of the cluster, start with --force-boot"
            );
        }
    }

    fn next_step(&self, state: &mut State) -> Result<Step, Refused> {
        if state.ledger.cluster.is_none() {
            return Ok(self.founding_step(state));
        }

        if state.roster.forgotten.contains(&self.id) {
            return Err(Refused::Forgotten);
        }
        if let Some(address) = self.foreign_seed(state) {
            return Err(Refused::OtherCluster(address.clone()));
        }

        if let Some(absent) = self.absent_majority(state) {
            state.progress.majority_since = None;
            return Ok(Step::Await(absent));
        }
        if state.is_name_up(&self.config.name, self.id) {
            let namesake = format!("the other node named {} to stop", self.config.name);
            return Ok(Step::Await(vec![namesake]));
        }

        let since = *state.progress.majority_since.get_or_insert(Instant::now());
        let stragglers = self.stragglers(state);
        if stragglers.is_empty() || since.elapsed() >= STRAGGLER_TIMEOUT {
            return Ok(Step::Enrol);
        }
        Ok(Step::Await(stragglers))
    }

    fn founding_step(&self, state: &mut State) -> Step {
        let (mut seeds, mut silent) = (BTreeSet::new(), Vec::new());
        for address in &self.config.join {
            match state.targets.answer(address) {
                Some(Answer::Nodes(nodes)) => seeds.extend(nodes),
                _ => silent.push(address.clone()),
            }
        }

        if state.founding.set_seeds(silent.is_empty().then_some(seeds)) {
            self.dial_again(state);
        }

        match state.founding.first_roster() {
            Some(roster) => Step::Found(self.found(state, roster)),
            None if silent.is_empty() => Step::Await(self.config.join.clone()),
            None => Step::Await(silent),
        }
    }

    fn found(&self, state: &mut State, mut edits: Vec<Edit>) -> Committed {
        let defaults = self.config.founding_entries.iter().cloned();
        edits.extend(defaults.map(|(k, v)| (Space::Application, k, EntryState::Present(v))));

        let record = Record {
            cluster: Some(ClusterId(self.host.random.next_u64())),
            delta: Some(state.ledger.durable.author(self.run, Time::Founding, edits)),
            ..Record::default()
        };
        state.progress.is_founding = true;
        self.commit(state, record)
    }

    /// A join address in another cluster, if this node is the one in the wrong place: it has only
    /// ever been alone, or every other address is in another cluster too.
    fn foreign_seed(&self, state: &State) -> Option<&String> {
        let is_foreign = |at: &&String| state.targets.answer(at) == Some(&Answer::OtherCluster);
        let foreign = self.config.join.iter().find(is_foreign)?;

        let own = Answer::Nodes([self.id].into());
        let mut others = self.config.join.iter().filter(|at| !is_foreign(at));
        let is_stranded = others.all(|at| state.targets.answer(at) == Some(&own));
        let is_alone = state.roster.members().all(|(node, _)| node == self.id);

        let may_stay = self.config.force_boot || state.links().next().is_some();
        ((is_alone || is_stranded) && !may_stay).then_some(foreign)
    }

    /// The members not yet met, if too many are.
    fn absent_majority(&self, state: &State) -> Option<Vec<String>> {
        let seats = state.roster.members().count();
        if seats == 0 {
            return Some(self.config.join.clone());
        }

        // This node will take the seat that has its name, so that seat counts as met.
        let absent = state.roster.members().filter(|(node, seat)| {
            *node != self.id && seat.name != self.config.name && !state.is_established(*node)
        });
        let absent: Vec<_> = absent.map(|(_, seat)| seat.name.clone()).collect();

        (absent.len() * 2 >= seats && !self.config.force_boot).then_some(absent)
    }

    /// The addresses of nodes that may be running, and that this one has not caught up with.
    fn stragglers(&self, state: &State) -> Vec<String> {
        if self.port.get().is_none() {
            return Vec::new();
        }

        let mut stragglers = self.wanted_addresses(state);
        stragglers.retain(|address| state.targets.answer(address).is_none());

        let expected = state.progress.expected.iter();
        let unmet = expected.filter(|(node, _)| !state.is_established(**node));
        stragglers.extend(unmet.map(|(_, address)| address.clone()));

        let catching_up = state
            .connections()
            .filter(|c| c.stage != Stage::Established);
        stragglers.extend(catching_up.map(|connection| connection.advertised.clone()));
        stragglers.into_iter().collect()
    }

    /// Puts this node's seat in the roster right, if it isn't.
    pub(super) async fn enrol(self: &Arc<Self>) -> io::Result<()> {
        if self.enrolment().is_none() {
            return Ok(());
        }

        let _guard = self.lock(ROSTER_LOCK).await;
        match self.enrolment() {
            Some(edits) => self.write(edits.into()).await,
            None => Ok(()),
        }
    }

    fn enrolment(&self) -> Option<Vec<Edit>> {
        let (state, name) = (self.state.lock(), &self.config.name);
        if state.roster.forgotten.contains(&self.id) || state.is_name_up(name, self.id) {
            return None;
        }

        let (address, now_us) = (&self.config.advertise, self.wall_time_us());
        let edits = state.roster.enrolment(self.id, name, address, now_us);
        (!edits.is_empty()).then_some(edits)
    }
}
