//! The bytes of one simulated file: what reads see, and what a power cut would leave.

use rand::RngExt;
use rand::rngs::StdRng;

/// The unit that a drive writes whole or not at all.
const ATOMIC_WRITE_SIZE: usize = 512;

#[derive(Default)]
pub(super) struct Content {
    current: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Edit>,
}

pub(super) enum Edit {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

impl Content {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.current
    }

    pub(super) fn edit(&mut self, edit: Edit) {
        edit.apply(&mut self.current);
        self.unsynced.push(edit);
    }

    pub(super) fn sync(&mut self) {
        for edit in self.unsynced.drain(..) {
            edit.apply(&mut self.synced);
        }
    }

    pub(super) fn flip_byte(&mut self, offset: usize) {
        self.current[offset] ^= 0xff;
        if let Some(byte) = self.synced.get_mut(offset) {
            *byte ^= 0xff;
        }
    }

    pub(super) fn after_crash(&self, random: &mut StdRng) -> Content {
        let mut file = self.synced.clone();

        for edit in &self.unsynced {
            match (random.random_range(0..3), edit) {
                (0, _) => {}
                (1, Edit::Write { offset, bytes }) => tear(&mut file, *offset, bytes, random),
                _ => edit.apply(&mut file),
            }
        }

        Content {
            current: file.clone(),
            synced: file,
            unsynced: Vec::new(),
        }
    }
}

impl Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Edit::Write { offset, bytes } => write(file, *offset, bytes),
            Edit::Resize(size) => resize(file, *size),
        }
    }
}

fn resize(file: &mut Vec<u8>, size: usize) {
    // Far quicker than `Vec::resize` in a build without optimisation.
    file.extend_from_slice(&vec![0; size.saturating_sub(file.len())]);
    file.truncate(size);
}

fn write(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    resize(file, file.len().max(end));
    file[offset..end].copy_from_slice(bytes);
}

/// Writes some of the sectors. The file may grow to its full size all the same.
fn tear(file: &mut Vec<u8>, mut offset: usize, mut bytes: &[u8], random: &mut StdRng) {
    if random.random() {
        resize(file, file.len().max(offset + bytes.len()));
    }

    while !bytes.is_empty() {
        let room = ATOMIC_WRITE_SIZE - offset % ATOMIC_WRITE_SIZE;
        let (sector, rest) = bytes.split_at(room.min(bytes.len()));
        if random.random() {
            write(file, offset, sector);
        }

        offset += sector.len();
        bytes = rest;
    }
}
