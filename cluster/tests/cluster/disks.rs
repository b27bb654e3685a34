//! The real and the simulated disk.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use warren_cluster::host::simulation::MemoryDisk;
use warren_cluster::host::{Access, Disk, SECTOR_SIZE, SystemDisk};

fn read(disk: &dyn Disk, path: impl AsRef<Path>) -> Option<Vec<u8>> {
    let file = disk.open(path.as_ref(), Access::Read).ok()?;
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    Some(bytes)
}

#[test]
fn both_disks_behave_alike() {
    let root = tempfile::tempdir().unwrap();
    let directory = root.path().join("one/two");
    let [old, new, lock] = ["old", "new", "lock"].map(|name| directory.join(name));

    for disk in [&SystemDisk as &dyn Disk, &MemoryDisk::default()] {
        disk.create_directory(&directory).unwrap();
        let file = disk.open(&old, Access::Write).unwrap();

        // More parts than one system call takes.
        file.write_at(&[&b"ab"[..]; 3000], 1).unwrap();
        let short = file.read_at(&mut [0; 2], 6000).unwrap_err();
        assert_eq!(short.kind(), ErrorKind::UnexpectedEof);

        disk.rename(&old, &new).unwrap();
        assert_eq!(read(disk, &new).unwrap()[1..], b"ab".repeat(3000));

        let guard = disk.lock(&lock).unwrap();
        assert_eq!(disk.lock(&lock).unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(guard);
        disk.lock(&lock).unwrap();

        assert_eq!(disk.list(&directory).unwrap(), ["lock", "new"]);
        disk.remove_directory(&directory).unwrap();
        assert_eq!(read(disk, &new), None);
    }
}

#[test]
fn crash_keeps_what_was_synced_and_any_sectors_of_the_rest() {
    let disk = MemoryDisk::default();
    let file = disk.open(Path::new("/file"), Access::Write).unwrap();
    file.write_at(&[&[1; 1536]], 0).unwrap();
    file.sync().unwrap();
    assert!((0..32).any(|seed| read(&disk.crash(seed), "/file").is_none()));

    disk.sync_directory(Path::new("/")).unwrap();
    disk.fail_after(0);
    file.write_at(&[&[2; 1024]], 512).unwrap_err();
    file.sync().unwrap_err();

    let sectors = |seed| {
        let bytes = read(&disk.crash(seed), "/file").unwrap();
        [bytes[0], bytes[512], bytes[1024]]
    };
    let outcomes: BTreeSet<_> = (0..128).map(sectors).collect();
    assert_eq!(
        outcomes,
        [[1, 1, 1], [1, 1, 2], [1, 2, 1], [1, 2, 2]].into()
    );
}

#[test]
fn memory_disk_refuses_partial_sectors_and_growth_past_its_size() {
    let disk = MemoryDisk::default();
    disk.set_free_bytes(SECTOR_SIZE as u64);
    let file = disk.open(Path::new("/file"), Access::WriteSectors).unwrap();
    let write = |size, offset| {
        file.write_at(&[&vec![0; size]], offset)
            .map_err(|e| e.kind())
    };

    assert_eq!(write(100, 0), Err(ErrorKind::InvalidInput));
    assert_eq!(write(SECTOR_SIZE, 100), Err(ErrorKind::InvalidInput));
    assert_eq!(write(SECTOR_SIZE, 0), Ok(()));
    assert_eq!(write(SECTOR_SIZE, 4096), Err(ErrorKind::StorageFull));
}
