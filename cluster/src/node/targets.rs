//! The addresses that a node dials: when each is next due, and who last answered there. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::NodeId;

/// Nodes that start together find each other at once. The pause doubles from here.
const PAUSE_MIN: Duration = Duration::from_millis(20);

/// Bounds how long a healed partition goes unnoticed.
const PAUSE_MAX: Duration = Duration::from_millis(640);

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Answer {
    Silence,
    OtherCluster,
    /// A name may stand for several nodes.
    Nodes(BTreeSet<NodeId>),
}

#[derive(Default)]
pub(super) struct Targets(BTreeMap<String, Target>);

#[derive(Default)]
struct Target {
    answer: Option<Answer>,
    is_dialing: bool,
    due: Option<Instant>,
    pause: Duration,
}

impl Targets {
    /// `None` until the first attempt has ended.
    pub fn answer(&self, address: &str) -> Option<&Answer> {
        self.0.get(address)?.answer.as_ref()
    }

    /// Starts an attempt at each wanted address that is due. Returns those, and when to ask again.
    pub fn poll(
        &mut self,
        wanted: BTreeSet<String>,
        now: Instant,
    ) -> (Vec<String>, Option<Instant>) {
        let (mut started, mut waits) = (Vec::new(), Vec::new());

        for address in wanted {
            let target = self.0.entry(address.clone()).or_default();
            let due = target.due.unwrap_or(now);

            match target.is_dialing {
                true => {}
                false if due > now => waits.push(due),
                false => {
                    // An address that has not been wanted for a while gets a fresh start.
                    let pause = if now > due + PAUSE_MAX {
                        PAUSE_MIN
                    } else {
                        target.pause * 2
                    };
                    target.pause = pause.clamp(PAUSE_MIN, PAUSE_MAX);
                    target.due = Some(now + target.pause);
                    target.is_dialing = true;
                    started.push(address);
                }
            }
        }

        (started, waits.into_iter().min())
    }

    pub fn handle_answer(&mut self, address: &str, answer: Answer) {
        if let Some(target) = self.0.get_mut(address) {
            target.is_dialing = false;
            target.answer = Some(answer);
        }
    }

    /// Makes every address due now.
    pub fn hurry(&mut self) {
        for target in self.0.values_mut() {
            target.due = None;
            target.pause = Duration::ZERO;
        }
    }
}
