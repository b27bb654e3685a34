//! Founding, booting and the roster.

use std::time::Duration;

use warren_cluster::{Config, Event, ForgetError, NodeId, Refused, Secret, Write};

use crate::application::{MemoryStore, bytes, put};
use crate::world::{TRIO, World, config};

const A_WHILE: Duration = Duration::from_secs(3);

fn numbers(world: &World, name: &str) -> Vec<u32> {
    let members = world.node(name).cluster.members();
    members.iter().map(|member| member.number).collect()
}

#[test]
fn empty_nodes_found_one_cluster_once_all_have_met() {
    for seed in 0..4 {
        let mut world = World::new(seed);
        world.start("a", &TRIO);
        world.start("b", &TRIO);
        world.pass(A_WHILE);
        assert_eq!(world.node("a").cluster.awaited().unwrap(), ["c:25672"]);
        assert_eq!(world.value("b", "founder"), None);

        world.start("c", &TRIO);
        world.until_whole(&TRIO);

        let founder = world.value("a", "founder").unwrap();
        assert!(
            TRIO.iter()
                .all(|n| world.value(n, "founder").unwrap() == founder)
        );
        assert_eq!(numbers(&world, "b"), [1, 2, 3]);
    }
}

#[test]
fn unequal_join_lists_found_one_cluster() {
    let ring: [&[&str]; 3] = [&["b"], &["c"], &["a"]];
    let star: [&[&str]; 3] = [&["b"], &["a", "c"], &["b"]];
    let tail: [&[&str]; 3] = [&["a", "b"], &["a", "b"], &["a"]];
    let hub: [&[&str]; 3] = [&["c"], &["c"], &["c"]];

    for (lists, seed) in [ring, star, tail, hub].iter().cycle().zip(0..12) {
        let mut world = World::new(seed);
        for (name, join) in TRIO.iter().zip(lists) {
            world.start(name, join);
        }

        world.until_whole(&TRIO);
        assert_eq!(world.log().matches("founded a cluster").count(), 1);
    }
}

#[test]
fn nodes_that_join_at_once_get_distinct_numbers() {
    let names = ["a", "b", "c", "d", "e"];
    let mut world = World::new(1);
    world.start("a", &[]);
    for name in &names[1..] {
        world.start(name, &["a"]);
    }

    world.until_whole(&names);
    world.until("numbers differ", |w| {
        numbers(w, "e").is_sorted_by(|a, b| a < b)
    });
}

#[test]
fn node_that_ran_alone_keeps_its_data_and_its_deleted_defaults() {
    let mut world = World::new(1);
    let secret = None;
    world.start_with(
        "c",
        Config {
            secret,
            ..config("c", &[])
        },
    );
    world.ready("c").unwrap();
    world.write("c", put("kept", "yes"));
    world.write(
        "c",
        Write::Remove {
            key: bytes("founder"),
        },
    );
    world.crash("c");

    for name in TRIO {
        world.start(name, &TRIO);
    }
    world.until_whole(&TRIO);

    for name in TRIO {
        assert_eq!(world.value(name, "kept").unwrap(), "yes");
        assert_eq!(world.value(name, "founder"), None);
    }
}

#[test]
fn crashed_cluster_boots_in_any_order_once_a_majority_meets() {
    let mut world = World::trio(1);

    for order in ["abc", "acb", "bac", "bca", "cab", "cba"] {
        let [first, second, third] = [0, 1, 2].map(|index| &order[index..=index]);
        world.write(first, put("order", order));
        TRIO.iter().for_each(|name| world.crash(name));

        // With no join list, they find each other from the roster.
        world.start(first, &[]);
        world.pass(Duration::from_millis(1500));
        assert_eq!(world.node(first).cluster.awaited().unwrap().len(), 2);

        for name in [second, third] {
            world.start(name, &[]);
            world.ready(name).unwrap();
            assert_eq!(world.value(name, "order").unwrap(), order);
        }
        world.until_whole(&TRIO);
    }

    assert!(world.log().contains("--force-boot"));
}

#[test]
fn force_boot_needs_no_majority_but_never_founds() {
    let mut world = World::trio(1);
    TRIO.iter().for_each(|name| world.crash(name));
    let forced = |name| Config {
        force_boot: true,
        ..config(name, &TRIO)
    };

    world.start_with("d", forced("d"));
    world.pass(A_WHILE);
    assert!(world.node("d").cluster.awaited().is_some());

    world.start_with("a", forced("a"));
    world.ready("a").unwrap();
}

#[test]
fn wrong_secret_is_refused_and_logged_on_both_sides() {
    let mut world = World::new(1);
    world.start("a", &[]);
    let secret = Some(Secret::new(b"another"));
    world.start_with(
        "b",
        Config {
            secret,
            ..config("b", &["a"])
        },
    );
    world.pass(A_WHILE);

    assert_eq!(world.node("b").cluster.awaited().unwrap(), ["a:25672"]);
    assert_eq!(world.node("a").cluster.members().len(), 1);
    assert_eq!(world.log().matches("different cluster secret").count(), 2);
}

#[test]
fn name_of_a_running_node_is_refused() {
    let mut world = World::trio(1);
    let roster = world.node("a").cluster.members();

    let name = "b".into();
    world.start_with(
        "d",
        Config {
            name,
            ..config("d", &TRIO)
        },
    );

    assert_eq!(world.ready("d"), Err(Refused::NameInUse("b".into())));
    assert_eq!(world.node("a").cluster.members(), roster);
}

#[test]
fn node_of_another_cluster_is_refused() {
    let mut world = World::trio(1);
    world.start("d", &[]);
    world.ready("d").unwrap();
    world.crash("d");

    world.start("d", &["a"]);
    assert_eq!(
        world.ready("d"),
        Err(Refused::OtherCluster("a:25672".into()))
    );
    world.until_whole(&TRIO);
}

#[test]
fn wiped_node_succeeds_its_old_disk_which_may_still_return() {
    let mut world = World::trio(1);
    let old_id = world.node("b").cluster.node_id();
    let second_member = |world: &World| world.node("a").cluster.members()[1].clone();

    world.crash("b");
    let old_disk = world.swap_store("b", MemoryStore::default());
    world.start("b", &TRIO);
    world.until_whole(&TRIO);
    assert_ne!(second_member(&world).id, old_id);
    assert_eq!(second_member(&world).name, "b");

    world.crash("b");
    world.swap_store("b", old_disk);
    world.start("b", &TRIO);
    world.until_whole(&TRIO);
    assert_eq!(second_member(&world).id, old_id);
    assert_eq!(numbers(&world, "c"), [1, 2, 3]);
}

#[test]
fn forgotten_node_leaves_the_roster_and_is_refused() {
    let mut world = World::trio(1);
    let id = world.node("c").cluster.node_id();
    let forget = |world: &mut World, id| world.run("a", async move |a| a.forget(id).await);
    assert!(matches!(forget(&mut world, id), Err(ForgetError::Up(_))));
    assert!(matches!(
        forget(&mut world, NodeId(7)),
        Err(ForgetError::Unknown(_))
    ));

    world.crash("c");
    world.until("c is down", |world| !world.sees_up("a", "c"));
    forget(&mut world, id).unwrap();
    world.until_whole(&["a", "b"]);

    let is_told = |event: &Event| matches!(event, Event::NodeForgotten(node) if *node == id);
    assert_eq!(world.node("b").recorder.count(is_told), 1);

    world.start("c", &TRIO);
    assert_eq!(world.ready("c"), Err(Refused::Forgotten));
}

#[test]
fn node_that_leaves_is_down_at_once() {
    let mut world = World::trio(1);
    world.run("c", async |c| c.leave().await);
    assert!(!world.sees_up("a", "c") && !world.sees_up("b", "c"));

    world.pass(A_WHILE);
    assert!(!world.sees_up("a", "c"));
}
