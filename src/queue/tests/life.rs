//! A queue's promises while its node runs: confirms, resends, panics and disk use.

use std::time::Duration;

use tokio::time::timeout;
use warren_cluster::host::simulation::MemoryDisk;

use super::node::{Node, TINY, boot, files, read, until};
use crate::queue::{News, QueueId};

const QUEUE: QueueId = QueueId(1);

/// Long enough, in simulated time, for every retry and checkpoint.
const SILENCE: Duration = Duration::from_secs(10);

fn run<T>(disk: &MemoryDisk, life: impl AsyncFnOnce(&mut Node) -> T) -> T {
    boot(disk, disk.used_bytes(), TINY, life).unwrap()
}

fn segments_size(disk: &MemoryDisk) -> usize {
    let segments = files(disk, "queues");
    segments.iter().map(|path| read(disk, path).len()).sum()
}

#[test]
fn failed_sync_is_reported_and_confirms_nothing() {
    let disk = MemoryDisk::default();

    run(&disk, async |node| {
        let mut channel = node.channel(QUEUE);
        channel.store(0..1, 100).await;
        assert!(timeout(SILENCE, channel.notices.recv()).await.is_err());

        // The write succeeds, and its sync does not.
        disk.fail_after(1);
        channel.publish(1..2, 100, true);

        let cause = node.storage.failure().await;
        assert!(cause.contains("the journal cannot be written"), "{cause}");
        assert!(timeout(SILENCE, channel.notices.recv()).await.is_err());
    });
}

#[test]
fn full_disk_holds_confirms_until_there_is_room() {
    let disk = MemoryDisk::default();

    run(&disk, async |node| {
        let mut channel = node.channel(QUEUE);
        disk.set_free_bytes(0);
        channel.publish(0..10, 10_000, true);
        assert!(timeout(SILENCE, channel.notices.recv()).await.is_err());

        disk.set_free_bytes(1 << 30);
        let news = channel.notice().await.unwrap().news;
        assert!(matches!(news, News::Stored(10)));
    });

    let numbers = run(&disk.crash(0), async |node| {
        node.channel(QUEUE).numbers().await
    });
    assert_eq!(numbers, Vec::from_iter(0..10));
}

#[test]
fn old_unacked_message_does_not_pin_segments() {
    let disk = MemoryDisk::default();

    run(&disk, async |node| {
        let mut channel = node.channel(QUEUE);
        channel.store(0..200, 5000).await;
        assert!(files(&disk, "queues").len() >= 4);

        let all = channel.fetch_all().await;
        channel.settle(&all[1..], false);
        until("one message is left", || segments_size(&disk) < 10_000).await;
    });

    let numbers = run(&disk.crash(0), async |node| {
        node.channel(QUEUE).numbers().await
    });
    assert_eq!(numbers, [0]);
}

#[test]
fn resent_publish_is_confirmed_but_stored_once() {
    let disk = MemoryDisk::default();

    let id = run(&disk, async |node| {
        let mut channel = node.channel(QUEUE);
        channel.store(0..3, 100).await;

        channel.next = 1;
        channel.publish(1..5, 100, true);
        let news = channel.notice().await.unwrap().news;
        assert!(matches!(news, News::Stored(5)));
        channel.id
    });

    run(&disk.crash(0), async |node| {
        let mut channel = node.channel(QUEUE);
        (channel.id, channel.next) = (id, 3);
        channel.publish(3..5, 100, true);

        let news = channel.notice().await.unwrap().news;
        assert!(matches!(news, News::Stored(5)));
        assert_eq!(channel.numbers().await, [0, 1, 2, 3, 4]);
    });
}

#[test]
fn queue_that_panics_recovers_from_its_log() {
    run(&MemoryDisk::default(), async |node| {
        let mut channel = node.channel(QUEUE);
        channel.store(0..50, 5000).await;
        let all = channel.fetch_all().await;
        channel.settle(&all[..10], false);

        channel.queue.panic();
        assert!(matches!(channel.notice().await.unwrap().news, News::Down));

        let mut channel = node.channel(QUEUE);
        channel.store(50..51, 5000).await;
        let all = channel.fetch_all().await;
        assert!(all.iter().map(|message| message.number).eq(10..51));
        assert!(all[..40].iter().all(|message| message.is_redelivered));
    });
}

#[test]
fn queue_that_panics_leaves_no_segment_behind() {
    let disk = MemoryDisk::default();

    run(&disk, async |node| {
        let mut channel = node.channel(QUEUE);
        channel.publish(0..50, 5000, false);
        channel.notice().await;
        assert!(!files(&disk, "queues").is_empty());

        channel.queue.panic();
        until("no segment is left", || files(&disk, "queues").is_empty()).await;
    });
}
