//! The user's side of a running benchmark: a status line on a terminal, and Ctrl-C.

use std::time::{Duration, Instant};
use std::{io, thread};

use indicatif::ProgressBar;

use super::error::Error;
use crate::cli::{self, signals::Interruption};

/// Often enough to look alive, seldom enough not to show in the latencies.
pub const REDRAW_INTERVAL: Duration = Duration::from_millis(500);

pub struct Progress {
    line: ProgressBar,
    title: String,
    next_redraw: Instant,
    interruption: Interruption,
}

impl Progress {
    /// From here on, a first SIGINT or SIGTERM lets the run clean up, and a second exits at once.
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            line: ProgressBar::hidden(),
            title: String::new(),
            next_redraw: Instant::now(),
            interruption: Interruption::watch()?,
        })
    }

    pub fn begin(&mut self, title: String) {
        self.line = ProgressBar::new_spinner();
        self.line.set_message(title.clone());
        self.title = title;
    }

    pub fn end(&self) {
        self.line.finish_and_clear();
    }

    /// Updates the status now and then. Fails if the user wants to stop.
    pub fn show(&mut self, status: impl FnOnce() -> String) -> Result<(), Error> {
        if self.interruption.has_come() {
            return Err(Error::Interrupted);
        }

        self.show_regardless(status);
        Ok(())
    }

    /// Like [`Progress::show`], for work that goes on after an interruption.
    pub fn show_regardless(&mut self, status: impl FnOnce() -> String) {
        let now = Instant::now();
        if now >= self.next_redraw {
            self.next_redraw = now + REDRAW_INTERVAL;
            self.line
                .set_message(format!("{}: {}", self.title, status()));
            self.line.tick();
        }
    }

    /// Waits. It says so even without a terminal, so that a script knows when to take its samples.
    pub fn hold(&mut self, duration: Duration) -> Result<(), Error> {
        if duration.is_zero() {
            return Ok(());
        }
        self.line
            .suspend(|| cli::report(format_args!("holding for {duration:?}")));

        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()) {
            self.show(|| format!("{} s left", left.as_secs()))?;
            thread::sleep(left.min(REDRAW_INTERVAL));
        }
        Ok(())
    }
}
