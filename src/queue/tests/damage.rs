//! Files that have changed while the node was down. Loss is reported, and the rest is served.

use std::path::{Path, PathBuf};

use warren_cluster::host::simulation::MemoryDisk;
use warren_cluster::host::{Access, Disk};

use super::node::{ROOT, TINY, body, boot, files, read, until};
use crate::queue::QueueId;
use crate::storage::{Limits, OpenError};

const QUEUE: QueueId = QueueId(1);
const COUNT: u64 = 60;
const SIZE: usize = 7000;

/// Several journal files, and no checkpoint.
const JOURNAL_ONLY: Limits = Limits {
    memory_budget: 64 << 20,
    checkpoint_after: 64 << 20,
    ..TINY
};

fn journaled() -> MemoryDisk {
    let disk = MemoryDisk::default();
    let filled = boot(&disk, 1, JOURNAL_ONLY, async |node| {
        node.channel(QUEUE).store(0..COUNT, SIZE).await;
        node.stop().await;
    });

    filled.unwrap();
    disk.crash(0)
}

/// Only segments hold the messages: another queue has since filled the journal many times over.
fn paged() -> MemoryDisk {
    let disk = MemoryDisk::default();
    let filled = boot(&disk, 1, TINY, async |node| {
        node.channel(QUEUE).store(0..COUNT, SIZE).await;
        node.channel(QueueId(2)).store(COUNT..2 * COUNT, SIZE).await;
        node.stop().await;
    });

    filled.unwrap();
    disk.crash(0)
}

/// The file and the offset at which a message's body starts.
fn locate(disk: &MemoryDisk, folder: &str, number: u64) -> (PathBuf, u64) {
    let start = &body(number, SIZE)[..16];

    let found = files(disk, folder).into_iter().find_map(|path| {
        let bytes = read(disk, &path);
        let offset = bytes.windows(16).position(|window| window == start)?;
        Some((path, offset as u64))
    });
    found.expect("the message is in the folder")
}

struct Outcome {
    lost: Vec<u64>,
    /// Journal batches and paged messages.
    reported: (u64, u64),
    kept_aside: Vec<PathBuf>,
}

fn reopen(disk: &MemoryDisk, limits: Limits) -> Outcome {
    let outcome = boot(disk, 2, limits, async |node| {
        let served = node.channel(QUEUE).numbers().await;
        assert!(served.is_sorted_by(|a, b| a < b));

        Outcome {
            lost: (0..COUNT).filter(|one| !served.contains(one)).collect(),
            reported: node.damage(),
            kept_aside: files(disk, "damaged"),
        }
    });
    outcome.unwrap()
}

fn aside(path: &Path) -> [PathBuf; 1] {
    let name = path.file_name().unwrap();
    [Path::new(ROOT).join("damaged").join(name)]
}

fn checkpoints() -> [PathBuf; 2] {
    ["checkpoint.a", "checkpoint.b"].map(|name| Path::new(ROOT).join(name))
}

#[test]
fn damaged_journal_batch_is_reported_and_the_rest_is_served() {
    let sound = journaled();

    // The first and last batches of a file, and of the whole journal, are among these.
    for number in (0..10).chain([COUNT - 1]) {
        let disk = sound.crash(0);
        let (path, offset) = locate(&disk, "journal", number);
        disk.flip_byte(&path, offset + 100);

        let outcome = reopen(&disk, JOURNAL_ONLY);
        assert_eq!(outcome.lost, [number]);
        assert_eq!(outcome.reported, (1, 0), "message {number}");
        assert_eq!(outcome.kept_aside, aside(&path), "message {number}");
    }
}

#[test]
fn damaged_segment_payload_loses_only_its_block() {
    let disk = paged();
    let (path, offset) = locate(&disk, "queues", 30);
    disk.flip_byte(&path, offset + 100);

    let outcome = reopen(&disk, TINY);
    assert!(outcome.lost.contains(&30) && outcome.lost.len() <= 10);
    assert_eq!(outcome.reported, (0, outcome.lost.len() as u64));
    assert_eq!(outcome.kept_aside, aside(&path));
}

#[test]
fn damaged_segment_header_loses_only_its_block() {
    let disk = paged();
    let (path, _) = locate(&disk, "queues", 0);
    disk.flip_byte(&path, 9);

    let outcome = reopen(&disk, TINY);
    assert!(outcome.lost.contains(&0) && outcome.lost.len() <= 10);
    assert_eq!(outcome.reported, (0, outcome.lost.len() as u64));
    assert_eq!(outcome.kept_aside, aside(&path));
}

#[test]
fn truncated_segment_loses_only_its_end() {
    let disk = paged();
    let (path, offset) = locate(&disk, "queues", 15);
    let file = disk.open(&path, Access::Write).unwrap();
    file.set_size(offset).unwrap();

    let outcome = reopen(&disk, TINY);
    assert!(outcome.lost.contains(&15));
    assert!(outcome.lost.iter().all(|number| (5..35).contains(number)));
    assert_eq!(outcome.reported, (0, outcome.lost.len() as u64));
    assert_eq!(outcome.kept_aside, aside(&path));
}

#[test]
fn missing_segment_loses_only_its_messages() {
    let disk = paged();
    let (path, _) = locate(&disk, "queues", 0);
    let is_inside = |number: &u64| locate(&disk, "queues", *number).0 == path;
    let inside: Vec<_> = (0..COUNT).take_while(is_inside).collect();
    disk.remove(&path).unwrap();

    let outcome = reopen(&disk, TINY);
    assert_eq!(outcome.lost, inside);
    assert_eq!(outcome.reported, (0, inside.len() as u64));
}

#[test]
fn one_damaged_checkpoint_copy_loses_nothing() {
    let sound = paged();

    for path in checkpoints() {
        // The magic, the version, the generation and the payload.
        for offset in [0, 3, 9, 40] {
            let disk = sound.crash(0);
            disk.flip_byte(&path, offset);

            let outcome = reopen(&disk, TINY);
            assert!(outcome.lost.is_empty());
            assert_eq!(outcome.reported, (0, 0));
        }
    }
}

#[test]
fn damaged_checkpoint_copy_is_written_again() {
    let disk = paged();
    let [first, second] = checkpoints();
    disk.flip_byte(&first, 40);

    let is_repaired = || read(&disk, &first) == read(&disk, &second);
    let repaired = boot(&disk, 2, TINY, async |_| {
        until("the copies are equal", is_repaired).await;
    });
    repaired.unwrap();
}

#[test]
fn two_damaged_checkpoint_copies_are_refused_and_nothing_is_erased() {
    let disk = paged();
    for path in checkpoints() {
        disk.flip_byte(path, 40);
    }
    let size = disk.used_bytes();

    let outcome = boot(&disk, 2, TINY, async |_| ());
    assert!(matches!(outcome, Err(OpenError::NoCheckpoint)));
    assert_eq!(disk.used_bytes(), size);
}

#[test]
fn newer_format_is_refused() {
    let disk = paged();
    for path in checkpoints() {
        // The version, and the header's checksum, which covers it.
        let file = disk.open(&path, Access::Write).unwrap();
        file.write_at(&[&[200, 1, 2, 3, 4]], 3).unwrap();
    }

    let outcome = boot(&disk, 2, TINY, async |_| ());
    assert!(matches!(outcome, Err(OpenError::NewerFormat(200))));
}
