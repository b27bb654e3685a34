//! The ways in which a process is asked to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, process, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// What a shell reports for a command that Ctrl-C ended.
const EXIT_INTERRUPTED: i32 = 130;

/// Lets a command that blocks stop at a point of its own choice.
pub struct Interruption(Arc<AtomicBool>);

impl Interruption {
    /// From here on, a first SIGINT or SIGTERM is only noted, and a second exits at once.
    pub fn watch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let first = {
            let _context = runtime.enter();
            stop_signal(false)?
        };

        let interrupted = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&interrupted);
        let watch = async move {
            first.await;
            flag.store(true, Ordering::Relaxed);

            if let Ok(second) = stop_signal(false) {
                second.await;
                process::exit(EXIT_INTERRUPTED);
            }
        };
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || runtime.block_on(watch))?;

        Ok(Self(interrupted))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Resolves on SIGTERM or SIGINT and, if `with_stdin`, at the end of standard input.
///
/// Signals are caught from this call on, so one that comes before the first poll is not lost.
pub fn stop_signal(with_stdin: bool) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let (ended, stdin_ended) = oneshot::channel();
    if with_stdin {
        // Not on the runtime's blocking pool, whose shutdown would wait for the read.
        thread::Builder::new().name("stdin".into()).spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = ended.send(());
        })?;
    }

    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Ok(()) = stdin_ended => {}
        }
    })
}
