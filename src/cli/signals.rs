//! The ways in which a process is asked to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// Resolves on SIGTERM or SIGINT and, if `with_stdin`, at the end of standard input.
///
/// Signals are caught from this call on, so one that comes before the first poll is not lost.
pub fn stop_signal(with_stdin: bool) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let (ended, stdin_ended) = oneshot::channel();
    if with_stdin {
        // Not on the runtime's blocking pool, whose shutdown would wait for the read.
        std::thread::Builder::new()
            .name("stdin".into())
            .spawn(move || {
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
