//! Where things are in the data directory. No user's name ever becomes part of a path.
//!
//! ```text
//! lock                           held while a node runs
//! checkpoint.a, checkpoint.b     two copies of the latest snapshot of every log
//! journal/<sequence>.wal
//! queues/<log>-<number>.seg
//! damaged/                       files that failed their checksums, kept for the operator
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_cluster::host::{Access, Disk};

use super::LogId;

const COPY_STEP: usize = 1 << 20;

#[derive(Clone)]
pub struct Layout {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
}

impl Layout {
    pub fn create(&self) -> io::Result<()> {
        self.disk.create_directory(&self.journal())?;
        self.disk.create_directory(&self.segments())?;
        self.disk.sync_directory(&self.root)?;

        match self.root.parent() {
            Some(parent) if parent.as_os_str().is_empty() => self.disk.sync_directory(".".as_ref()),
            // A parent that we may not read was not made by us, so it holds nothing new.
            Some(parent) => self.disk.sync_directory(parent).or(Ok(())),
            None => Ok(()),
        }
    }

    pub fn lock(&self) -> PathBuf {
        self.root.join("lock")
    }

    pub fn checkpoint(&self, copy: usize) -> PathBuf {
        self.root.join(["checkpoint.a", "checkpoint.b"][copy])
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub fn journal_file(&self, sequence: u64) -> PathBuf {
        self.journal().join(format!("{sequence:016x}.wal"))
    }

    /// The sequence numbers of the journal's files, ascending.
    pub fn journal_files(&self) -> io::Result<Vec<u64>> {
        let names = self.disk.list(&self.journal())?;
        let sequence = |name: &String| hex(name.strip_suffix(".wal")?);
        Ok(names.iter().filter_map(sequence).collect())
    }

    pub fn segments(&self) -> PathBuf {
        self.root.join("queues")
    }

    pub fn segment(&self, log: LogId, number: u64) -> PathBuf {
        self.segments().join(format!("{log}-{number:016x}.seg"))
    }

    pub fn segment_files(&self) -> io::Result<Vec<(LogId, u64)>> {
        let parse = |name: &String| {
            let (log, number) = name.strip_suffix(".seg")?.split_once('-')?;
            Some((LogId(hex(log)?), hex(number)?))
        };

        let names = self.disk.list(&self.segments())?;
        Ok(names.iter().filter_map(parse).collect())
    }

    /// Removes a file that nothing needs. One that stays behind goes at the next start.
    pub fn discard(&self, path: &Path) {
        match self.disk.remove(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(path = %path.display(), %error, "cannot remove a file");
            }
            _ => {}
        }
    }

    /// Copies a damaged file to where it won't be reused, and says so in the log.
    pub fn keep_aside(&self, path: &Path) {
        let directory = self.root.join("damaged");
        let copy = directory.join(path.file_name().unwrap_or_default());

        let copy_file = || {
            self.disk.create_directory(&directory)?;
            let from = self.disk.open(path, Access::Read)?;
            let to = self.disk.open(&copy, Access::Write)?;

            let size = from.size()?;
            let mut buffer = vec![0; COPY_STEP];
            for offset in (0..size).step_by(COPY_STEP) {
                let step = &mut buffer[..COPY_STEP.min((size - offset) as usize)];
                from.read_at(step, offset)?;
                to.write_at(&[step], offset)?;
            }
            to.sync()
        };

        let path = path.display();
        match copy_file() {
            Ok(()) => tracing::error!(%path, copy = %copy.display(), "file is damaged"),
            Err(error) => tracing::error!(%path, %error, "file is damaged, and cannot be copied"),
        }
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}
