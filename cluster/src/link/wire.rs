//! Moves a link's packets through its connection. Whatever is waiting goes out in one write.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncWrite};

use super::codec::{Decoder, Encoder};
use super::tls::SecureStream;
use super::{Link, Packet};

/// The most that one turn reads or writes. It spreads a system call over many packets, yet soon
/// lets other tasks and newer control packets in.
const TURN_SIZE: usize = 256 << 10;

pub(crate) struct Wire {
    stream: SecureStream,
    decoder: Decoder,
    encoder: Encoder,
    batch: Vec<u8>,
    batch_written: usize,
}

impl Wire {
    /// `preamble` is the end of the handshake, to be written before any packet.
    pub fn new(stream: SecureStream, preamble: Vec<u8>) -> Wire {
        Wire {
            stream,
            decoder: Decoder::default(),
            encoder: Encoder::default(),
            batch: preamble,
            batch_written: 0,
        }
    }

    /// Reads for one turn, and returns whether any bytes came. Packets that came before an error
    /// are still added.
    pub fn read(&mut self, context: &mut Context, packets: &mut Vec<Packet>) -> io::Result<bool> {
        let mut total = 0;

        while let Poll::Ready(bytes) = Pin::new(&mut self.stream).poll_fill_buf(context)? {
            let length = bytes.len();
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }

            self.decoder.decode(bytes, packets)?;
            Pin::new(&mut self.stream).consume(length);

            total += length;
            if total >= TURN_SIZE {
                context.waker().wake_by_ref();
                break;
            }
        }

        Ok(total > 0)
    }

    /// Writes for one turn. The task is woken when there is more to do.
    pub fn write(&mut self, context: &mut Context, link: &Link) -> io::Result<()> {
        link.dequeue(&mut self.encoder, context.waker());
        if self.poll_flush(context)?.is_pending() {
            return Ok(());
        }

        self.encoder.encode(&mut self.batch, TURN_SIZE);
        if self.poll_flush(context)?.is_ready() && !self.encoder.is_empty() {
            context.waker().wake_by_ref();
        }

        Ok(())
    }

    fn poll_flush(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while self.batch_written < self.batch.len() {
            let rest = &self.batch[self.batch_written..];
            match ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.batch_written += written,
            }
        }

        self.batch.clear();
        self.batch_written = 0;
        Pin::new(&mut self.stream).poll_flush(context)
    }
}
