//! Brings a machine, and its replica if it is mirrored, back from a snapshot and later records.

use std::io;

use warren_cluster::group::Replica;

use super::{MIRRORED, StateMachine, take_effect};
use crate::storage::{LogId, Recover, Storage};

pub struct Replay<M> {
    pub(super) machine: M,
    pub(super) is_mirrored: bool,
    pub(super) replica: Option<Replica>,
    pub(super) storage: Storage,
}

impl<M: StateMachine> Recover for Replay<M> {
    fn restore(storage: &Storage, log: LogId, snapshot: Option<&[u8]>) -> io::Result<Self> {
        let (machine, replica) = match snapshot {
            None => (M::new(storage, log), None),
            Some([MIRRORED, rest @ ..]) => {
                let mut rest = rest;
                let replica = Replica::restore(&mut rest)?;
                (M::restore(storage, log, rest)?, Some(replica))
            }
            Some(snapshot) => (M::restore(storage, log, snapshot)?, None),
        };

        Ok(Self {
            machine,
            is_mirrored: replica.is_some(),
            replica: replica.flatten(),
            storage: storage.clone(),
        })
    }

    fn replay(&mut self, record: &[u8]) -> io::Result<()> {
        if let [MIRRORED, record @ ..] = record {
            self.is_mirrored = true;

            // After a gap, only peers can say what is true. A replica with none makes do.
            let is_alone = self.replica.as_ref().is_some_and(Replica::is_alone);
            if self.storage.has_lost_records() && !is_alone {
                return Ok(());
            }

            let mut effects = Vec::new();
            Replica::replay(&mut self.replica, record, &mut effects)?;
            for effect in effects {
                take_effect(&mut self.machine, effect, drop)?;
            }
        } else {
            self.machine.apply(M::decode(record, &[])?);
        }
        self.machine.store().page_blocking()
    }
}
