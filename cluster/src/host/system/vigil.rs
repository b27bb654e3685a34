//! Keeps an arbiter polling between events that come close together. Waking an idle core takes
//! longer than handling a message, above all in a virtual machine.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Events further apart than this start no vigil, so a quiet node spends nothing on it.
const GAP_MAX: Duration = Duration::from_micros(300);

thread_local! {
    static LAST_EVENT: Cell<Option<Instant>> = const { Cell::new(None) };
    static IS_KEPT: Cell<bool> = const { Cell::new(false) };
}

fn was_recently_busy() -> bool {
    LAST_EVENT.get().is_some_and(|at| at.elapsed() < GAP_MAX)
}

/// Must be called from a task on an arbiter.
pub(super) fn note_event() {
    if was_recently_busy() && !IS_KEPT.replace(true) {
        tokio::task::spawn_local(keep());
    }
    LAST_EVENT.set(Some(Instant::now()));
}

async fn keep() {
    while was_recently_busy() {
        // Sockets and other tasks go first, and then any thread that wants this core.
        tokio::task::yield_now().await;
        std::thread::yield_now();
    }
    IS_KEPT.set(false);
}
