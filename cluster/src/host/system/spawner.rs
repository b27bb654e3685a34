//! Real threads: actix arbiters, threads with a runtime of their own, and the blocking pool.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ThreadId};

use actix_rt::{Arbiter, ArbiterHandle, System};
use tokio::task::{LocalSet, spawn_local};

use super::pool::Pool;
use crate::host::{Spawner, Task};

pub(super) struct SystemSpawner {
    arbiters: Vec<(ThreadId, ArbiterHandle)>,
    turn: AtomicUsize,
    pool: Arc<Pool>,
}

impl SystemSpawner {
    pub(super) fn start(arbiters: usize, pool: Arc<Pool>) -> io::Result<Self> {
        if !System::is_registered() {
            return Err(io::Error::other("no actix system runs on this thread"));
        }

        Ok(Self {
            arbiters: (0..arbiters.max(1))
                .map(|_| start_arbiter())
                .collect::<io::Result<_>>()?,
            turn: AtomicUsize::new(0),
            pool,
        })
    }
}

fn start_arbiter() -> io::Result<(ThreadId, ArbiterHandle)> {
    let arbiter = Arbiter::try_new()?.handle();

    let (report, thread) = std::sync::mpsc::channel();
    arbiter.spawn_fn(move || {
        let _ = report.send(thread::current().id());
    });

    Ok((thread.recv().map_err(io::Error::other)?, arbiter))
}

impl Spawner for SystemSpawner {
    fn arbiters(&self) -> usize {
        self.arbiters.len()
    }

    fn next_arbiter(&self) -> usize {
        self.turn.fetch_add(1, Ordering::Relaxed) % self.arbiters.len()
    }

    fn current_arbiter(&self) -> Option<usize> {
        let current = thread::current().id();
        self.arbiters.iter().position(|(id, _)| *id == current)
    }

    fn on_arbiter(&self, arbiter: usize, task: Task) {
        let (_, arbiter) = &self.arbiters[arbiter % self.arbiters.len()];

        // Built inside its own task, so that a panic while building spares the arbiter.
        arbiter.spawn_fn(|| drop(spawn_local(async { task().await })));
    }

    fn on_own_thread(&self, name: &str, task: Task) -> io::Result<()> {
        let (report, started) = std::sync::mpsc::channel();

        // The runtime is built on its thread: dropping one inside another would panic.
        thread::Builder::new().name(name.into()).spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            match builder.enable_all().build() {
                Ok(runtime) => {
                    let _ = report.send(Ok(()));
                    LocalSet::new().block_on(&runtime, async { task().await });
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;

        started.recv().map_err(io::Error::other)?
    }

    fn stay_awake(&self) {
        super::vigil::note_event();
    }

    fn blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.pool.run(job);
    }
}
