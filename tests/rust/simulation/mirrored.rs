//! What clients of a mirrored queue see of one particular fault.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client::{Client, QueueType::Quorum};
use super::world::{NODES, World, for_each_seed};

const QUEUE: &str = "q";

/// How long publishes wait for a leader.
const LEADER_PATIENCE: Duration = Duration::from_secs(15);

/// A backlog of so many large messages is paged out, and takes several pieces to transfer.
const BACKLOG: usize = 300;
const LARGE: usize = 16_000;
const SMALL: usize = 100;

/// Three nodes, with a queue that `a` leads.
fn world_with_queue(seed: u64) -> World {
    let mut world = World::new(seed);

    world.run(async {
        let mut client = Client::connect("a").await?;
        client.declare_queue(QUEUE, Quorum).await?;
        client.declare_queue(QUEUE, Quorum).await
    });
    world
}

fn body(number: usize, size: usize) -> Vec<u8> {
    [&number.to_le_bytes(), &vec![number as u8; size][..]].concat()
}

/// Publishes messages with these numbers, and expects each to be confirmed.
async fn publish(client: &mut Client, numbers: Range<usize>, size: usize) -> io::Result<()> {
    let bodies: Vec<_> = numbers.map(|number| body(number, size)).collect();

    for burst in bodies.chunks(50) {
        let outcomes = client.publish("", QUEUE, burst).await?;
        assert!(!outcomes.contains(&false), "a publish is nacked");
    }
    Ok(())
}

fn publish_through(world: &mut World, node: &'static str, numbers: Range<usize>, size: usize) {
    world.run(async move { publish(&mut Client::connect(node).await?, numbers, size).await });
}

/// Expects the next deliveries to be exactly these messages, and returns their tags.
async fn receive(client: &mut Client, numbers: Range<usize>) -> io::Result<Vec<u64>> {
    let mut tags = Vec::new();

    for number in numbers {
        let delivery = client.delivery().await?;
        assert_eq!(delivery.body[..8], number.to_le_bytes(), "awaited {number}");
        assert!(delivery.body == body(number, delivery.body.len() - 8));
        tags.push(delivery.tag);
    }
    Ok(tags)
}

async fn count(node: &str) -> io::Result<usize> {
    let mut client = Client::connect(node).await?;
    Ok(client.declare_queue(QUEUE, Quorum).await? as usize)
}

/// Expects the queue to hold exactly these messages.
fn assert_holds(world: &mut World, node: &'static str, numbers: Range<usize>) {
    world.run(async move {
        assert_eq!(count(node).await?, numbers.len());

        let mut client = Client::connect(node).await?;
        client.consume(QUEUE, 0).await?;
        receive(&mut client, numbers).await?;
        client.close().await
    });
}

/// Publishes steadily from number `first` on, while `faults` runs. Returns the next number.
fn publish_during(
    world: &mut World,
    node: &'static str,
    first: usize,
    faults: impl FnOnce(&mut World),
) -> usize {
    let is_over = Rc::new(Cell::new(false));
    let (is_ending, dice) = (is_over.clone(), world.dice.clone());

    let publisher = world.spawn(async move {
        let mut client = Client::connect(node).await?;
        let mut next = first;
        while !is_ending.get() {
            publish(&mut client, next..next + 3, SMALL).await?;
            next += 3;
            sleep(dice.time_below_ms(20)).await;
        }
        io::Result::Ok(next)
    });

    faults(world);
    is_over.set(true);
    world.finish(publisher).unwrap()
}

/// A publisher and a consumer on the other nodes go on as if `a` were not struck.
fn assert_invisible(seed: u64, strike: fn(&mut World)) {
    const HELD: usize = 10;

    let mut world = world_with_queue(seed);
    publish_through(&mut world, "b", 0..HELD, SMALL);
    let (mut consumer, held) = world.run(async {
        let mut consumer = Client::connect("c").await?;
        consumer.consume(QUEUE, 2 * HELD as u16).await?;
        let held = receive(&mut consumer, 0..HELD).await?;
        Ok((consumer, held))
    });

    // It acks as it goes, so that some acks are under way when the leader is lost.
    let end = Rc::new(Cell::new(usize::MAX));
    let known_end = end.clone();
    let consuming = world.spawn(async move {
        for number in (HELD..).take_while(|number| *number < known_end.get()) {
            let tags = receive(&mut consumer, number..number + 1).await?;
            consumer.ack(tags[0]).await?;
        }
        for tag in &held[1..] {
            consumer.ack(*tag).await?;
        }
        consumer.close().await
    });

    let next = publish_during(&mut world, "b", HELD, |world| {
        world.pass(Duration::from_millis(300) + world.dice.time_below_ms(200));
        strike(world);
        world.pass(Duration::from_secs(3));
    });
    end.set(next + 1);
    publish_through(&mut world, "b", next..next + 1, SMALL);
    world.finish(consuming).unwrap();

    assert_holds(&mut world, "c", 0..1);
    world.heal();
    assert_holds(&mut world, "a", 0..1);
}

#[test]
fn killing_the_leader_is_invisible_on_other_nodes() {
    for_each_seed(2, |seed| {
        assert_invisible(seed, |world| world.cut_power("a", world.dice.below(6)));
    });
}

#[test]
fn isolating_the_leader_is_invisible_on_other_nodes() {
    for_each_seed(2, |seed| assert_invisible(seed, |world| world.isolate("a")));
}

#[test]
fn without_a_majority_publishes_wait_and_are_then_nacked() {
    let mut world = world_with_queue(0);
    publish_through(&mut world, "a", 0..5, SMALL);
    let clients = ["a", "b"].map(|node| world.run(Client::connect(node)));

    // The leader has yet to notice, so it stores the message.
    world.isolate("a");
    world.cut_power("c", 0);
    let publishers = clients.map(|mut client| {
        world.spawn(async move {
            let start = Instant::now();
            let outcomes = client.publish("", QUEUE, &[body(5, SMALL)]).await;
            (outcomes.unwrap(), start.elapsed())
        })
    });

    for publisher in publishers {
        let (outcomes, wait) = world.finish(publisher);
        assert_eq!(outcomes, [false]);
        assert!(wait >= LEADER_PATIENCE, "nacked after {wait:?}");
    }

    // The others carry on without the message, and the old leader has to drop it.
    world.power_on("c");
    publish_through(&mut world, "b", 5..8, SMALL);
    world.heal();
    world.cut_power("b", 0);
    assert_holds(&mut world, "a", 0..8);
}

#[test]
fn replica_that_was_away_catches_up_through_power_cuts_and_then_leads() {
    for_each_seed(1, |seed| {
        let mut world = world_with_queue(seed);
        world.cut_power("c", 0);
        publish_through(&mut world, "a", 0..BACKLOG, LARGE);
        world.pass(Duration::from_secs(3));
        assert!(!world.files("a", "queues").is_empty(), "nothing is paged");

        let next = publish_during(&mut world, "a", BACKLOG, |world| {
            for _ in 0..2 {
                let segments = world.files("c", "queues");
                world.power_on("c");
                world.until("the transfer is under way", |world| {
                    let is_new = |file: &String| !segments.contains(file);
                    world.peers("c") == 2 && world.files("c", "queues").iter().any(is_new)
                });
                world.cut_power("c", world.dice.below(30));
            }
            world.heal();
        });

        // These need `c` for a majority. They leave `b` behind, so that only `c` can be elected.
        world.cut_power("b", 0);
        publish_through(&mut world, "a", next..next + 5, SMALL);
        world.cut_power("a", 0);
        world.power_on("b");

        world.until("c leads", |world| {
            world.gauge("c", "warren_messages_ready") > 0
        });
        assert_holds(&mut world, "c", 0..next + 5);
    });
}

#[test]
fn replica_that_returns_after_a_minute_is_of_use_at_once() {
    let mut world = world_with_queue(1);
    world.cut_power("c", 0);
    publish_through(&mut world, "a", 0..5, SMALL);
    world.pass(Duration::from_secs(40));

    world.heal();
    world.cut_power("b", 0);
    world.run(async {
        let start = Instant::now();
        publish(&mut Client::connect("a").await?, 5..6, SMALL).await?;
        assert!(start.elapsed() < Duration::from_secs(2));
        Ok(())
    });
}

#[test]
fn leader_with_a_damaged_segment_gives_way_even_while_a_replica_is_down() {
    let mut world = world_with_queue(2);
    publish_through(&mut world, "a", 0..50, LARGE);
    world.pass(Duration::from_secs(1));

    world.cut_power("c", 0);
    world.flip_byte("a", "queues");
    assert_holds(&mut world, "b", 0..50);
}

#[test]
fn two_damaged_replicas_take_turns_and_keep_the_order() {
    let mut world = world_with_queue(2);
    publish_through(&mut world, "a", 0..BACKLOG, LARGE);
    world.pass(Duration::from_secs(1));

    world.cut_power("c", 0);
    for node in ["a", "b", "a", "b"] {
        world.flip_byte(node, "queues");
    }
    world.run(async {
        let mut client = Client::connect("b").await?;
        client.consume(QUEUE, 20).await?;
        for number in 0..BACKLOG {
            let tags = receive(&mut client, number..number + 1).await?;
            client.ack(tags[0]).await?;
        }
        client.close().await
    });
}

#[test]
fn acks_hold_if_their_channel_closes_while_the_leader_is_lost() {
    let mut world = world_with_queue(5);
    publish_through(&mut world, "b", 0..10, SMALL);
    let (mut consumer, held) = world.run(async {
        let mut consumer = Client::connect("c").await?;
        consumer.consume(QUEUE, 0).await?;
        let held = receive(&mut consumer, 0..10).await?;
        Ok((consumer, held))
    });

    world.isolate("a");
    world.run(async move {
        for tag in &held[..7] {
            consumer.ack(*tag).await?;
        }
        consumer.close().await
    });
    assert_holds(&mut world, "b", 7..10);
}

#[test]
fn replica_that_has_lost_its_last_writes_unawares_gets_them_again() {
    let mut world = world_with_queue(4);
    world.heal_groups();
    let earlier = world.copy_disk("c");
    publish_through(&mut world, "a", 0..5, SMALL);
    world.heal_groups();

    world.swap_disk("c", earlier);
    world.heal();
    world.cut_power("b", 0);
    publish_through(&mut world, "a", 5..6, SMALL);
    assert_holds(&mut world, "c", 0..6);
}

#[test]
fn queue_whose_first_leader_dies_as_it_starts_gets_another() {
    for_each_seed(3, |seed| {
        let mut world = World::new(seed);
        let mut client = world.run(Client::connect("a"));
        world.run(async move { client.declare_queue(QUEUE, Quorum).await });

        world.pass(world.dice.time_below_ms(30));
        world.isolate("a");
        publish_through(&mut world, "b", 0..1, SMALL);
    });
}

#[test]
fn idle_groups_send_nothing() {
    const QUEUES: usize = 20;
    const WHILE: Duration = Duration::from_secs(12);

    let mut world = World::new(0);
    world.pass(Duration::from_secs(2));
    let without = world.count_traffic(WHILE);

    for node in NODES.into_iter().cycle().take(QUEUES) {
        let name = format!("q{}", world.dice.below(u64::MAX));
        world.run(async move {
            let mut client = Client::connect(node).await?;
            client.declare_queue(&name, Quorum).await?;
            client.publish("", &name, &["kept"]).await?;
            client.close().await
        });
    }
    world.pass(Duration::from_secs(1));

    // Links are pinged either way. One message from each group would be more than the margin.
    let with = world.count_traffic(WHILE);
    assert!(with < without + QUEUES * 100, "{with} against {without}");
}

#[test]
fn deletion_frees_the_disk_on_every_replica() {
    let mut world = world_with_queue(3);
    publish_through(&mut world, "b", 0..30, LARGE);
    let has_segments = |world: &World, node| !world.files(node, "queues").is_empty();
    world.until("all have paged", |world| {
        NODES.into_iter().all(|node| has_segments(world, node))
    });

    // One of them hears of it only later.
    world.cut_power("c", 0);
    let deleted = world.run(async { Client::connect("b").await?.delete_queue(QUEUE, false).await });
    assert_eq!(deleted, 30);

    world.heal();
    world.until("no segment is left", |world| {
        !NODES.into_iter().any(|node| has_segments(world, node))
    });
}
