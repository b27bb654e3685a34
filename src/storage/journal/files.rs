//! The journal's files: the one being written, those awaiting retirement, and the spares.
//!
//! A spare is already written from end to end, so syncing a batch in it changes no metadata.
//! Each use of a file gets a new sequence number.

use std::collections::VecDeque;
use std::io;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warren_cluster::host::{Access, File, SECTOR_SIZE};

use crate::storage::layout::Layout;

/// Enough for the journal's usual length under load, so that a busy node makes no new files.
const SPARES_MAX: usize = 8;

const ZERO_STEP: usize = 256 << 10;

/// The start of a journal file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Boundary {
    pub sequence: u64,
    pub batch: u64,
}

pub struct OpenFile {
    pub sequence: u64,
    pub size: u64,
    pub file: Box<dyn File>,
}

pub struct Files {
    layout: Layout,
    file_size: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Boundary,
    /// Sequence numbers, each with the bytes written under it.
    closed: VecDeque<(u64, u64)>,
    spares: VecDeque<OpenFile>,
    last_sequence: u64,
    wants_spare: bool,
}

impl Files {
    pub fn new(layout: Layout, file_size: u64) -> Self {
        Self {
            layout,
            file_size,
            state: Mutex::default(),
        }
    }

    /// Takes over the files that recovery found, and returns a new one to write to.
    pub fn resume(&self, used: Vec<(u64, u64)>, floor: Boundary) -> io::Result<OpenFile> {
        let mut unused = self.layout.journal_files()?;
        let last_sequence = unused.last().copied().unwrap_or(0).max(floor.sequence);
        unused.retain(|sequence| !used.iter().any(|(known, _)| known == sequence));

        *self.state.lock() = State {
            closed: used.into(),
            last_sequence,
            ..State::default()
        };
        self.recycle(unused)?;
        if self.state.lock().spares.is_empty() {
            self.create_spare(0)?;
        }

        let mut state = self.state.lock();
        let file = state.spares.pop_front().ok_or(io::ErrorKind::NotFound)?;
        state.current = Boundary {
            sequence: file.sequence,
            batch: floor.batch,
        };
        Ok(file)
    }

    /// Moves on to a spare, if one is ready. `batch` will be its first.
    pub fn roll(&self, written: u64, batch: u64) -> Option<OpenFile> {
        let mut state = self.state.lock();
        let file = state.spares.pop_front()?;

        let sequence = file.sequence;
        let closed = std::mem::replace(&mut state.current, Boundary { sequence, batch });
        state.closed.push_back((closed.sequence, written));
        Some(file)
    }

    /// Asks for a spare. True if that is news.
    pub fn want_spare(&self) -> bool {
        let mut state = self.state.lock();
        state.spares.is_empty() && !std::mem::replace(&mut state.wants_spare, true)
    }

    pub fn current(&self) -> Boundary {
        self.state.lock().current
    }

    /// The bytes in files that only a checkpoint can retire.
    pub fn closed_size(&self) -> u64 {
        self.state.lock().closed.iter().map(|(_, size)| size).sum()
    }

    pub fn prepare_spare(&self) -> io::Result<()> {
        let is_needed = {
            let state = self.state.lock();
            state.wants_spare && state.spares.is_empty()
        };

        if is_needed {
            self.create_spare(self.file_size)?;
        }
        self.state.lock().wants_spare = false;
        Ok(())
    }

    /// Recycles the files before `boundary`, which a durable checkpoint has made needless.
    pub fn retire(&self, boundary: Boundary) -> io::Result<()> {
        let mut retired = Vec::new();
        self.state.lock().closed.retain(|&(sequence, _)| {
            retired.extend((sequence < boundary.sequence).then_some(sequence));
            sequence >= boundary.sequence
        });

        self.recycle(retired)
    }

    fn recycle(&self, sequences: Vec<u64>) -> io::Result<()> {
        let disk = &self.layout.disk;
        let room = SPARES_MAX.saturating_sub(self.state.lock().spares.len());
        let mut spares = Vec::new();

        for old in sequences {
            let path = self.layout.journal_file(old);
            let size = disk.open(&path, Access::Read)?.size()?;
            if spares.len() == room || !(self.file_size..=self.file_size * 4).contains(&size) {
                self.layout.discard(&path);
                continue;
            }

            let sequence = self.next_sequence();
            let renamed = self.layout.journal_file(sequence);
            disk.rename(&path, &renamed)?;
            spares.push(OpenFile {
                sequence,
                size,
                file: disk.open(&renamed, Access::WriteSectors)?,
            });
        }

        if !spares.is_empty() {
            disk.sync_directory(&self.layout.journal())?;
            self.state.lock().spares.extend(spares);
        }
        Ok(())
    }

    fn create_spare(&self, size: u64) -> io::Result<()> {
        let sequence = self.next_sequence();
        let path = self.layout.journal_file(sequence);

        let create = || {
            let file = self.layout.disk.open(&path, Access::WriteSectors)?;
            let mut buffer = SectorBuffer::default();
            for offset in (0..size).step_by(ZERO_STEP) {
                let zeros = buffer.sectors(ZERO_STEP.min((size - offset) as usize));
                file.write_at(&[zeros], offset)?;
            }

            file.sync()?;
            self.layout.disk.sync_directory(&self.layout.journal())?;
            Ok(file)
        };

        let file = create().inspect_err(|_: &io::Error| self.layout.discard(&path))?;
        self.state.lock().spares.push_back(OpenFile {
            sequence,
            size,
            file,
        });
        Ok(())
    }

    fn next_sequence(&self) -> u64 {
        let mut state = self.state.lock();
        state.last_sequence += 1;
        state.last_sequence
    }
}

/// Memory aligned for writes that bypass the page cache.
#[derive(Default)]
pub struct SectorBuffer(Vec<u8>);

impl SectorBuffer {
    /// Whole sectors that hold at least `size` bytes: zeros, or what was last put there.
    pub fn sectors(&mut self, size: usize) -> &mut [u8] {
        let size = size.next_multiple_of(SECTOR_SIZE);
        if self.0.len() < size + SECTOR_SIZE {
            self.0 = vec![0; size + size / 4 + SECTOR_SIZE];
        }

        let start = self.0.as_ptr().align_offset(SECTOR_SIZE);
        &mut self.0[start..start + size]
    }

    pub fn release_above(&mut self, size: usize) {
        if self.0.len() > size {
            self.0 = Vec::new();
        }
    }
}
