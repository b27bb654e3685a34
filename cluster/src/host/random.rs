//! A cryptographic generator. Only its seed differs between a real machine and a simulation.

use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::StdRng;

use super::Random;

pub(super) struct Generator(pub(super) Mutex<StdRng>);

impl Random for Generator {
    fn fill(&self, bytes: &mut [u8]) {
        self.0.lock().fill_bytes(bytes);
    }
}
