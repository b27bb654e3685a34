//! The workload under random faults.

use std::time::Duration;

use serde_json::json;
use warren::broker::administration::PolicyKind;
use warren_cluster::host::simulation::MemoryDisk;

use super::checker::Checker;
use super::client::QueueType;
use super::workload::{Plan, Workload};
use super::world::{NODES, World, for_each_seed};

const FAULTS_PER_RUN: usize = 8;

const DAY_MS: i64 = 24 * 3600 * 1000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    PowerCutOfAll,
    Isolation,
    /// Two nodes lose each other, and both still reach the third.
    Bridge,
    OneWay,
    LinkBreak,
    /// A node comes and goes faster than the others can make up their minds.
    Flapping,
    Freeze,
    FullDisk,
    ClockSkew,
}

impl Fault {
    const ALL: [Self; 10] = [
        Self::PowerCut,
        Self::PowerCutOfAll,
        Self::Isolation,
        Self::Bridge,
        Self::OneWay,
        Self::LinkBreak,
        Self::Flapping,
        Self::Freeze,
        Self::FullDisk,
        Self::ClockSkew,
    ];

    fn inject(self, world: &mut World) {
        let index = world.dice.below(NODES.len() as u64) as usize;
        let (node, other) = (NODES[index], NODES[(index + 1) % NODES.len()]);
        println!("{self:?} at {node}");

        match self {
            Self::PowerCut => world.cut_power(node, world.dice.below(6)),
            Self::PowerCutOfAll => {
                for node in NODES {
                    world.cut_power(node, world.dice.below(6));
                }
            }
            Self::Isolation => world.isolate(node),
            Self::Bridge => world.partition(node, other),
            Self::OneWay => world.partition_one_way(node, other),
            Self::LinkBreak => world.break_link(node, other),
            Self::Flapping => {
                for _ in 0..4 {
                    world.isolate(node);
                    world.pass(world.dice.time_below_ms(1000));
                    world.repair_network();
                    world.pass(world.dice.time_below_ms(300));
                }
            }
            Self::Freeze => world.freeze(node),
            Self::FullDisk => world.set_free_bytes(node, world.dice.below(20_000)),
            Self::ClockSkew => {
                let skew_ms = world.dice.pick(&[-DAY_MS, -700, 700, DAY_MS]);
                world.set_skew_ms(node, skew_ms);
            }
        }
    }
}

/// What only a mirrored queue survives. A node may not notice it for long, so one node of a run
/// takes it all.
#[derive(Clone, Copy, Debug)]
enum Damage {
    WipedDisk,
    FlippedJournal,
    FlippedSegment,
}

impl Damage {
    const ALL: [Self; 3] = [Self::WipedDisk, Self::FlippedJournal, Self::FlippedSegment];

    fn inject(self, world: &mut World, node: &str) {
        world.heal_groups();
        println!("{self:?} at {node}");

        match self {
            Self::WipedDisk => world.swap_disk(node, MemoryDisk::default()),
            Self::FlippedJournal => {
                // Until more is written after it, damage looks like a write that was torn.
                world.flip_byte(node, "journal");
                world.pass(Duration::from_millis(200));
                world.cut_power(node, world.dice.below(6));
            }
            Self::FlippedSegment => {
                for _ in 0..4 {
                    world.flip_byte(node, "queues");
                }
            }
        }
    }
}

fn mirror_all_queues(world: &mut World) {
    println!("conversion");
    world.heal();

    let policy = json!({
        "pattern": "",
        "apply_to": "queues",
        "priority": 0,
        "definition": {"ha-mode": "all"},
    });
    world.operate("the policy is set", async move |broker| {
        let policy = serde_json::from_value(policy).unwrap();
        let stored = broker.put_policy(PolicyKind::Regular, "/", "all", policy);
        stored.await.unwrap();
    });
}

/// With features, local queues become mirrored ones at some point.
fn run(seed: u64, queue_type: QueueType, has_features: bool, faults: usize) -> Checker {
    let mut world = World::new(seed);
    let plan = Plan {
        queue_type,
        requeues: true,
        has_features,
    };
    let workload = Workload::start(&mut world, plan);

    let victim = world.dice.pick(&NODES);
    let converts = has_features && queue_type == QueueType::Classic;
    let conversion = converts.then(|| world.dice.below(faults as u64) as usize);

    for fault in 0..faults {
        world.pass(world.dice.time_below_ms(1500));
        if conversion == Some(fault) {
            mirror_all_queues(&mut world);
            world.pass(world.dice.time_below_ms(60));
        }

        match queue_type == QueueType::Quorum && world.dice.below(5) == 0 {
            true => world.dice.pick(&Damage::ALL).inject(&mut world, victim),
            false => world.dice.pick(&Fault::ALL).inject(&mut world),
        }

        // Some faults outlast every timeout, and some last into the next.
        let length_max_ms = world.dice.pick(&[300, 2000, 2000, 8000]);
        world.pass(world.dice.time_below_ms(length_max_ms));
        if world.dice.below(4) > 0 {
            world.repair();
        }
    }

    world.heal_groups();
    workload.finish(&mut world);

    let checker = workload.checker.take();
    println!("seed {seed}: {:?}", checker.totals);
    checker
}

#[test]
fn classic_queues_keep_their_promises_under_faults() {
    for_each_seed(2, |seed| {
        drop(run(seed, QueueType::Classic, false, FAULTS_PER_RUN))
    });
}

#[test]
fn quorum_queues_keep_their_promises_under_faults() {
    for_each_seed(2, |seed| {
        drop(run(seed, QueueType::Quorum, false, FAULTS_PER_RUN))
    });
}

#[test]
fn dead_letters_survive_faults_and_the_conversion_of_their_queues() {
    for_each_seed(2, |seed| {
        let totals = run(seed, QueueType::Classic, true, FAULTS_PER_RUN).totals;
        assert!(totals.dead > 0);
    });
}

#[test]
fn dead_letters_of_quorum_queues_arrive_once_under_faults() {
    for_each_seed(2, |seed| {
        let totals = run(seed, QueueType::Quorum, true, FAULTS_PER_RUN).totals;
        assert!(totals.dead > 0 && totals.dead_again == 0, "{totals:?}");
    });
}

#[test]
fn same_seed_gives_the_same_trace() {
    for_each_seed(1, |seed| {
        let [first, second] =
            [(); 2].map(|()| run(seed | 1 << 32, QueueType::Quorum, true, 3).trace);

        for (first, second) in first.iter().zip(&second) {
            assert_eq!(first, second);
        }
        assert_eq!(first.len(), second.len());
    });
}
