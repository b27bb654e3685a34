//! Real sockets and name lookup.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, oneshot};

use super::pool::{Pool, THREADS_MAX};
use crate::host::{Accepted, Datagrams, Listener, Network, Stream};

/// Room for a crowd of clients that all reconnect at once.
const BACKLOG: u32 = 4096;

/// A dead name server holds a lookup for many seconds, and the disk must keep some threads.
const LOOKUPS_MAX: usize = THREADS_MAX / 2;

pub(super) struct SystemNetwork {
    pool: Arc<Pool>,
    lookups: Arc<Semaphore>,
}

impl SystemNetwork {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        let lookups = Arc::new(Semaphore::new(LOOKUPS_MAX));
        Self { pool, lookups }
    }
}

impl Network for SystemNetwork {
    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;

            Ok(Box::new(socket.listen(BACKLOG)?) as Box<dyn Listener>)
        })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }

    fn bind_datagrams(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Datagrams>>> {
        Box::pin(async move { Ok(Box::new(UdpSocket::bind(address).await?) as Box<dyn Datagrams>) })
    }

    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move {
            if let Ok(literal) = address.parse() {
                return Ok(vec![literal]);
            }

            // The job holds the permit, because it outlives a caller that gives up.
            let permit = self.lookups.clone().acquire_owned().await;
            let address = address.to_owned();
            let (done, found) = oneshot::channel();
            self.pool.run(Box::new(move || {
                let _ = done.send(address.to_socket_addrs().map(Iterator::collect));
                drop(permit);
            }));

            found.await.map_err(io::Error::other)?
        })
    }
}

fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

impl Listener for TcpListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<Accepted>> {
        Box::pin(async {
            let (stream, peer) = TcpListener::accept(self).await?;
            let stream = stream.into_std()?;
            let open = Box::new(|| without_delay(TcpStream::from_std(stream)?));

            Ok(Accepted { peer, open })
        })
    }
}

impl Datagrams for UdpSocket {
    fn send_to<'a>(&'a self, bytes: &'a [u8], to: SocketAddr) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { UdpSocket::send_to(self, bytes, to).await.map(drop) })
    }

    fn receive<'a>(&'a self, into: &'a mut [u8]) -> BoxFuture<'a, io::Result<(usize, SocketAddr)>> {
        Box::pin(self.recv_from(into))
    }
}
