//! Catching up from a leader that is short of memory.

use std::task::{Context, Waker};
use std::time::Duration;

use tokio::time::sleep;
use warren_cluster::host::simulation::MemoryDisk;

use super::node::{TINY, body, boot};
use crate::log::transfer::{Gathering, fill};
use crate::message::{BatchBuilder, Message};
use crate::storage::{LaneId, LogId, MessageStore};

const LANES: [LaneId; 3] = [LaneId(0), LaneId(4), LaneId(9)];

fn add_to_each_lane(store: &mut MessageStore, size: usize) {
    for lane in LANES {
        let mut batch = BatchBuilder::default();
        let message = Message {
            body: &body(0, size),
            ..Message::default()
        };
        batch.push(&message, || 0);
        store.append_at(store.tail(lane), batch.finish(), true);
    }
}

async fn page(store: &mut MessageStore) {
    let _ = store.poll_started(true, &mut Context::from_waker(Waker::noop()));
    sleep(Duration::from_millis(100)).await;
    store.poll_finished(&mut Context::from_waker(Waker::noop()));
}

#[test]
fn transfer_ends_while_every_lane_is_paged_out_as_it_grows() {
    let done = boot(&MemoryDisk::default(), 1, TINY, async |node| {
        let mut leader = MessageStore::new(&node.storage, LogId(1));
        for _ in 0..20 {
            add_to_each_lane(&mut leader, 20_000);
            page(&mut leader).await;
        }

        let (mut gathering, mut looks) = (Gathering::default(), 0);
        let piece = loop {
            add_to_each_lane(&mut leader, 100);
            if let Some(piece) = gathering.read_on(&mut leader, &Vec::new()) {
                break piece;
            }
            looks += 1;
            assert!(looks < 200, "the piece never ends");
            page(&mut leader).await;
        };
        assert!(looks > 0, "nothing was paged out");
        assert!(piece.is_last);

        let mut follower = MessageStore::new(&node.storage, LogId(2));
        fill(&mut follower, piece.frame).unwrap();
        assert_eq!(
            Vec::from_iter(follower.live()),
            Vec::from_iter(leader.live())
        );
    });
    done.unwrap();
}
