//! One segment file: frames of consecutive messages, in ascending order, with gaps where messages
//! had already gone. Everything here blocks.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use warren_cluster::host::{Access, File};

use crate::message::Batch;
use crate::storage::frame::{Framing, HEADER_SIZE, Header, Kind};
use crate::storage::{LogId, Position, Storage};

/// A read takes at least one block, so this is what looking at one message costs.
pub const BLOCK_SIZE: usize = 64 << 10;

/// Consecutive messages, starting at a position.
pub type Run = (Position, Batch);

/// Consecutive messages that are written under one checksum.
pub struct Block {
    pub positions: Range<Position>,
    pub parts: Vec<Bytes>,
    pub size: usize,
}

impl Block {
    /// Packs ascending runs into blocks.
    pub fn pack(runs: impl IntoIterator<Item = Run>) -> Vec<Self> {
        let mut blocks: Vec<Self> = Vec::new();

        for (mut first, mut batch) in runs {
            while batch.count() > 0 {
                let has_room = |last: &Self| last.positions.end == first && last.size < BLOCK_SIZE;
                let mut block = blocks.pop_if(|last| has_room(last)).unwrap_or(Self {
                    positions: first..first,
                    parts: Vec::new(),
                    size: HEADER_SIZE,
                });

                let part = batch.split_to(u64::MAX, BLOCK_SIZE - block.size);
                first += part.count();
                block.positions.end = first;
                block.size += part.size();
                block.parts.push(part.bytes().clone());
                blocks.push(block);
            }
        }
        blocks
    }
}

/// What a read found. A position in `covered` and in no run is not in the file.
pub struct Found {
    pub covered: Range<Position>,
    pub runs: Vec<Run>,
}

pub struct SegmentFile {
    storage: Storage,
    path: PathBuf,
    framing: Framing,
    index: Mutex<Index>,
}

/// Built as the file is read, so a backlog that nobody reads costs no index.
#[derive(Default)]
struct Index {
    /// Positions at which blocks start, with their offsets, about a block's size apart.
    marks: Vec<(Position, u64)>,
    is_kept_aside: bool,
}

impl SegmentFile {
    pub fn new(storage: &Storage, log: LogId, number: u64) -> Arc<Self> {
        Arc::new(Self {
            storage: storage.clone(),
            path: storage.layout.segment(log, number),
            framing: storage.framing(Kind::Segment, number),
            index: Mutex::default(),
        })
    }

    pub fn number(&self) -> u64 {
        self.framing.file
    }

    pub fn write(&self, offset: u64, blocks: &[Block]) -> io::Result<()> {
        let mut headers = Vec::with_capacity(blocks.len());
        let mut end = offset;
        for Block {
            positions,
            parts,
            size,
        } in blocks
        {
            let parts: Vec<&[u8]> = parts.iter().map(|part| &part[..]).collect();
            let count = positions.end - positions.start;
            headers.push(self.framing.header(end, positions.start, count, &parts));
            end += *size as u64;
        }

        let mut parts: Vec<&[u8]> = Vec::new();
        for (header, block) in headers.iter().zip(blocks) {
            parts.push(header);
            parts.extend(block.parts.iter().map(|part| &part[..]));
        }

        let file = self.storage.layout.disk.open(&self.path, Access::Write)?;
        file.write_at(&parts, offset)?;
        self.storage.metrics.paged_bytes.inc_by(end - offset);
        Ok(())
    }

    pub fn remove(&self) {
        self.storage.layout.discard(&self.path);
    }

    /// Reads about `wanted` bytes from the block that holds `positions.start`, within the first
    /// `size` bytes of the file, which end at `positions.end`.
    pub fn read(&self, positions: Range<Position>, size: u64, wanted: usize) -> io::Result<Found> {
        let mut index = self.index.lock();
        let mut found = Found {
            covered: positions.clone(),
            runs: Vec::new(),
        };

        let file = match self.storage.layout.disk.open(&self.path, Access::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(found),
            file => file?,
        };
        let mut is_damaged = file.size()? < size;
        let mut window = Window {
            file: &*file,
            size: size.min(file.size()?),
            bytes: Bytes::new(),
            offset: 0,
        };

        let nearest = index
            .marks
            .partition_point(|mark| mark.0 <= positions.start);
        let mut offset = nearest.checked_sub(1).map_or(0, |mark| index.marks[mark].1);
        while let Some((start, header)) = self.next_header(&mut window, offset, wanted)? {
            is_damaged |= start != offset;
            offset = start + (HEADER_SIZE + header.length) as u64;

            let block = header.first..header.first + header.second;
            if index
                .marks
                .last()
                .is_none_or(|mark| start >= mark.1 + BLOCK_SIZE as u64)
            {
                index.marks.push((block.start, start));
            }
            if block.end <= positions.start {
                continue;
            }
            if !found.runs.is_empty() && !window.holds(start..offset) {
                found.covered.end = block.start;
                break;
            }

            let payload = window.read(start + HEADER_SIZE as u64, header.length, wanted)?;
            let sound = payload.filter(|payload| header.matches(payload));
            match sound.and_then(|payload| Batch::parse(payload).ok()) {
                Some(batch) if batch.count() == header.second => {
                    found.runs.push((block.start, batch));
                }
                _ => is_damaged = true,
            }

            if !found.runs.is_empty() && !window.holds(offset..offset + HEADER_SIZE as u64) {
                found.covered.end = block.end;
                break;
            }
        }

        is_damaged |= found.covered.end == positions.end && offset < window.size;
        if is_damaged && !std::mem::replace(&mut index.is_kept_aside, true) {
            self.storage.layout.keep_aside(&self.path);
        }
        Ok(found)
    }

    /// The first sound header at or after `offset`. Only damage puts it after.
    fn next_header(
        &self,
        window: &mut Window<'_>,
        mut offset: u64,
        wanted: usize,
    ) -> io::Result<Option<(u64, Header)>> {
        while let Some(bytes) = window.read(offset, HEADER_SIZE, wanted)? {
            if let Some(header) = self.framing.read_header(offset, &bytes) {
                return Ok(Some((offset, header)));
            }
            offset += 1;
        }
        Ok(None)
    }
}

/// The part of the file that was read last. Runs share its buffer.
struct Window<'a> {
    file: &'a dyn File,
    size: u64,
    bytes: Bytes,
    offset: u64,
}

impl Window<'_> {
    fn holds(&self, range: Range<u64>) -> bool {
        self.offset <= range.start && range.end <= self.offset + self.bytes.len() as u64
    }

    /// `None` if the file ends first.
    fn read(&mut self, offset: u64, size: usize, wanted: usize) -> io::Result<Option<Bytes>> {
        let end = offset + size as u64;
        if end > self.size {
            return Ok(None);
        }

        if !self.holds(offset..end) {
            let size = (size + HEADER_SIZE)
                .max(wanted)
                .min((self.size - offset) as usize);
            let mut bytes = vec![0; size];
            self.file.read_at(&mut bytes, offset)?;
            (self.bytes, self.offset) = (bytes.into(), offset);
        }

        let start = (offset - self.offset) as usize;
        Ok(Some(self.bytes.slice(start..start + size)))
    }
}
