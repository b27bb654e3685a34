//! A running node: the state that its tasks share, and its start and end.
//!
//! Locks are taken in the order `state`, `acknowledgements`, `names`. `view` and a link's outbox
//! come last, and are never held during a call to the application.

mod acknowledgements;
mod admission;
mod boot;
mod connection;
mod dialer;
mod gossip;
mod handshake;
mod message;
mod names;
mod peers;
mod port;
mod replication;
mod targets;
mod upkeep;
mod view;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::time::{Instant, timeout};

use crate::founding::Founding;
use crate::host::Host;
use crate::id::RunId;
use crate::ledger::{Ledger, Record};
use crate::map::Transients;
use crate::membership::Command;
use crate::roster::Roster;
use crate::{
    Application, Boot, Config, Event, Lane, Link, NodeId, Refused, StartError, Store, Stored,
};
use acknowledgements::Acknowledgements;
use boot::Progress;
use message::Message;
pub use names::NameGuard;
use names::Names;
use peers::Peer;
use port::Port;
use targets::Targets;
use view::View;

/// Time for peers to take what is queued and hang up. A frozen one must not delay a shutdown.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a lasting trouble is logged again.
const COMPLAINT_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct Node {
    pub id: NodeId,
    pub boot: Boot,
    run: RunId,
    config: Config,
    host: Host,
    store: Arc<dyn Store>,
    application: OnceLock<Arc<dyn Application>>,
    /// Set at start, if there is a secret.
    port: OnceLock<Port>,
    state: Mutex<State>,
    acknowledgements: Mutex<Acknowledgements>,
    names: Mutex<Names>,
    pub view: RwLock<View>,
    /// When each kind of trouble was last logged.
    complaints: Mutex<BTreeMap<&'static str, Instant>>,
    wake_boot: Notify,
    wake_dialer: Notify,
    // These are not `watch` channels, which wake their waiters in random order.
    pub outcome: SetOnce<Result<(), Refused>>,
    stopped: SetOnce<()>,
}

/// Changes to this reach the store, the links and the application in one and the same order.
struct State {
    ledger: Ledger,
    transients: Transients,
    roster: Roster,
    peers: BTreeMap<NodeId, Peer>,
    links_made: u64,
    targets: Targets,
    founding: Founding,
    progress: Progress,
}

impl Node {
    pub async fn open(
        config: Config,
        host: Host,
        store: Arc<dyn Store>,
        stored: Stored,
    ) -> Result<Node, StartError> {
        config.check()?;
        let mut ledger = Ledger::load(&stored).map_err(StartError::Unreadable)?;

        let (id, boot) = match ledger.identity {
            Some((id, Boot(last))) => (id, Boot(last.saturating_add(1))),
            None => (NodeId(host.random.next_u64()), Boot(1)),
        };
        let (record, _) = ledger.commit(Record {
            identity: Some((id, boot)),
            ..Record::default()
        });
        store.append(record).await.map_err(StartError::Store)?;

        let roster = Roster::read(&ledger.durable);
        Ok(Node {
            id,
            boot,
            run: RunId(host.random.next_u64()),
            view: RwLock::new(View::new(id, &roster)),
            state: Mutex::new(State {
                ledger,
                transients: Transients::default(),
                roster,
                peers: BTreeMap::new(),
                links_made: 0,
                targets: Targets::default(),
                founding: Founding::new(id, boot, &config.name, &config.advertise),
                progress: Progress::default(),
            }),
            config,
            host,
            store,
            application: OnceLock::new(),
            port: OnceLock::new(),
            acknowledgements: Mutex::default(),
            names: Mutex::default(),
            complaints: Mutex::default(),
            wake_boot: Notify::new(),
            wake_dialer: Notify::new(),
            outcome: SetOnce::new(),
            stopped: SetOnce::new(),
        })
    }

    pub async fn start(
        self: &Arc<Self>,
        application: Arc<dyn Application>,
    ) -> Result<(), StartError> {
        self.replay(application)?.wait().await;

        if let Some(secret) = &self.config.secret {
            self.open_port(secret).await?;
        }

        self.spawn(self.clone().become_ready());
        self.spawn(self.clone().keep_up());
        Ok(())
    }

    pub async fn leave(&self) {
        let _ = self.outcome.set(Err(Refused::Left));
        let _ = self.stopped.set(());

        // The bulk lane is served last, so the farewell follows all that is queued.
        let links: Vec<Link> = self.state.lock().links().cloned().collect();
        for link in &links {
            link.enqueue(Lane::Bulk, Message::Farewell.to_packet());
        }

        let all_ended = || join_all(links.iter().map(Link::ended));
        if timeout(FAREWELL_TIMEOUT, all_ended()).await.is_err() {
            links.iter().for_each(Link::reset);
            let _ = timeout(FAREWELL_TIMEOUT, all_ended()).await;
        }

        if let Some(port) = self.port.get() {
            let (done, left) = oneshot::channel();
            let _ = port.detector.send(Command::Leave(done));
            let _ = left.await;
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.outcome.get(), Some(Ok(())))
    }

    pub fn snapshot(&self) -> Record {
        self.state.lock().ledger.snapshot()
    }

    /// Runs a task until it ends or the node leaves.
    fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let node = self.clone();

        self.host.spawn(async move {
            tokio::select! {
                biased;
                _ = node.stopped.wait() => {}
                () = task => {}
            }
        });
    }

    /// Runs a task to its end, on the caller's arbiter if it has one.
    fn spawn_here(&self, task: impl Future<Output = ()> + Send + 'static) {
        let arbiter = self.host.spawner.current_arbiter().unwrap_or(0);
        self.host.spawn_on(arbiter, || task);
    }

    /// Takes the state only as proof of its lock, which keeps events in order.
    fn tell(&self, _locked: &State, event: Event) {
        if let Some(application) = self.application.get() {
            application.event(event);
        }
    }

    fn wall_time_us(&self) -> u64 {
        let since_epoch = self.host.clock.now().duration_since(SystemTime::UNIX_EPOCH);
        since_epoch.unwrap_or_default().as_micros() as u64
    }

    /// Whether it is time to log this kind of trouble again.
    fn may_complain(&self, trouble: &'static str) -> bool {
        let mut complaints = self.complaints.lock();
        let last = complaints.get(trouble);

        let due = last.is_none_or(|last| last.elapsed() >= COMPLAINT_PERIOD);
        if due {
            complaints.insert(trouble, Instant::now());
        }
        due
    }
}
