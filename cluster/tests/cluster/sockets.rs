//! Three nodes on loopback, with real threads and time.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use warren_cluster::host::Host;
use warren_cluster::{Cluster, Config, Event, Frame, Lane, StartError, Stored};

use crate::application::{MemoryStore, Recorder, bytes, put};
use crate::world::{TRIO, config, subscribe_all_threads};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Node {
    cluster: Cluster,
    recorder: Arc<Recorder>,
    host: Host,
}

/// Holds an address that is free for both TCP and UDP.
fn reserve() -> (SocketAddr, (TcpListener, UdpSocket)) {
    loop {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = tcp.local_addr().unwrap();
        if let Ok(udp) = UdpSocket::bind(address) {
            return (address, (tcp, udp));
        }
    }
}

async fn start(name: &str, bind: SocketAddr, join: &[SocketAddr]) -> Result<Node, StartError> {
    let config = Config {
        bind,
        advertise: bind.to_string(),
        join: join.iter().map(SocketAddr::to_string).collect(),
        ..config(name, &[])
    };

    let (host, store) = (Host::system(1).unwrap(), Arc::new(MemoryStore::default()));
    let cluster = Cluster::open(config, host.clone(), store, Stored::default()).await?;
    let recorder = Arc::new(Recorder::default());
    cluster.start(recorder.clone()).await?;

    Ok(Node {
        cluster,
        recorder,
        host,
    })
}

async fn scenario() {
    let reserved = TRIO.map(|_| reserve());
    let addresses = reserved.each_ref().map(|(address, _)| *address);
    let busy = start("a", addresses[0], &[]).await;
    assert!(matches!(busy, Err(StartError::PortBusy { .. })));
    drop(reserved);

    let mut nodes = Vec::new();
    for (name, address) in TRIO.iter().zip(addresses) {
        nodes.push(start(name, address, &addresses).await.unwrap());
    }

    let started = Instant::now();
    for node in &nodes {
        node.cluster.ready().await.unwrap();
    }
    println!("ready after {:?}", started.elapsed());

    let [a, b, c] = &nodes[..] else {
        unreachable!()
    };
    a.cluster.write(vec![put("key", "value")]).await.unwrap();
    assert!(b.recorder.value("key").is_some() && c.recorder.value("key").is_some());

    // A peer whose arbiter stalls is not taken for frozen.
    let link = a.cluster.link(b.cluster.node_id()).unwrap();
    b.host
        .spawn(async { std::thread::sleep(Duration::from_secs(2)) });
    assert_eq!(link.request(bytes("0")).await, Ok(bytes("0")));

    // What is queued when a node leaves still arrives.
    let frame = Frame {
        envelope: bytes("envelope"),
        bodies: vec![vec![7; 1 << 20].into(); 8],
    };
    link.send(Lane::Bulk, frame.clone());
    a.cluster.leave().await;

    while b
        .recorder
        .count(|event| matches!(event, Event::NodeDown(_)))
        == 0
    {
        sleep(Duration::from_millis(5)).await;
    }
    assert!(*b.recorder.frames.lock() == [frame]);

    b.cluster.leave().await;
    c.cluster.leave().await;
}

#[test]
fn three_nodes_work_over_real_sockets() {
    subscribe_all_threads();
    let system = actix_rt::System::new();
    system.block_on(async { timeout(PATIENCE, scenario()).await.unwrap() });

    actix_rt::System::current().stop();
    system.run().unwrap();
}
