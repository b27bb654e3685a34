//! The one seam between a node and its machine: clock, randomness, sockets, files, memory and
//! threads.
//!
//! Nothing else touches these directly, so a whole cluster can run on one thread from a seed.
//! Monotonic time is `tokio::time`, which a simulation already controls.

mod random;
#[cfg(feature = "simulation")]
pub mod simulation;
mod system;
mod timer;

use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::SystemTime;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

pub use system::SystemDisk;

pub use self::timer::Timer;

/// Everything that a node may ask of its machine.
#[derive(Clone)]
pub struct Host {
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    pub network: Arc<dyn Network>,
    pub disk: Arc<dyn Disk>,
    pub memory: Arc<dyn Memory>,
    pub spawner: Arc<dyn Spawner>,
}

impl Host {
    /// Runs a task on the arbiter with this index.
    pub fn spawn_on<F>(&self, arbiter: usize, task: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        self.spawner
            .on_arbiter(arbiter, Box::new(|| Box::pin(task())));
    }

    /// Runs a task on the next arbiter in turn.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_on(self.spawner.next_arbiter(), || task);
    }

    /// Runs a task on a thread of its own, where it may block.
    pub fn spawn_thread<F>(
        &self,
        name: &str,
        task: impl FnOnce() -> F + Send + 'static,
    ) -> io::Result<()>
    where
        F: Future<Output = ()> + 'static,
    {
        self.spawner
            .on_own_thread(name, Box::new(|| Box::pin(task())))
    }

    /// Starts blocking work away from the arbiters. It runs even if the result is never awaited.
    pub fn unblock<T, J>(&self, job: J) -> impl Future<Output = io::Result<T>> + Send + use<T, J>
    where
        T: Send + 'static,
        J: FnOnce() -> io::Result<T> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.spawner.blocking(Box::new(move || {
            let _ = done.send(job());
        }));

        async { result.await.map_err(io::Error::other)? }
    }
}

/// Wakes once the tasks that are ready on this thread have run, and its sockets have been polled.
/// Whatever they all produce then makes one batch. Outside a runtime it wakes at once.
pub fn wake_after_round(waker: &Waker) {
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
}

/// The wall clock, which may jump and may differ between nodes.
pub trait Clock: Send + Sync {
    fn now(&self) -> SystemTime;
}

/// Another clock, set ahead by so many milliseconds or, if they are negative, behind.
pub struct SkewedClock(pub Arc<dyn Clock>, pub i64);

impl Clock for SkewedClock {
    fn now(&self) -> SystemTime {
        skewed(self.0.now(), self.1)
    }
}

fn skewed(time: SystemTime, skew_ms: i64) -> SystemTime {
    let skew = std::time::Duration::from_millis(skew_ms.unsigned_abs());
    if skew_ms < 0 {
        time - skew
    } else {
        time + skew
    }
}

/// Unpredictable on a real machine, seeded in a simulation.
pub trait Random: Send + Sync {
    fn fill(&self, bytes: &mut [u8]);

    fn next_u64(&self) -> u64 {
        let mut bytes = [0; 8];
        self.fill(&mut bytes);
        u64::from_le_bytes(bytes)
    }
}

/// Sizes in bytes, or `None` where the machine does not say. Neither call waits for a disk.
pub trait Memory: Send + Sync {
    /// What this process holds in physical memory.
    fn resident(&self) -> Option<u64>;

    /// The most that it may hold: the machine's memory, or a control group's limit if that is less.
    fn limit(&self) -> Option<u64>;
}

/// Builds a future on the thread that will run it.
pub type Task = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

pub trait Spawner: Send + Sync {
    fn arbiters(&self) -> usize;

    /// The index of the next arbiter in turn.
    fn next_arbiter(&self) -> usize;

    /// The index of the arbiter that is running the caller, if one is.
    fn current_arbiter(&self) -> Option<usize>;

    fn on_arbiter(&self, arbiter: usize, task: Task);

    /// The thread has timers and sockets, and ends when the task does.
    fn on_own_thread(&self, name: &str, task: Task) -> io::Result<()>;

    fn blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// Tells the caller's arbiter of an event. If they come often, it polls for the next one
    /// instead of sleeping.
    fn stay_awake(&self) {}
}

/// A byte stream, with Nagle's algorithm off.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// An accepted connection that belongs to no thread yet.
pub struct Accepted {
    pub peer: SocketAddr,
    /// Call this on the thread that will use the stream.
    pub open: Box<dyn FnOnce() -> io::Result<Box<dyn Stream>> + Send>,
}

pub trait Listener: Send + Sync {
    fn accept(&self) -> BoxFuture<'_, io::Result<Accepted>>;
}

pub trait Datagrams: Send + Sync {
    fn send_to<'a>(&'a self, bytes: &'a [u8], to: SocketAddr) -> BoxFuture<'a, io::Result<()>>;

    fn receive<'a>(&'a self, into: &'a mut [u8]) -> BoxFuture<'a, io::Result<(usize, SocketAddr)>>;
}

/// Sockets belong to the thread that awaited their creation.
pub trait Network: Send + Sync {
    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>>;

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;

    fn bind_datagrams(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Datagrams>>>;

    /// Looks up `host:port`.
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;
}

/// Writes that bypass the page cache have an address, offset and length aligned to this.
pub const SECTOR_SIZE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reads a file that must exist.
    Read,
    /// Reads and writes, creating the file if it is missing.
    Write,
    /// As `Write`, for whole aligned sectors only. Bypasses the page cache where that is possible.
    WriteSectors,
}

/// Blocking file access. A change is durable only after the file, or for a name its directory,
/// has been synced.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;

    /// Creates the directory and its parents, readable by this user alone.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, sorted.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory and all that is in it.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;

    fn sync_directory(&self, path: &Path) -> io::Result<()>;

    fn free_bytes(&self, path: &Path) -> io::Result<u64>;

    /// Locks a file until the guard is dropped. Fails with `WouldBlock` if another holds it.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Debug + Send + Sync>>;
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Fills `into`, or fails with `UnexpectedEof`.
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<()>;

    /// Writes all the parts, one after the other.
    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;

    fn set_size(&self, size: u64) -> io::Result<()>;

    /// `fdatasync`.
    fn sync(&self) -> io::Result<()>;
}
