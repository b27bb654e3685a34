//! Permits for messages of any size. A connection has a few, and hands them out only while its
//! socket keeps up, which bounds what many consumers or fetches can pull in at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const PERMITS_PER_CONNECTION: usize = 8;

/// Given back on drop.
pub type Permit = OwnedSemaphorePermit;

pub struct Permits(Arc<Semaphore>);

impl Default for Permits {
    fn default() -> Self {
        Self(Semaphore::new(PERMITS_PER_CONNECTION).into())
    }
}

impl Permits {
    pub fn take(&self) -> Option<Permit> {
        self.0.clone().try_acquire_owned().ok()
    }
}
