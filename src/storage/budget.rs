//! The node-wide allowance for message bytes in memory.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Context;

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    exceeded: Arc<Notify>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            exceeded: Arc::default(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used() > self.limit
    }
}

/// One holder's part of a budget. It is given back on drop.
#[derive(Debug)]
pub struct Share {
    budget: Arc<Budget>,
    size: usize,
    pressure: Option<Pin<Box<OwnedNotified>>>,
}

impl Share {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            budget: budget.clone(),
            size: 0,
            pressure: None,
        }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn resize(&mut self, size: usize) {
        let Budget { limit, used, .. } = &*self.budget;

        if size < self.size {
            used.fetch_sub(self.size - size, Ordering::Relaxed);
        } else if size > self.size {
            let before = used.fetch_add(size - self.size, Ordering::Relaxed);
            if before <= *limit && before + size - self.size > *limit {
                self.budget.exceeded.notify_waiters();
            }
        }
        self.size = size;
    }

    /// Whether the holder should give back what it can. An idle holder is woken to hear it.
    pub fn poll_pressure(&mut self, context: &mut Context<'_>) -> bool {
        if self.size == 0 {
            return false;
        }

        let exceeded = &self.budget.exceeded;
        let mut was_exceeded = false;
        while self
            .pressure
            .get_or_insert_with(|| Box::pin(exceeded.clone().notified_owned()))
            .as_mut()
            .poll(context)
            .is_ready()
        {
            self.pressure = None;
            was_exceeded = true;
        }

        let floor = self.budget.limit / if was_exceeded { 2 } else { 1 };
        self.budget.used() > floor
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}
