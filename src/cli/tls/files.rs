//! Reads PEM files. Every error names the file and the setting that led to it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Several times a system's whole bundle of authorities.
const FILE_SIZE_MAX: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FileError(String);

#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub setting: &'static str,
    pub path: &'a Path,
}

impl Named<'_> {
    pub fn read(self) -> Result<Vec<u8>, FileError> {
        let mut contents = Vec::new();
        File::open(self.path)
            .and_then(|file| file.take(FILE_SIZE_MAX + 1).read_to_end(&mut contents))
            .map_err(|cause| self.error(cause))?;

        match contents.len() as u64 > FILE_SIZE_MAX {
            true => Err(self.error("it is too large to be a PEM file")),
            false => Ok(contents),
        }
    }

    pub fn error(self, cause: impl Display) -> FileError {
        // A setting that was given a file's contents, not its name, may hold a key.
        let path = self.path.to_string_lossy();
        FileError(match path.contains("-----BEGIN") {
            true => format!("{}: expected a file's name, not PEM text", self.setting),
            false => format!("{}: cannot use {path}: {cause}", self.setting),
        })
    }
}
