//! `warren consume`. A message is acknowledged only once it has been written and, if the output is
//! a pipe, read from it.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread};

use super::Connection;
use crate::cli::Failure;
use crate::cli::amqp::{Channel, Delivery, Error, Event};
use crate::cli::arguments::{seconds, short_text};
use crate::cli::signals::Interruption;
use crate::cli::terminal::{escape, escape_json};
use crate::message::json::message_to_json;
use crate::message::{Excerpt, Message};

const PREFETCH_DEFAULT: u16 = 100;

/// How soon an interruption, a timeout or a closed pipe is noticed while nothing comes.
const TICK: Duration = Duration::from_millis(50);

/// The first pause for a pipe's reader, which is usually waiting already. It doubles up to a tick.
const READER_PAUSE_MIN: Duration = Duration::from_micros(10);

#[derive(clap::Args)]
pub struct Options {
    /// The queue
    #[arg(value_parser = short_text)]
    queue: String,

    /// Stop after this many messages, and fail if fewer come
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Stop when no message has come for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// How many messages to hold at once [default: 100, or 1 with --count]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    prefetch: Option<u16>,

    /// Print each message as a line of JSON, with its key and properties
    #[arg(long)]
    json: bool,

    /// Write no line break after a body
    #[arg(long, conflicts_with = "json")]
    no_newline: bool,

    #[command(flatten)]
    connection: Connection,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let mut channel = options.connection.open("warren consume")?;
    let output = Output::new()?;

    // With a prefetch of one, no message beyond the count is taken and then marked as redelivered.
    let usual = options.count.map_or(PREFETCH_DEFAULT, |_| 1);
    channel.consume(&options.queue, options.prefetch.unwrap_or(usual))?;
    let consumed = options.consume(&mut channel, &output)?;
    channel.close()?;

    match options.count {
        Some(count) if consumed < count => {
            Err(format!("consumed only {consumed} of {count} messages").into())
        }
        _ => Ok(()),
    }
}

impl Options {
    /// Returns how many messages it has acknowledged.
    fn consume(&self, channel: &mut Channel, output: &Output) -> Result<u64, Failure> {
        let (mut consumed, mut last) = (0, Instant::now());

        while self.count != Some(consumed) && !output.interruption.has_come() {
            match channel.next_within(TICK)? {
                Some(Event::Delivered(delivery)) => {
                    let written = output.write(&self.render(&delivery, output.is_terminal));
                    if !written.map_err(|error| format!("cannot write a message: {error}"))? {
                        break;
                    }

                    (consumed, last) = (consumed + 1, Instant::now());
                    if self.count == Some(consumed) {
                        channel.cancel()?;
                    }
                    channel.ack(delivery.tag);
                    channel.flush()?;
                }
                Some(Event::Cancelled) => return Err(Error::Cancelled.into()),
                _ if self.timeout.is_some_and(|it| last.elapsed() >= it) => break,
                _ if output.is_closed_within(Duration::ZERO)? => break,
                _ => {}
            }
        }
        Ok(consumed)
    }

    fn render(&self, delivery: &Delivery, is_for_terminal: bool) -> Vec<u8> {
        let text: Cow<[u8]> = if self.json {
            escape_json(&describe(delivery).to_string())
                .into_bytes()
                .into()
        } else if is_for_terminal {
            escape(&String::from_utf8_lossy(&delivery.body))
                .into_bytes()
                .into()
        } else {
            delivery.body[..].into()
        };

        let end = if self.no_newline { "" } else { "\n" };
        [&text, end.as_bytes()].concat()
    }
}

struct Output {
    is_terminal: bool,
    is_pipe: bool,
    interruption: Interruption,
}

impl Output {
    fn new() -> io::Result<Self> {
        Ok(Self {
            is_terminal: io::stdout().is_terminal(),
            is_pipe: FileType::from_raw_mode(fstat(io::stdout())?.st_mode) == FileType::Fifo,
            interruption: Interruption::watch()?,
        })
    }

    /// Returns whether the bytes have arrived. What lies unread in a pipe is lost when it closes.
    fn write(&self, bytes: &[u8]) -> io::Result<bool> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(false),
            other => other?,
        }

        let is_read = || Ok::<_, io::Error>(!self.is_pipe || ioctl_fionread(&stdout)? == 0);
        let mut pause = READER_PAUSE_MIN;
        while !is_read()? && !self.interruption.has_come() && !self.is_closed_within(pause)? {
            pause = TICK.min(pause * 2);
        }
        is_read()
    }

    fn is_closed_within(&self, patience: Duration) -> io::Result<bool> {
        let stdout = io::stdout();
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;

        // A hang-up is reported without being asked for.
        match poll(
            &mut [PollFd::new(&stdout, PollFlags::empty())],
            Some(&patience),
        ) {
            Err(Errno::INTR) => Ok(false),
            other => Ok(other? > 0),
        }
    }
}

fn describe(delivery: &crate::cli::amqp::Delivery) -> serde_json::Value {
    let message = Message {
        exchange: &delivery.exchange,
        routing_key: &delivery.routing_key,
        properties: &delivery.properties,
        body: &delivery.body,
        ..Message::default()
    };

    let mut shown = message_to_json(&Excerpt::new(&message, 0, usize::MAX), false);
    shown["redelivered"] = delivery.is_redelivered.into();
    shown
}
