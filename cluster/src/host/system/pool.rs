//! A few threads for blocking work, started only when work would otherwise wait.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Enough to keep one disk busy. Each thread also costs a stack and an allocator heap.
pub(super) const THREADS_MAX: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

/// Its threads finish the waiting jobs and end when it is dropped.
#[derive(Default)]
pub(super) struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    closed: bool,
}

impl Pool {
    pub(super) fn run(&self, job: Job) {
        let mut state = self.0.state.lock();
        state.jobs.push_back(job);

        if self.0.wake.notify_one() || state.threads == THREADS_MAX {
            return;
        }

        let shared = self.0.clone();
        let thread = thread::Builder::new().name("blocking".into());
        match thread.spawn(move || shared.work()) {
            Ok(_) => state.threads += 1,
            Err(error) => {
                tracing::error!(%error, "cannot start a thread for blocking work");
                if state.threads == 0 {
                    // Nothing would run the job. Dropping it fails whoever awaits it.
                    let job = state.jobs.pop_back();
                    drop(state);
                    drop(job);
                }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.wake.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        let mut state = self.state.lock();

        loop {
            match state.jobs.pop_front() {
                // A panic reaches the job's owner as a missing result, and the thread lives on.
                Some(job) => {
                    MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))))
                }
                None if state.closed => return,
                None => self.wake.wait(&mut state),
            }
        }
    }
}
