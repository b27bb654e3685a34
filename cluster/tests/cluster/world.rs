//! Starts, stops and cuts off simulated nodes, and runs time until a condition holds.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tracing::subscriber::DefaultGuard;
use warren_cluster::host::simulation::{self, MemoryDisk, SimulatedClock};
use warren_cluster::{Cluster, Config, Refused, Secret, Write};

use crate::application::{MemoryStore, Recorder, bytes};

pub const TRIO: [&str; 3] = ["a", "b", "c"];

/// In simulated time.
const PATIENCE: Duration = Duration::from_secs(30);

static SECRET: LazyLock<Secret> = LazyLock::new(|| Secret::new(b"shared"));

/// A node named after its machine, whose one default says which node founded the cluster.
pub fn config(name: &str, join: &[&str]) -> Config {
    Config {
        name: name.into(),
        bind: ([0, 0, 0, 0], 25672).into(),
        advertise: format!("{name}:25672"),
        join: join.iter().map(|name| format!("{name}:25672")).collect(),
        secret: Some(SECRET.clone()),
        force_boot: false,
        founding_entries: vec![(bytes("founder"), bytes(name))],
    }
}

/// Tracing turns a log line off for the whole process if a thread with no subscriber reaches it
/// first. So every test that runs nodes first gives all threads one.
pub fn subscribe_all_threads() {
    static ONCE: Once = Once::new();

    ONCE.call_once(|| tracing_subscriber::fmt().with_writer(io::sink).init());
}

type Job = Box<dyn FnOnce(Cluster) -> LocalBoxFuture<'static, ()>>;

/// One boot of a node.
#[derive(Clone)]
pub struct Running {
    pub cluster: Cluster,
    pub recorder: Arc<Recorder>,
    pub clock: SimulatedClock,
    jobs: mpsc::UnboundedSender<Job>,
}

#[derive(Default)]
struct Machine {
    next_boot: Option<(Config, u64)>,
    store: MemoryStore,
    running: Option<Running>,
}

pub struct World {
    pub sim: turmoil::Sim<'static>,
    machines: BTreeMap<&'static str, Rc<RefCell<Machine>>>,
    next_seed: u64,
    log: Log,
    _logging: DefaultGuard,
}

impl World {
    pub fn new(seed: u64) -> World {
        subscribe_all_threads();
        let log = Log::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().without_time();
        let subscriber = subscriber.with_writer(move || writer.clone()).finish();

        let sim = turmoil::Builder::new()
            .rng_seed(seed)
            .tick_duration(Duration::from_millis(2))
            .max_message_latency(Duration::from_millis(20))
            .simulation_duration(Duration::MAX)
            .build();

        println!("seed {seed}");
        World {
            sim,
            machines: BTreeMap::new(),
            next_seed: seed << 16,
            log,
            _logging: tracing::subscriber::set_default(subscriber),
        }
    }

    /// Three nodes, ready and fully linked.
    pub fn trio(seed: u64) -> World {
        let mut world = World::new(seed);
        for name in TRIO {
            world.start(name, &TRIO);
        }

        world.until_whole(&TRIO);
        world
    }

    pub fn start(&mut self, name: &'static str, join: &[&str]) {
        self.start_with(name, config(name, join));
    }

    pub fn start_with(&mut self, name: &'static str, config: Config) {
        let is_known = self.machines.contains_key(name);
        let machine = self.machines.entry(name).or_default().clone();
        self.next_seed += 1;
        machine.borrow_mut().next_boot = Some((config, self.next_seed));

        if is_known {
            self.sim.bounce(name);
        } else {
            self.sim.host(name, move || run_node(machine.clone()));
        }
        self.until("it starts", |w| w.machines[name].borrow().running.is_some());
    }

    pub fn crash(&mut self, name: &str) {
        self.sim.crash(name);

        let mut machine = self.machines[name].borrow_mut();
        machine.running = None;
        machine.store = machine.store.after_crash();
    }

    pub fn store(&self, name: &str) -> MemoryStore {
        self.machines[name].borrow().store.clone()
    }

    /// Swaps the disk of a crashed node, and returns the old one.
    pub fn swap_store(&mut self, name: &str, store: MemoryStore) -> MemoryStore {
        std::mem::replace(&mut self.machines[name].borrow_mut().store, store)
    }

    pub fn node(&self, name: &str) -> Running {
        self.machines[name].borrow().running.clone().unwrap()
    }

    pub fn value(&self, name: &str, key: &str) -> Option<String> {
        self.node(name).recorder.value(key)
    }

    pub fn sees_up(&self, observer: &str, name: &str) -> bool {
        let members = self.node(observer).cluster.members();
        members
            .iter()
            .any(|member| member.name == name && member.up)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.log.0.lock()).into_owned()
    }

    /// Starts a job on a node.
    pub fn spawn<F: Future + 'static>(
        &self,
        name: &str,
        job: impl FnOnce(Cluster) -> F + 'static,
    ) -> oneshot::Receiver<F::Output> {
        let (done, result) = oneshot::channel();
        let job = |cluster| job(cluster).map(|out| drop(done.send(out))).boxed_local();

        assert!(self.node(name).jobs.send(Box::new(job)).is_ok());
        result
    }

    #[track_caller]
    pub fn finish<T>(&mut self, mut result: oneshot::Receiver<T>) -> T {
        self.until("a job ends", |_| !result.is_empty());
        result.try_recv().unwrap()
    }

    #[track_caller]
    pub fn run<T: 'static>(
        &mut self,
        name: &str,
        job: impl AsyncFnOnce(Cluster) -> T + 'static,
    ) -> T {
        self.finish(self.spawn(name, async |cluster| job(cluster).await))
    }

    #[track_caller]
    pub fn write(&mut self, name: &str, write: Write) {
        self.run(name, async |cluster| {
            cluster.write(vec![write]).await.unwrap()
        });
    }

    #[track_caller]
    pub fn ready(&mut self, name: &str) -> Result<(), Refused> {
        self.run(name, async |cluster| cluster.ready().await)
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut(&World) -> bool) {
        let deadline = self.sim.elapsed() + PATIENCE;

        while !condition(self) {
            let in_time = self.sim.elapsed() < deadline;
            assert!(in_time, "waited in vain until {what}\n{}", self.log());
            self.sim.step().unwrap();
        }
    }

    /// Until these nodes are ready, linked to each other, and agree that they are the roster.
    #[track_caller]
    pub fn until_whole(&mut self, names: &[&str]) {
        self.until("the cluster is whole", |world| {
            let roster = world.node(names[0]).cluster.members();

            roster.len() == names.len()
                && names.iter().all(|name| {
                    let cluster = world.node(name).cluster;
                    let linked = roster.iter().filter_map(|member| cluster.link(member.id));

                    cluster.awaited().is_none()
                        && cluster.members() == roster
                        && linked.filter(|link| link.is_open()).count() == names.len() - 1
                })
        });
    }

    /// Lets simulated time pass, to show that something does not happen.
    pub fn pass(&mut self, duration: Duration) {
        let end = self.sim.elapsed() + duration;
        while self.sim.elapsed() < end {
            self.sim.step().unwrap();
        }
    }
}

async fn run_node(machine: Rc<RefCell<Machine>>) -> turmoil::Result {
    let (config, seed) = machine.borrow_mut().next_boot.take().unwrap();
    let store = machine.borrow().store.clone();

    let clock = SimulatedClock::default();
    let mut host = simulation::host(seed, MemoryDisk::default());
    host.clock = Arc::new(clock.clone());

    let cluster = Cluster::open(config, host, Arc::new(store.clone()), store.stored()).await?;
    let recorder = Arc::new(Recorder::default());
    cluster.start(recorder.clone()).await?;

    let (jobs, mut waiting) = mpsc::unbounded_channel::<Job>();
    machine.borrow_mut().running = Some(Running {
        cluster: cluster.clone(),
        recorder,
        clock,
        jobs,
    });

    while let Some(job) = waiting.recv().await {
        tokio::task::spawn_local(job(cluster.clone()));
    }
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
