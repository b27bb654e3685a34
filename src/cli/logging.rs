//! Sends `tracing` events to standard error, as text or as one JSON object per line.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Failure;
use super::settings::LogFormat;

/// Starts logging for the rest of the process's life.
pub fn start(level: LevelFilter, format: LogFormat) -> Result<(), Failure> {
    // A failure to log would be reported with `eprintln!`, which panics on a closed pipe.
    let output = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false);

    let output = match format {
        LogFormat::Text => output.with_ansi(wants_colour()).with_target(false).boxed(),
        LogFormat::Json => output.json().flatten_event(true).boxed(),
    };

    let subscriber = tracing_subscriber::registry().with(targets(level));
    Ok(subscriber.with(output).try_init()?)
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Libraries narrate their routine work, so below warnings they are heard only when tracing.
fn targets(level: LevelFilter) -> Targets {
    let library_level = match level {
        LevelFilter::TRACE => level,
        _ => level.min(LevelFilter::WARN),
    };

    // openraft reports every failed request of every group. The node's own log says why once.
    let raft_level = match level {
        LevelFilter::TRACE => level,
        _ => LevelFilter::OFF,
    };

    Targets::new()
        .with_default(library_level)
        .with_target("openraft", raft_level)
        .with_target("warren", level)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn libraries_log_only_warnings_while_both_crates_log_at_the_chosen_level() {
        let targets = targets(LevelFilter::DEBUG);

        assert!(targets.would_enable("warren::queue", &Level::DEBUG));
        assert!(targets.would_enable("warren_cluster::link", &Level::DEBUG));
        assert!(targets.would_enable("chitchat", &Level::WARN));
        assert!(!targets.would_enable("chitchat", &Level::INFO));
    }
}
