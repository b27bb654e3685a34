//! The host of a real process.

mod disk;
mod memory;
mod network;
mod pool;
mod spawner;
mod vigil;

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use ring::rand::{SecureRandom, SystemRandom};

use super::random::Generator;
use super::{Clock, Host};
pub use disk::SystemDisk;
use memory::SystemMemory;
use network::SystemNetwork;
use pool::Pool;
use spawner::SystemSpawner;

impl Host {
    /// This machine, with `arbiters` new actix arbiters. Call it inside an actix `System`.
    pub fn system(arbiters: usize) -> io::Result<Host> {
        let mut seed = [0; 32];
        SystemRandom::new()
            .fill(&mut seed)
            .map_err(|_| io::Error::other("the operating system gave no randomness"))?;

        let pool = Arc::new(Pool::default());

        Ok(Host {
            clock: Arc::new(SystemClock),
            random: Arc::new(Generator(Mutex::new(StdRng::from_seed(seed)))),
            network: Arc::new(SystemNetwork::new(pool.clone())),
            disk: Arc::new(SystemDisk),
            memory: Arc::new(SystemMemory::default()),
            spawner: Arc::new(SystemSpawner::start(arbiters, pool)?),
        })
    }
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}
