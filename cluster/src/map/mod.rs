//! The replicated map, with no I/O: durable entries that converge by last writer wins, and
//! transient entries that only their owner changes.

mod durable;
#[cfg(test)]
mod tests;
mod transient;
mod vector;

use bytes::Bytes;

use crate::{Change, EntryState, Write};
pub(crate) use durable::{Delta, Durable, Edit, Space, Time, Touched};
pub(crate) use transient::{TransientEdit, Transients};
pub(crate) use vector::{Digest, Vector};

/// Edits that take effect together.
pub(crate) struct Edits {
    pub durable: Vec<Edit>,
    pub transient: Vec<TransientEdit>,
}

impl From<Vec<Edit>> for Edits {
    fn from(durable: Vec<Edit>) -> Self {
        let transient = Vec::new();
        Edits { durable, transient }
    }
}

impl From<Vec<Write>> for Edits {
    fn from(writes: Vec<Write>) -> Self {
        let (mut durable, mut transient) = (Vec::new(), Vec::new());
        let mut set = |key, state| durable.push((Space::Application, key, state));

        for write in writes {
            match write {
                Write::Put { key, value } => set(key, EntryState::Present(value)),
                Write::Remove { key } => set(key, EntryState::Removed),
                Write::Bury { key } => set(key, EntryState::Buried),
                Write::PutTransient { key, value } => transient.push((key, Some(value))),
                Write::RemoveTransient { key } => transient.push((key, None)),
            }
        }

        Edits { durable, transient }
    }
}

/// What the application should now see under a key.
pub(crate) fn resolve(durable: &Durable, transients: &Transients, key: Bytes) -> Change {
    let state = match durable.get(Space::Application, &key) {
        None | Some(EntryState::Removed) => {
            let value = transients.get(&key).cloned();
            value.map_or(EntryState::Removed, EntryState::Present)
        }
        Some(state) => state.clone(),
    };

    Change { key, state }
}
