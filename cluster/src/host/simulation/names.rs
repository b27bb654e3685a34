//! The directory tree of a simulated disk: what lookups see, and what a power cut would leave.
//!
//! A change is atomic, and never survives without the earlier changes to the same names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

use super::content::Content;

#[derive(Clone)]
pub(super) enum Entry {
    Directory,
    File(Arc<Mutex<Content>>),
}

/// Names to set or, with `None`, to remove.
pub(super) type Change = Vec<(PathBuf, Option<Entry>)>;

type Tree = BTreeMap<PathBuf, Entry>;

#[derive(Default)]
pub(super) struct Names {
    current: Tree,
    synced: Tree,
    unsynced: Vec<Change>,
}

impl Names {
    pub(super) fn get(&self, path: &Path) -> Option<&Entry> {
        self.current.get(path)
    }

    pub(super) fn is_directory(&self, path: &Path) -> bool {
        is_directory(&self.current, path)
    }

    /// The entry at `path` and all below it.
    pub(super) fn under(&self, path: &Path) -> impl Iterator<Item = (&PathBuf, &Entry)> {
        self.current
            .range(path.to_owned()..)
            .take_while(move |(name, _)| name.starts_with(path))
    }

    pub(super) fn change(&mut self, change: Change) {
        apply(&mut self.current, &change);
        self.unsynced.push(change);
    }

    /// Syncs the names in a directory and, as journalling file systems do, the path to it.
    pub(super) fn sync(&mut self, directory: &Path) {
        let concerned =
            |path: &Path| path.parent() == Some(directory) || directory.starts_with(path);
        let chosen = self.choose(|change| change.iter().any(|(path, _)| concerned(path)));

        for (change, chosen) in std::mem::take(&mut self.unsynced).into_iter().zip(chosen) {
            if chosen {
                apply(&mut self.synced, &change);
            } else {
                self.unsynced.push(change);
            }
        }
    }

    pub(super) fn after_crash(&self, random: &mut StdRng) -> Names {
        let mut tree = self.synced.clone();
        let chosen = self.choose(|_| random.random());
        for (change, _) in self.unsynced.iter().zip(chosen).filter(|(_, kept)| *kept) {
            apply(&mut tree, change);
        }

        // Parents sort first, so all that was in a lost directory is lost too.
        let mut survivors = Tree::new();
        for (path, mut entry) in tree {
            if let Entry::File(content) = &mut entry {
                let left = content.lock().after_crash(random);
                *content = Arc::new(Mutex::new(left));
            }
            if path.parent().is_some_and(|up| is_directory(&survivors, up)) {
                survivors.insert(path, entry);
            }
        }

        Names {
            current: survivors.clone(),
            synced: survivors,
            unsynced: Vec::new(),
        }
    }

    /// Marks the unsynced changes that are wanted, and those that they build on.
    fn choose(&self, mut wanted: impl FnMut(&Change) -> bool) -> Vec<bool> {
        let mut needed = BTreeSet::new();
        let mut chosen = vec![false; self.unsynced.len()];

        for (index, change) in self.unsynced.iter().enumerate().rev() {
            if wanted(change) || change.iter().any(|(path, _)| needed.contains(path)) {
                needed.extend(change.iter().map(|(path, _)| path));
                chosen[index] = true;
            }
        }

        chosen
    }
}

fn is_directory(tree: &Tree, path: &Path) -> bool {
    let is_root = path.file_name().is_none();
    is_root || matches!(tree.get(path), Some(Entry::Directory))
}

fn apply(tree: &mut Tree, change: &Change) {
    for (path, entry) in change {
        match entry {
            Some(entry) => tree.insert(path.clone(), entry.clone()),
            None => tree.remove(path),
        };
    }
}
