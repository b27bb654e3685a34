//! A disk in memory that can fill up, fail, rot and lose power.

use std::collections::BTreeSet;
use std::fmt::{self, Debug};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::content::{Content, Edit};
use super::names::{Change, Entry, Names};
use crate::host::{Access, Disk, File, SECTOR_SIZE};

/// What a disk reports as free until a test says otherwise: more than any test writes.
const AMPLE_BYTES: u64 = 1 << 40;

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    names: Names,
    locks: BTreeSet<PathBuf>,
    capacity: Option<u64>,
    power: Power,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Power {
    #[default]
    On,
    FailsAfter(u64),
    Off,
}

impl MemoryDisk {
    /// Lets this many more changes and syncs succeed. All later ones fail, as at a power cut.
    pub fn fail_after(&self, operations: u64) {
        self.0.lock().power = Power::FailsAfter(operations);
    }

    /// A new, working disk that holds what would survive a power cut now.
    pub fn crash(&self, seed: u64) -> MemoryDisk {
        let state = self.0.lock();

        MemoryDisk(Arc::new(Mutex::new(State {
            names: state.names.after_crash(&mut StdRng::seed_from_u64(seed)),
            capacity: state.capacity,
            ..State::default()
        })))
    }

    /// Resizes the disk so that this much is free now. Growth past that fails with `StorageFull`.
    pub fn set_free_bytes(&self, free: u64) {
        let mut state = self.0.lock();
        state.capacity = Some(state.used_bytes().saturating_add(free));
    }

    /// The total size of all files.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Inverts one stored byte.
    ///
    /// # Panics
    /// If there is no such byte.
    pub fn flip_byte(&self, path: impl AsRef<Path>, offset: u64) {
        let content = self.0.lock().file(path.as_ref()).expect("a file to damage");
        content.lock().flip_byte(offset as usize);
    }

    /// The state, for one operation that needs power.
    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.spend_operation()?;
        Ok(state)
    }
}

impl State {
    fn spend_operation(&mut self) -> io::Result<()> {
        match self.power {
            Power::On => {}
            Power::FailsAfter(left @ 1..) => self.power = Power::FailsAfter(left - 1),
            Power::FailsAfter(0) | Power::Off => {
                self.power = Power::Off;
                return Err(io::Error::other("the simulated disk has lost power"));
            }
        }

        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        let sizes = self
            .names
            .under(Path::new(""))
            .map(|(_, entry)| match entry {
                Entry::File(content) => content.lock().bytes().len() as u64,
                Entry::Directory => 0,
            });

        sizes.sum()
    }

    fn free_bytes(&self) -> u64 {
        let free = |capacity: u64| capacity.saturating_sub(self.used_bytes());
        self.capacity.map_or(AMPLE_BYTES, free)
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<Content>>> {
        match self.names.get(path) {
            Some(Entry::File(content)) => Ok(content.clone()),
            Some(Entry::Directory) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn require_directory(&self, path: &Path) -> io::Result<()> {
        let found = self.names.is_directory(path);
        found.then_some(()).ok_or(ErrorKind::NotFound.into())
    }

    fn require_parent(&self, path: &Path) -> io::Result<()> {
        self.require_directory(path.parent().ok_or(ErrorKind::InvalidInput)?)
    }

    fn create_if_missing(&mut self, path: &Path) -> io::Result<()> {
        if self.names.get(path).is_none() {
            self.require_parent(path)?;
            self.spend_operation()?;

            let file = Entry::File(Arc::default());
            self.names.change(vec![(path.to_owned(), Some(file))]);
        }

        Ok(())
    }

    fn removal(&self, path: &Path) -> Change {
        let names = self.names.under(path);
        names.map(|(name, _)| (name.clone(), None)).collect()
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let mut state = self.0.lock();
        if access != Access::Read {
            state.create_if_missing(path)?;
        }

        Ok(Box::new(MemoryFile {
            disk: self.clone(),
            content: state.file(path)?,
            access,
        }))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.operate()?;

        let mut change = Change::new();
        for directory in path.ancestors().filter(|up| !state.names.is_directory(up)) {
            if state.names.get(directory).is_some() {
                return Err(ErrorKind::NotADirectory.into());
            }
            change.push((directory.to_owned(), Some(Entry::Directory)));
        }

        state.names.change(change);
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        state.require_directory(directory)?;

        let paths = state.names.under(directory).map(|(path, _)| path);
        Ok(paths
            .filter(|path| path.parent() == Some(directory))
            .filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
            .collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        state.names.get(from).ok_or(ErrorKind::NotFound)?;
        state.require_parent(to)?;

        let mut change = state.removal(from);
        for (path, entry) in state.names.under(from) {
            let below = path.components().skip(from.components().count());
            change.push((to.components().chain(below).collect(), Some(entry.clone())));
        }

        state.names.change(change);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        state.file(path)?;
        state.names.change(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        state.require_directory(path)?;

        // One name at a time: a power cut may leave part of the directory.
        for removal in state.removal(path).into_iter().rev() {
            state.names.change(vec![removal]);
        }

        Ok(())
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.operate()?;
        state.require_directory(path)?;
        state.names.sync(path);
        Ok(())
    }

    fn free_bytes(&self, _path: &Path) -> io::Result<u64> {
        Ok(self.0.lock().free_bytes())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Debug + Send + Sync>> {
        let mut state = self.0.lock();
        state.create_if_missing(path)?;
        if !state.locks.insert(path.to_owned()) {
            return Err(ErrorKind::WouldBlock.into());
        }

        Ok(Box::new(FileLock {
            disk: self.clone(),
            path: path.to_owned(),
        }))
    }
}

struct FileLock {
    disk: MemoryDisk,
    path: PathBuf,
}

impl Debug for FileLock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("FileLock").field(&self.path).finish()
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        self.disk.0.lock().locks.remove(&self.path);
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    content: Arc<Mutex<Content>>,
    access: Access,
}

impl MemoryFile {
    fn check_alignment(&self, offset: u64, length: usize) -> io::Result<()> {
        let aligned =
            (offset as usize).is_multiple_of(SECTOR_SIZE) && length.is_multiple_of(SECTOR_SIZE);
        if self.access == Access::WriteSectors && !aligned {
            let reason = format!("{length} bytes at {offset} are not whole sectors");
            return Err(io::Error::new(ErrorKind::InvalidInput, reason));
        }

        Ok(())
    }

    /// Makes an edit after which the file holds at least `end` bytes.
    fn edit(&self, edit: Edit, end: u64) -> io::Result<()> {
        if self.access == Access::Read {
            return Err(ErrorKind::PermissionDenied.into());
        }

        let mut state = self.disk.0.lock();
        let growth = end.saturating_sub(self.size()?);
        if growth > 0 && growth > state.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }

        // The edit that meets the power cut stays unsynced, so a crash may keep any part of it.
        if state.power != Power::Off {
            self.content.lock().edit(edit);
        }

        state.spend_operation()
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().bytes().len() as u64)
    }

    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        self.check_alignment(offset, into.len())?;

        let content = self.content.lock();
        let rest = content.bytes().get(offset as usize..).unwrap_or_default();
        into.copy_from_slice(rest.get(..into.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        for part in parts {
            self.check_alignment(offset, part.len())?;
        }

        let bytes = parts.concat();
        if bytes.is_empty() {
            return Ok(());
        }

        let end = offset + bytes.len() as u64;
        let offset = offset as usize;
        self.edit(Edit::Write { offset, bytes }, end)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.edit(Edit::Resize(size as usize), size)
    }

    fn sync(&self) -> io::Result<()> {
        let _powered = self.disk.operate()?;
        self.content.lock().sync();
        Ok(())
    }
}
