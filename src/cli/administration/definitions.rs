//! `warren definitions`. Whatever an import leaves out is named.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::Verb;
use super::api::{Api, ApiError, Request};
use super::listing::{items, plain};
use crate::cli::Failure;
use crate::cli::arguments::{open, unreadable};
use crate::cli::terminal::{say, say_json, tell, warn};

/// A broker answers only when it has been through every entry, and there may be 100,000.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// More than a node takes, so that it is the node that names the limit.
const FILE_SIZE_MAX: u64 = 256 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the definitions as JSON. They include the hashes of passwords
    Export {
        /// A file, which only you may read if it is new [default: standard output]
        file: Option<PathBuf>,

        /// Only this vhost's
        #[arg(long)]
        vhost: Option<String>,
    },

    /// Add a file's definitions. Users, permissions and policies of the same name are replaced
    Import {
        /// An export from Warren or RabbitMQ, or - for standard input
        file: PathBuf,

        /// Put it all into this vhost
        #[arg(long)]
        vhost: Option<String>,

        /// Only check it
        #[arg(long)]
        dry_run: bool,
    },
}

impl Verb for Command {
    fn run(self, api: &Api) -> Result<(), Failure> {
        match self {
            Self::Export { file, vhost } => {
                let definitions = export(api, vhost.as_deref())?;
                match file.filter(|path| path != Path::new("-")) {
                    Some(path) => write_privately(&path, &definitions),
                    None => say_json(&definitions),
                }
            }
            Self::Import {
                file,
                vhost,
                dry_run,
            } => {
                let mut contents = Vec::new();
                let read = open(&file)?.take(FILE_SIZE_MAX).read_to_end(&mut contents);
                read.map_err(unreadable(&file))?;

                import(api, vhost.as_deref(), contents, dry_run)?;
                say(match dry_run {
                    true => "The definitions can be imported. Nothing was changed.",
                    false => "Imported the definitions.",
                })
            }
        }
    }
}

fn request(vhost: Option<&str>) -> Request {
    Request::get(["definitions"].into_iter().chain(vhost)).timeout(TIMEOUT)
}

pub fn export(api: &Api, vhost: Option<&str>) -> Result<Value, Failure> {
    let definitions = api.call(&request(vhost));
    Ok(definitions.map_err(|error| format!("cannot export the definitions: {error}"))?)
}

pub fn import(api: &Api, vhost: Option<&str>, file: Vec<u8>, dry_run: bool) -> Result<(), Failure> {
    let outcome = api.call(&request(vhost).query("dry_run", dry_run).with("POST", file));

    if let Ok(report) | Err(ApiError::Refused { body: report, .. }) = &outcome {
        for list in ["skipped", "failed"] {
            for note in items(&report[list]) {
                let (entry, reason) = (plain(&note["entry"]), plain(&note["reason"]));
                warn(format_args!("{list} {entry}: {reason}"));
            }
        }
    }

    match outcome {
        Ok(_) => Ok(()),
        Err(ApiError::Refused { body, .. }) if !items(&body["failed"]).is_empty() => {
            Err("the import is incomplete; importing again completes it".into())
        }
        Err(error) => Err(format!("cannot import the definitions: {error}").into()),
    }
}

fn write_privately(path: &Path, definitions: &Value) -> Result<(), Failure> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);

    let text = format!("{definitions:#}\n");
    (options.open(path))
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    tell(format_args!("Wrote {}.", path.display()))
}
