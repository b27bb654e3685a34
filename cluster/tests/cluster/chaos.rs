//! Random crashes and partitions under writes. Set `SEEDS` to run more than a few.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::application::{put, put_transient};
use crate::world::{TRIO, World};

const SEEDS_BY_DEFAULT: u64 = 4;

#[test]
fn cluster_heals_by_itself_and_keeps_every_finished_write() {
    let seeds = std::env::var("SEEDS").map_or(SEEDS_BY_DEFAULT, |count| count.parse().unwrap());
    (0..seeds).for_each(run);
}

fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let finished = Arc::new(Mutex::new(BTreeSet::new()));

    // The faults begin while the cluster is still being founded.
    let mut world = World::new(seed);
    TRIO.iter().for_each(|name| world.start(name, &TRIO));

    for round in 0..30 {
        let index = random.random_range(0..3);
        let (name, other) = (TRIO[index], TRIO[(index + random.random_range(1..3)) % 3]);

        match random.random_range(0..10) {
            0 | 1 => {
                world.crash(name);
                world.start(name, &TRIO);
            }
            2 => world.sim.partition(name, other),
            3 => world.sim.partition_oneway(name, other),
            4 | 5 => world.sim.repair(name, other),
            _ => {
                let (finished, key) = (finished.clone(), round.to_string());
                let transient = put_transient(&format!("{name}{round}"), "");
                let writes = vec![put(&key, ""), put("contested", &key), transient];

                world.spawn(name, async move |cluster| {
                    cluster.ready().await.unwrap();
                    let _guard = cluster.lock(b"contested").await;
                    cluster.write(writes).await.unwrap();
                    finished.lock().insert(key);
                });
            }
        }

        world.pass(Duration::from_millis(1 << random.random_range(1..11)));
    }

    for (name, other) in [("a", "b"), ("b", "c"), ("a", "c")] {
        world.sim.repair(name, other);
    }
    world.until_whole(&TRIO);
    world.until("the maps are equal", |world| {
        let [a, b, c] = TRIO.map(|name| world.node(name).recorder.map.lock().clone());
        a == b && b == c
    });

    assert!(
        finished
            .lock()
            .iter()
            .all(|key| world.value("a", key).is_some())
    );
}
