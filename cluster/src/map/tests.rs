//! Maps converge under reordering, partition, restart, skewed clocks and collection.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Delta, Space, Time};
use crate::encoding::{decode, encode};
use crate::id::RunId;
use crate::ledger::{Ledger, Record};
use crate::{EntryState, Stored};

const NODES: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    Write(usize, Vec<(u8, EntryState)>, u64),
    /// The second node takes the next delta from the first.
    Deliver(usize, usize),
    Link(usize, usize),
    Cut(usize, usize),
    Snapshot(usize),
    /// Loses up to this many of the latest records.
    Restart(usize, usize),
    /// Collects what every node has, after all deltas on their way have arrived.
    Collect(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let node = || 0..NODES;
    let state = prop_oneof![
        8 => any::<u8>().prop_map(|value| EntryState::Present(vec![value].into())),
        4 => Just(EntryState::Removed),
        1 => Just(EntryState::Buried),
    ];
    let edits = prop::collection::vec((0..8u8, state), 1..4);

    prop_oneof![
        6 => (node(), edits, 1..50u64).prop_map(|(at, edits, now)| Step::Write(at, edits, now)),
        8 => (node(), node()).prop_map(|(from, to)| Step::Deliver(from, to)),
        4 => (node(), node()).prop_map(|(from, to)| Step::Link(from, to)),
        1 => (node(), node()).prop_map(|(from, to)| Step::Cut(from, to)),
        1 => node().prop_map(Step::Snapshot),
        1 => (node(), 0..3usize).prop_map(|(at, lost)| Step::Restart(at, lost)),
        1 => node().prop_map(Step::Collect),
    ]
}

#[derive(Default)]
struct Replica {
    ledger: Ledger,
    stored: Stored,
    run: u64,
    /// How many records no restart may lose.
    synced: usize,
}

impl Replica {
    fn commit(&mut self, record: Record) {
        self.stored.records.push(self.ledger.commit(record).0);
    }

    fn merge(&mut self, delta: Delta) {
        if self.ledger.durable.is_news(&delta) {
            let delta = Some(delta);
            self.commit(Record {
                delta,
                ..Record::default()
            });
        }
    }

    fn present(&self) -> Vec<(&Bytes, &EntryState)> {
        let entries = self.ledger.durable.iter(Space::Application);
        entries
            .filter(|(_, state)| matches!(state, EntryState::Present(_)))
            .collect()
    }
}

#[derive(Default)]
struct Network {
    replicas: [Replica; NODES],
    links: BTreeMap<(usize, usize), VecDeque<Bytes>>,
    restarts: u64,
    /// Keys are ids, which nobody writes again days after their burial.
    generation: u8,
}

impl Network {
    fn take(&mut self, step: Step) {
        match step {
            Step::Write(at, edits, now) => self.write(at, edits, now),
            Step::Deliver(from, to) => {
                if let Some(delta) = self
                    .links
                    .get_mut(&(from, to))
                    .and_then(VecDeque::pop_front)
                {
                    self.replicas[to].merge(decode(&delta).unwrap());
                }
            }
            Step::Link(from, to) => {
                let theirs = self.replicas[to].ledger.durable.seen();
                let catch_up = self.replicas[from].ledger.durable.delta_since(theirs);
                self.links.insert((from, to), [encode(&catch_up)].into());
            }
            Step::Cut(from, to) => drop(self.links.remove(&(from, to))),
            Step::Snapshot(at) => {
                let replica = &mut self.replicas[at];
                replica.stored.snapshot = Some(encode(&replica.ledger.snapshot()));
            }
            Step::Restart(at, lost) => self.restart(at, lost),
            Step::Collect(at) => self.collect(at),
        }
    }

    fn write(&mut self, at: usize, edits: Vec<(u8, EntryState)>, now: u64) {
        let edits = edits.into_iter().map(|(key, state)| {
            // Even keys stand for names, which are used again but never buried.
            match (key % 2, state) {
                (0, EntryState::Buried) => (vec![key], EntryState::Removed),
                (0, state) => (vec![key], state),
                (_, state) => (vec![key, self.generation], state),
            }
        });
        let edits = edits.map(|(key, state)| (Space::Application, key.into(), state));

        let replica = &mut self.replicas[at];
        let run = RunId(replica.run * NODES as u64 + at as u64);
        let delta = replica
            .ledger
            .durable
            .author(run, Time::Wall(now), edits.collect());

        for (_, link) in self.links.iter_mut().filter(|((from, _), _)| *from == at) {
            link.push_back(encode(&delta));
        }
        replica.merge(delta);
    }

    fn restart(&mut self, at: usize, lost: usize) {
        self.links.retain(|(from, to), _| *from != at && *to != at);
        self.restarts += 1;

        let replica = &mut self.replicas[at];
        let kept = replica.stored.records.len().saturating_sub(lost);
        replica.stored.records.truncate(kept.max(replica.synced));
        replica.synced = replica.stored.records.len();
        replica.ledger = Ledger::load(&replica.stored).unwrap();
        replica.run = self.restarts;
    }

    fn collect(&mut self, at: usize) {
        self.heal();
        self.generation += 1;
        for replica in &mut self.replicas {
            replica.synced = replica.stored.records.len();
        }

        let collect = Some(self.replicas[at].ledger.durable.seen().clone());
        self.replicas[at].commit(Record {
            collect,
            ..Record::default()
        });
    }

    fn heal(&mut self) {
        for from in 0..NODES {
            for to in 0..NODES {
                self.take(Step::Link(from, to));
                self.take(Step::Deliver(from, to));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn maps_converge_and_reload_as_they_were(steps in prop::collection::vec(step(), 0..80)) {
        let mut network = Network::default();
        steps.into_iter().for_each(|step| network.take(step));
        network.heal();

        for at in 1..NODES {
            let first = &network.replicas[0];
            prop_assert_eq!(first.present(), network.replicas[at].present());

            network.restart(at, 0);
            prop_assert_eq!(network.replicas[0].present(), network.replicas[at].present());
        }
    }
}

#[test]
fn record_missing_from_the_store_is_fetched_again() {
    let mut network = Network::default();
    for key in [0, 2, 4] {
        network.write(0, vec![(key, EntryState::Present("value".into()))], 1);
    }
    network.heal();

    network.replicas[0].stored.records.remove(1);
    network.restart(0, 0);
    assert_eq!(network.replicas[0].present().len(), 2);

    network.heal();
    assert_eq!(network.replicas[0].present().len(), 3);
}
