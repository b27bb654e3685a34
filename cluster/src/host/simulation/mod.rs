//! A host that runs on one thread and repeats exactly from a seed.
//!
//! Its network needs a turmoil host. Everything else also works on a plain `LocalSet`.

mod content;
mod disk;
mod names;
mod network;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::random::Generator;
use super::{Clock, Host, Memory, Spawner, Task};
pub use disk::MemoryDisk;
use network::SimulatedNetwork;

/// The wall time at which every simulation starts: a day in January 2027.
const START_SINCE_EPOCH: Duration = Duration::from_secs(1_800_000_000);

/// A simulated machine. Give every boot of every node its own seed, or they draw the same ids.
///
/// To skew its time, replace `clock` with a [`SimulatedClock`] and keep a clone of that.
pub fn host(seed: u64, disk: MemoryDisk) -> Host {
    Host {
        clock: Arc::new(SimulatedClock::default()),
        random: Arc::new(Generator(Mutex::new(StdRng::seed_from_u64(seed)))),
        network: Arc::new(SimulatedNetwork),
        disk: Arc::new(disk),
        memory: Arc::new(Unmeasured),
        spawner: Arc::new(OneThread),
    }
}

/// A wall clock that follows simulated time. Clones share their skew.
#[derive(Clone)]
pub struct SimulatedClock {
    created: Instant,
    skew_ms: Arc<AtomicI64>,
}

impl SimulatedClock {
    /// Sets the clock ahead of simulated time or, if negative, behind it.
    pub fn set_skew_ms(&self, skew_ms: i64) {
        self.skew_ms.store(skew_ms, Ordering::Relaxed);
    }
}

impl Default for SimulatedClock {
    fn default() -> Self {
        Self {
            created: Instant::now(),
            skew_ms: Arc::default(),
        }
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> SystemTime {
        let elapsed = turmoil::sim_elapsed().unwrap_or_else(|| self.created.elapsed());
        let now = SystemTime::UNIX_EPOCH + START_SINCE_EPOCH + elapsed;
        super::skewed(now, self.skew_ms.load(Ordering::Relaxed))
    }
}

/// The real process's size differs from run to run, and belongs to no one node.
struct Unmeasured;

impl Memory for Unmeasured {
    fn resident(&self) -> Option<u64> {
        None
    }

    fn limit(&self) -> Option<u64> {
        None
    }
}

struct OneThread;

impl Spawner for OneThread {
    fn arbiters(&self) -> usize {
        1
    }

    fn next_arbiter(&self) -> usize {
        0
    }

    fn current_arbiter(&self) -> Option<usize> {
        Some(0)
    }

    fn on_arbiter(&self, _arbiter: usize, task: Task) {
        spawn_local(async { task().await });
    }

    fn on_own_thread(&self, _name: &str, task: Task) -> io::Result<()> {
        self.on_arbiter(0, task);
        Ok(())
    }

    fn blocking(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}
