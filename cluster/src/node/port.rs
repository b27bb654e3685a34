//! Opens the cluster port, and starts the tasks that need it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::sleep;

use super::{Node, gossip};
use crate::host::Listener;
use crate::link::tls::Tls;
use crate::membership::{Command, Detector, Observer};
use crate::{Boot, NodeId, Secret, StartError};

/// Bounds what strangers can make this node hold, with room for a whole cluster to call at once.
const HANDSHAKES_MAX: usize = 64;

/// Accepting fails when file descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Port {
    pub detector: mpsc::UnboundedSender<Command>,
    pub gossip: mpsc::UnboundedSender<gossip::Input>,
}

impl Node {
    pub(super) async fn open_port(self: &Arc<Self>, secret: &Secret) -> Result<(), StartError> {
        let tls = Tls::new(secret).map_err(|error| StartError::Setup(io::Error::other(error)))?;
        let tls = Arc::new(tls);

        // Until the port is set, a failure drops these senders, which stops the tasks.
        let (detector, commands) = mpsc::unbounded_channel();
        let (gossip, inputs) = mpsc::unbounded_channel();
        let (alive, reports) = mpsc::unbounded_channel();
        let (open, opened) = oneshot::channel();

        let watcher = Watcher {
            node: self.clone(),
            alive,
        };
        self.start_detector(secret.clone(), commands, watcher)
            .await?;
        self.start_listener(tls.clone(), opened).await?;

        let _ = self.port.set(Port { detector, gossip });
        let _ = open.send(());

        self.spawn(self.clone().follow_detector(reports));
        self.spawn(self.clone().spread_facts(inputs));
        self.spawn(self.clone().dial_peers(tls));
        Ok(())
    }

    async fn start_detector(
        self: &Arc<Self>,
        secret: Secret,
        commands: mpsc::UnboundedReceiver<Command>,
        watcher: Watcher,
    ) -> Result<(), StartError> {
        let (node, (report, bound)) = (self.clone(), oneshot::channel());

        let task = move || async move {
            match node.host.network.bind_datagrams(node.config.bind).await {
                Ok(socket) => {
                    let _ = report.send(Ok(()));
                    let (identity, random) = ((node.id, node.boot), node.host.random.clone());
                    let detector = Detector::new(identity, &secret, socket, random);
                    detector.run(commands, &watcher).await;
                }
                Err(error) => drop(report.send(Err(error))),
            }
        };

        let spawned = self.host.spawn_thread("membership", task);
        spawned.map_err(StartError::Setup)?;
        self.await_bound(bound).await
    }

    /// Binds at once, but accepts only after `opened`.
    async fn start_listener(
        self: &Arc<Self>,
        tls: Arc<Tls>,
        opened: oneshot::Receiver<()>,
    ) -> Result<(), StartError> {
        let (node, (report, bound)) = (self.clone(), oneshot::channel());

        self.spawn(async move {
            match node.host.network.listen(node.config.bind).await {
                Ok(listener) => {
                    let _ = report.send(Ok(()));
                    if opened.await.is_ok() {
                        node.accept_peers(&*listener, &tls).await;
                    }
                }
                Err(error) => drop(report.send(Err(error))),
            }
        });

        self.await_bound(bound).await
    }

    async fn await_bound(
        &self,
        bound: oneshot::Receiver<io::Result<()>>,
    ) -> Result<(), StartError> {
        let address = self.config.bind;

        match bound.await {
            Ok(bound) => bound.map_err(|cause| StartError::PortBusy { address, cause }),
            Err(stopped) => Err(StartError::Setup(io::Error::other(stopped))),
        }
    }

    async fn accept_peers(self: &Arc<Self>, listener: &dyn Listener, tls: &Arc<Tls>) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));

        loop {
            match listener.accept().await {
                Ok(accepted) => {
                    let Ok(permit) = handshakes.clone().try_acquire_owned() else {
                        continue;
                    };

                    let (node, tls) = (self.clone(), tls.clone());
                    self.spawn(async move {
                        node.answer(&tls, accepted).await;
                        drop(permit);
                    });
                }
                Err(error) => {
                    if self.may_complain("accept") {
                        tracing::warn!(%error, "cannot accept on the cluster port");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn follow_detector(self: Arc<Self>, mut reports: mpsc::UnboundedReceiver<Alive>) {
        while let Some(alive) = reports.recv().await {
            self.handle_alive(&alive);
        }
    }
}

type Alive = BTreeMap<NodeId, Boot>;

/// Keeps the detector's thread away from the map's lock and from the application.
struct Watcher {
    node: Arc<Node>,
    alive: mpsc::UnboundedSender<Alive>,
}

impl Observer for Watcher {
    fn alive(&self, peers: Alive) {
        let _ = self.alive.send(peers);
    }

    fn heard(&self, node: NodeId, boot: Boot) {
        let view = self.node.view.read();
        if let Some(link) = view.admitted.get(&node).filter(|l| l.peer_boot() == boot) {
            link.mark_heard();
        }
    }
}
