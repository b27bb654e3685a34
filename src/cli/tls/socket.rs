//! A client's socket, with or without TLS, whether it blocks or not.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::ClientConnection;

use super::Connector;

/// The most that one read from the network can yield: what rustls buffers, and then some.
const YIELD_SIZE_MAX: usize = 128 << 10;

pub struct Socket {
    stream: TcpStream,
    session: Option<Box<ClientConnection>>,
    is_blocking: bool,
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self {
            stream,
            session: None,
            is_blocking: true,
        }
    }
}

impl Socket {
    /// Tries each address that `HOST:PORT` stands for. Reads and writes wait for `timeout` at most.
    pub fn connect(
        address: &str,
        tls: Option<&Connector>,
        connect_timeout: Duration,
        timeout: Duration,
    ) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for candidate in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, connect_timeout));
        }

        let stream = outcome?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        match tls {
            Some(connector) => connector.secure(stream),
            None => Ok(stream.into()),
        }
    }

    pub(super) fn secured(stream: TcpStream, session: ClientConnection) -> Self {
        Self {
            session: Some(session.into()),
            ..stream.into()
        }
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub fn set_nonblocking(&mut self, is_on: bool) -> io::Result<()> {
        self.is_blocking = !is_on;
        self.stream.set_nonblocking(is_on)
    }

    /// Whether bytes that were written still wait for `flush`.
    pub fn has_output(&self) -> bool {
        self.session.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

impl Read for Socket {
    /// Given at least 128 KiB of room, it keeps nothing back that polling the stream would miss.
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.session else {
            return self.stream.read(into);
        };

        let mut filled = 0;
        loop {
            match session.reader().read(&mut into[filled..]) {
                Ok(0) => return Ok(filled),
                Ok(size) => {
                    filled += size;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) if filled > 0 => return Ok(filled),
                Err(error) => return Err(error),
            }

            if filled > 0 && (self.is_blocking || into.len() - filled < YIELD_SIZE_MAX) {
                return Ok(filled);
            }
            match session.read_tls(&mut self.stream) {
                Err(_) if filled > 0 => return Ok(filled),
                outcome => outcome?,
            };
            session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let Some(session) = &mut self.session else {
            return self.stream.write(bytes);
        };

        // These bytes are taken whatever happens. A failure shows again at the next flush.
        let size = session.writer().write(bytes)?;
        let _ = self.flush();
        Ok(size)
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(session) = self.session.as_mut().filter(|tls| tls.wants_write()) {
            session.write_tls(&mut self.stream)?;
        }
        Ok(())
    }
}
