//! The checkpoint: the latest snapshot of every log, and where in the journal replay starts.
//!
//! It is written twice, one copy after the other. So a crash or a flipped bit leaves a sound one.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_cluster::host::Access;

use super::frame::{Framing, HEADER_SIZE, Kind, VERSION};
use super::journal::{Boundary, RecordNumber};
use super::layout::Layout;
use super::{LogId, OpenError};

const FRAMING: Framing = Framing {
    kind: Kind::Checkpoint,
    salt: 0,
    file: 0,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub start: Boundary,
    pub logs: BTreeMap<LogId, StoredSnapshot>,
    #[serde(skip)]
    pub salt: u64,
    /// The bytes that one copy last took.
    #[serde(skip)]
    pub size: u64,
    /// Segments that go once it is next written.
    #[serde(skip)]
    pub dead: Vec<(LogId, u64)>,
    #[serde(skip)]
    generation: u64,
    /// The copy known to be sound, which is therefore overwritten second.
    #[serde(skip)]
    sound_copy: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredSnapshot {
    /// The last of the log's records that it covers.
    pub through: RecordNumber,
    pub state: Bytes,
    /// The segments that it names, by number, with their synced sizes.
    pub segments: BTreeMap<u64, u64>,
}

impl Checkpoint {
    /// Reads the newest sound copy, or starts a new data directory.
    pub fn load(layout: &Layout, new_salt: u64) -> Result<Self, OpenError> {
        let copies = [Self::read(layout, 0)?, Self::read(layout, 1)?];
        let newest = copies
            .into_iter()
            .flatten()
            .max_by_key(|copy| copy.generation);
        if let Some(newest) = newest {
            return Ok(newest);
        }

        if !layout.journal_files()?.is_empty() || !layout.segment_files()?.is_empty() {
            return Err(OpenError::NoCheckpoint);
        }

        let mut first = Self {
            salt: new_salt,
            ..Self::default()
        };
        first.write(layout)?;
        layout.disk.sync_directory(&layout.root)?;
        Ok(first)
    }

    fn read(layout: &Layout, copy: usize) -> Result<Option<Self>, OpenError> {
        let file = match layout.disk.open(&layout.checkpoint(copy), Access::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(&mut bytes, 0)?;

        // A version byte that only damage has raised still passes once it is put back.
        let version = bytes
            .get_mut(3)
            .map(|byte| std::mem::replace(byte, VERSION));
        let Some(header) = FRAMING.read_header(0, &bytes) else {
            return match version {
                Some(version) if version > VERSION && bytes.starts_with(FRAMING.kind.magic()) => {
                    Err(OpenError::NewerFormat(version))
                }
                _ => Ok(None),
            };
        };

        let payload = bytes.get(HEADER_SIZE..HEADER_SIZE + header.length);
        let Some(payload) = payload.filter(|payload| header.matches(payload)) else {
            return Ok(None);
        };
        // A killed process may have left it written but not synced.
        file.sync()?;

        Ok(Some(Self {
            salt: header.second,
            size: bytes.len() as u64,
            generation: header.first,
            sound_copy: copy,
            ..super::decode(payload)?
        }))
    }

    pub fn names(&self, log: LogId, segment: u64) -> bool {
        let snapshot = self.logs.get(&log);
        snapshot.is_some_and(|snapshot| snapshot.segments.contains_key(&segment))
    }

    pub fn write(&mut self, layout: &Layout) -> io::Result<()> {
        self.generation += 1;
        let payload = super::encode(self);
        let header = FRAMING.header(0, self.generation, self.salt, &[&payload]);
        self.size = (HEADER_SIZE + payload.len()) as u64;

        for _ in 0..2 {
            let copy = 1 - self.sound_copy;
            let file = layout.disk.open(&layout.checkpoint(copy), Access::Write)?;
            file.write_at(&[&header, &payload], 0)?;
            if file.size()? > (self.size * 2).max(1 << 20) {
                file.set_size(self.size)?;
            }

            file.sync()?;
            self.sound_copy = copy;
        }
        Ok(())
    }
}
