//! The map, name locks and facts across nodes.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use warren_cluster::{EntryState, Event, Write};

use crate::application::{MemoryStore, bytes, put, put_transient};
use crate::world::{TRIO, World};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

#[test]
fn write_is_applied_everywhere_when_it_returns() {
    let mut world = World::trio(1);
    *world.node("b").recorder.apply_delay.lock() = Some(Duration::from_millis(50));

    for (writer, round) in TRIO.iter().cycle().zip(0..12) {
        let value = round.to_string();
        let (key, write): (_, fn(_, _) -> _) = match round % 2 {
            0 => ("durable", put),
            _ => (*writer, put_transient),
        };

        world.write(writer, write(key, &value));
        assert!(
            TRIO.iter()
                .all(|name| world.value(name, key).unwrap() == value)
        );
    }
}

#[test]
fn write_as_soon_as_two_nodes_are_ready_reaches_the_other() {
    for seed in 0..6 {
        let mut world = World::new(seed);
        TRIO.iter().for_each(|name| world.start(name, &TRIO));
        world.ready("b").unwrap();
        world.ready("c").unwrap();

        world.write("b", put_transient("key", "value"));
        assert!(world.value("c", "key").is_some());
    }
}

#[test]
fn slow_peer_holds_a_write_for_two_seconds_and_loses_its_link() {
    let mut world = World::trio(1);
    let link = world
        .node("a")
        .cluster
        .link(world.node("b").cluster.node_id());
    *world.node("b").recorder.apply_delay.lock() = Some(Duration::from_secs(5));

    let before = world.sim.elapsed();
    world.write("a", put("key", "value"));
    assert_eq!((world.sim.elapsed() - before).as_secs(), 2);
    assert!(!link.unwrap().is_open());
    world.until_whole(&TRIO);
}

#[test]
fn later_write_wins_whatever_the_clocks_say() {
    let mut world = World::trio(1);
    world.node("a").clock.set_skew_ms(DAY_MS);
    world.node("b").clock.set_skew_ms(-DAY_MS);

    world.write("a", put("key", "first"));
    world.write("b", put("key", "second"));
    assert!(
        TRIO.iter()
            .all(|name| world.value(name, "key").unwrap() == "second")
    );
}

#[test]
fn writer_gets_back_from_its_peers_what_it_lost_in_a_crash() {
    let mut world = World::trio(1);
    world.run("a", async |a| {
        drop(a.write(vec![put("key", "value")]).now_or_never())
    });
    world.until("b has it", |world| world.value("b", "key").is_some());

    world.crash("a");
    world.start("a", &TRIO);
    assert_eq!(world.value("a", "key"), None);
    world.ready("a").unwrap();
    assert!(world.value("a", "key").is_some());
}

#[test]
fn durable_writes_and_facts_get_round_a_broken_link() {
    let mut world = World::trio(1);
    let a = world.node("a").cluster.node_id();
    world.sim.partition("a", "c");
    world.until("the link is gone", |w| {
        w.node("c").cluster.link(a).is_none()
    });

    world.write("a", put("key", "value"));
    world.node("a").cluster.set_fact("zone", "north");

    world.until("c has the write", |world| world.value("c", "key").is_some());
    world.until("c has the fact", |w| {
        w.node("c").cluster.fact(a, "zone").is_some()
    });
}

#[test]
fn transient_entry_hides_while_its_node_is_down_and_ends_with_its_boot() {
    let mut world = World::trio(1);
    let records = world.store("a").stored().records.len();
    world.write("c", put_transient("kept", "value"));
    world.write("c", put_transient("dropped", "value"));
    assert_eq!(world.store("a").stored().records.len(), records);

    ["a", "b"]
        .iter()
        .for_each(|name| world.sim.partition(*name, "c"));
    world.until("it hides", |world| world.value("a", "kept").is_none());
    assert!(!world.sees_up("a", "c"));
    world.write(
        "c",
        Write::RemoveTransient {
            key: bytes("dropped"),
        },
    );

    ["a", "b"]
        .iter()
        .for_each(|name| world.sim.repair(*name, "c"));
    world.until_whole(&TRIO);
    assert!(world.value("a", "kept").is_some());
    assert_eq!(world.value("a", "dropped"), None);

    world.crash("c");
    world.start("c", &TRIO);
    world.until_whole(&TRIO);
    assert_eq!(world.value("a", "kept"), None);
}

#[test]
fn burial_beats_a_later_put_from_across_a_partition() {
    let mut world = World::trio(1);
    ["a", "b"]
        .iter()
        .for_each(|name| world.sim.partition(*name, "c"));
    world.write("a", Write::Bury { key: bytes("key") });
    world.write("c", put("key", "durable"));
    world.write("c", put_transient("key", "transient"));

    ["a", "b"]
        .iter()
        .for_each(|name| world.sim.repair(*name, "c"));
    world.until_whole(&TRIO);
    for name in TRIO {
        assert_eq!(
            world.node(name).recorder.map.lock()[&bytes("key")],
            EntryState::Buried
        );
    }
}

#[test]
fn tombstone_goes_days_after_the_whole_roster_has_it() {
    let mut world = World::trio(1);
    let holds = |world: &World, key: &str| {
        let snapshot = world.node("a").cluster.snapshot();
        snapshot.windows(key.len()).any(|at| at == key.as_bytes())
    };
    let skip_days = |world: &mut World, days| {
        world.node("a").clock.set_skew_ms(days * DAY_MS);
        world.pass(Duration::from_secs(61));
    };

    world.write("c", put("doomed", "value"));
    world.crash("c");
    world.write(
        "a",
        Write::Bury {
            key: bytes("doomed"),
        },
    );
    world.write(
        "a",
        Write::Remove {
            key: bytes("founder"),
        },
    );
    for days in [4, 8] {
        skip_days(&mut world, days);
    }
    assert!(holds(&world, "doomed"), "c has not seen it");

    let old_disk = world.swap_store("c", MemoryStore::default());
    world.start("c", &TRIO);
    for days in [12, 16, 20] {
        skip_days(&mut world, days);
    }
    assert!(!holds(&world, "doomed") && holds(&world, "founder"));

    // Neither a replay of old records nor a disk from before the burial brings it back.
    world
        .store("a")
        .set_snapshot(world.node("a").cluster.snapshot());
    TRIO.iter().for_each(|name| world.crash(name));
    world.swap_store("c", old_disk);
    for name in ["a", "c"] {
        world.start(name, &TRIO);
    }
    world.ready("c").unwrap();
    assert!(!holds(&world, "doomed"));
    assert_eq!(world.value("c", "doomed"), None);
}

#[test]
fn lock_has_one_holder_and_shows_it_the_previous_holders_write() {
    let mut world = World::trio(1);
    let holders = Rc::new(Cell::new(0));
    *world.node("c").recorder.apply_delay.lock() = Some(Duration::from_millis(80));

    let jobs = [TRIO, TRIO].concat().into_iter().map(|name| {
        let (holders, recorder) = (holders.clone(), world.node(name).recorder);

        world.spawn(name, async move |cluster| {
            let _guard = cluster.lock(b"name").await;
            assert_eq!(holders.replace(1), 0);

            let count: u32 = recorder.value("count").map_or(0, |n| n.parse().unwrap());
            let write = cluster.write(vec![put("count", &(count + 1).to_string())]);
            match name {
                "a" => drop(write.now_or_never()),
                _ => write.await.unwrap(),
            }
            holders.set(0);
        })
    });

    for job in jobs.collect::<Vec<_>>() {
        world.finish(job);
    }
    world.until("all have counted", |w| {
        w.value("b", "count").unwrap() == "6"
    });
}

#[test]
fn lock_is_freed_when_its_holder_dies() {
    let mut world = World::trio(1);
    let names = || (0..8u8).map(|name| [name]);
    world.run("a", async move |a| {
        for name in names() {
            std::mem::forget(a.lock(&name).await);
        }
    });

    let waiter = world.spawn("b", async move |b| {
        for name in names() {
            drop(b.lock(&name).await);
        }
    });
    world.pass(Duration::from_millis(500));
    assert!(waiter.is_empty());

    let before = world.sim.elapsed();
    world.crash("a");
    world.finish(waiter);
    assert!(world.sim.elapsed() - before < Duration::from_secs(2));
}

#[test]
fn facts_spread_and_end_with_their_boot() {
    let mut world = World::trio(1);
    let a = world.node("a").cluster.node_id();
    let fact = |world: &World, key| world.node("b").cluster.fact(a, key);

    world.node("a").cluster.set_fact("alarm", "disk");
    world.until("b knows", |world| fact(world, "alarm").is_some());
    let is_told = |event: &Event| matches!(event, Event::FactsChanged(node) if *node == a);
    assert_eq!(world.node("b").recorder.count(is_told), 1);

    world.crash("a");
    world.start("a", &TRIO);
    world.node("a").cluster.set_fact("zone", "north");
    world.until("b knows", |world| fact(world, "zone").is_some());
    assert_eq!(fact(&world, "alarm"), None);
}

/// Runs writes, facts, a partition and a crash, and lists what each node saw, and when.
fn trace(seed: u64) -> Vec<String> {
    let mut world = World::trio(seed);
    for name in TRIO {
        world.spawn(name, async move |cluster| {
            for round in (0..40).map(|round: u32| round.to_string()) {
                cluster.set_fact("round", &round);
                let _guard = cluster.lock(round.as_bytes()).await;
                cluster.write(vec![put(&round, name)]).await.unwrap();
                sleep(Duration::from_millis(200)).await;
            }
        });
    }

    let mut trace = Vec::new();
    for step in 0..1200 {
        match step {
            100 => world.sim.partition("a", "b"),
            300 => world.sim.repair("a", "b"),
            500 => {
                world.crash("c");
                world.start("c", &TRIO);
            }
            _ => world.pass(Duration::from_millis(10)),
        }

        for recorder in TRIO.map(|name| world.node(name).recorder) {
            let (events, map) = (recorder.events.lock(), recorder.map.lock());
            trace.push(format!("{step} {:?} {}", events.last(), map.len()));
        }
    }

    trace.extend(world.log().lines().map(String::from));
    trace
}

#[test]
fn run_repeats_exactly_from_its_seed() {
    let first = trace(1);
    for (first, second) in first.iter().zip(trace(1)) {
        assert_eq!(*first, second);
    }
    assert!(first != trace(2));
}
