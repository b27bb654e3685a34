//! Reads the journal back, and tells a torn tail from damage.
//!
//! Batches are numbered without gaps, and each is synced before the next is written. So a bad
//! batch with no sound one after it was torn and never confirmed, while a gap is damage.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering;

use warren_cluster::host::{Access, File, SECTOR_SIZE};

use super::{Boundary, RECORD_HEADER_SIZE, RecordNumber};
use crate::storage::frame::{Framing, HEADER_SIZE, Header, Kind};
use crate::storage::{LogId, Storage};

/// Large enough that small batches cost no read each.
const READ_SIZE: usize = 512 << 10;

pub struct Replayed {
    /// The files that hold batches, each with its written size.
    pub files: Vec<(u64, u64)>,
    pub next_batch: u64,
    pub last_record: RecordNumber,
    /// How many batches damage has made unreadable.
    pub batches_lost: u64,
}

/// Visits every record from `start`, stopping early once `until` has been seen.
pub fn replay(
    storage: &Storage,
    start: Boundary,
    until: Option<RecordNumber>,
    mut visit: impl FnMut(LogId, RecordNumber, &[u8]) -> io::Result<()>,
) -> io::Result<Replayed> {
    let mut sequences = storage.layout.journal_files()?;
    sequences.retain(|&sequence| sequence >= start.sequence);

    let mut replayed = Replayed {
        files: Vec::new(),
        next_batch: start.batch,
        last_record: RecordNumber::default(),
        batches_lost: 0,
    };
    let mut follows_used_file = true;
    // The files in which sectors were passed over since the last sound batch.
    let mut suspects = BTreeSet::new();

    for (index, &sequence) in sequences.iter().enumerate() {
        let mut reader = Reader::open(storage, sequence)?;
        let next_file_starts_with = match sequences.get(index + 1) {
            Some(&next) => Reader::open(storage, next)?.first_batch()?,
            None => None,
        };

        let (mut offset, mut written) = (0, 0);
        while offset < reader.size {
            let Some((header, payload)) = reader.batch_at(offset)? else {
                let is_spare = written == 0 && !follows_used_file;
                if is_spare || next_file_starts_with == Some(replayed.next_batch) {
                    break;
                }
                suspects.insert(sequence);
                offset += SECTOR_SIZE as u64;
                continue;
            };

            if header.first > replayed.next_batch {
                replayed.batches_lost += header.first - replayed.next_batch;
                storage.has_lost_records.store(true, Ordering::Relaxed);
                if suspects.is_empty() {
                    // Nothing was unreadable, so the file before was cut short or is missing.
                    suspects.extend(replayed.files.last().map(|&(previous, _)| previous));
                }
                for &damaged in &suspects {
                    let path = storage.layout.journal_file(damaged);
                    storage.layout.keep_aside(&path);
                }
            }
            suspects.clear();

            let count = visit_records(payload, header.second, &mut visit)?;
            replayed.next_batch = header.first + 1;
            replayed.last_record = RecordNumber(header.second + count - 1);
            if until.is_some_and(|until| replayed.last_record >= until) {
                return Ok(replayed);
            }

            offset += (HEADER_SIZE + header.length).next_multiple_of(SECTOR_SIZE) as u64;
            written = offset;
        }

        follows_used_file = written > 0;
        if written > 0 {
            // A killed process may have left its last batch written but not synced.
            reader.file.sync()?;
            replayed.files.push((sequence, written));
        }
    }

    Ok(replayed)
}

fn visit_records(
    mut payload: &[u8],
    first: u64,
    visit: &mut impl FnMut(LogId, RecordNumber, &[u8]) -> io::Result<()>,
) -> io::Result<u64> {
    let mut count = 0;
    while !payload.is_empty() {
        let (log, record, rest) = split_record(payload).ok_or(io::ErrorKind::InvalidData)?;
        visit(log, RecordNumber(first + count), record)?;
        payload = rest;
        count += 1;
    }
    Ok(count)
}

fn split_record(bytes: &[u8]) -> Option<(LogId, &[u8], &[u8])> {
    let (header, rest) = bytes.split_first_chunk::<RECORD_HEADER_SIZE>()?;
    let size = u32::from_le_bytes(*header.last_chunk()?);
    let (record, rest) = rest.split_at_checked(size as usize)?;
    let log = LogId(u64::from_le_bytes(*header.first_chunk()?));
    Some((log, record, rest))
}

struct Reader {
    file: Box<dyn File>,
    size: u64,
    framing: Framing,
    window: Vec<u8>,
    window_offset: u64,
}

impl Reader {
    fn open(storage: &Storage, sequence: u64) -> io::Result<Self> {
        let path = storage.layout.journal_file(sequence);
        let file = storage.layout.disk.open(&path, Access::Read)?;

        Ok(Self {
            size: file.size()?,
            file,
            framing: storage.framing(Kind::Journal, sequence),
            window: Vec::new(),
            window_offset: 0,
        })
    }

    fn first_batch(&mut self) -> io::Result<Option<u64>> {
        Ok(self.header_at(0)?.map(|header| header.first))
    }

    fn header_at(&mut self, offset: u64) -> io::Result<Option<Header>> {
        let framing = self.framing;
        let bytes = self.bytes_at(offset, HEADER_SIZE)?;
        Ok(bytes.and_then(|bytes| framing.read_header(offset, bytes)))
    }

    fn batch_at(&mut self, offset: u64) -> io::Result<Option<(Header, &[u8])>> {
        let Some(header) = self.header_at(offset)? else {
            return Ok(None);
        };

        let payload = self.bytes_at(offset + HEADER_SIZE as u64, header.length)?;
        let sound = payload.filter(|payload| header.matches(payload));
        Ok(sound.map(|payload| (header, payload)))
    }

    /// `None` if the file ends first.
    fn bytes_at(&mut self, offset: u64, size: usize) -> io::Result<Option<&[u8]>> {
        let end = offset + size as u64;
        if end > self.size {
            return Ok(None);
        }

        if offset < self.window_offset || end > self.window_offset + self.window.len() as u64 {
            let wanted = if offset == 0 {
                size
            } else {
                size.max(READ_SIZE)
            };
            self.window
                .resize(wanted.min((self.size - offset) as usize), 0);
            self.window_offset = offset;
            self.file.read_at(&mut self.window, offset)?;
        }

        let start = (offset - self.window_offset) as usize;
        Ok(Some(&self.window[start..start + size]))
    }
}
