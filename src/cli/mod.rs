//! The `warren` command.

pub mod administration;
pub mod bench;
pub mod local_cluster;
pub mod logging;
pub mod ports;
pub mod serve;
pub mod settings;
pub mod signals;
pub mod tls;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Why a command failed, in words for the person who ran it.
pub type Failure = Box<dyn Error + Send + Sync>;

/// A masterless message broker cluster.
#[derive(Parser)]
#[command(name = "warren", version)]
enum Command {
    /// Run one node
    Serve(serve::Options),

    /// Run a whole cluster on loopback, until Ctrl-C
    LocalCluster(local_cluster::Options),

    /// Show a cluster's nodes, and its mirrored queues with their leaders and lag
    Status(administration::status::Options),

    /// Drain or forget a node, or recover from the loss of a majority
    #[command(subcommand)]
    Node(administration::node::Command),

    /// Measure any AMQP 0-9-1 broker, and check every delivery
    Bench(Box<bench::Arguments>),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => serve::run(options),
        Command::LocalCluster(options) => local_cluster::run(options),
        Command::Status(options) => administration::status::run(&options),
        Command::Node(command) => administration::node::run(&command),
        Command::Bench(arguments) => bench::run(&arguments),
    };

    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            report(format_args!("error: {failure}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a reader that has gone.
fn report(line: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}
