//! Reads a new queue's type from its arguments, and places it if it is mirrored.

use super::arguments::{GROUP_SIZE, LEADER_LOCATOR, check_queue_arguments, unacceptable};
use super::equivalence::show;
use crate::broker::catalog::{Mirrored, QUEUE_TYPE, QueueRecord, QueueType};
use crate::broker::{Client, Error};
use crate::log::Placement;
use crate::message::Value;

const GROUP_SIZE_DEFAULT: usize = 3;

/// The type that a declaration asks for, which may be none that exists.
pub fn asked_type(record: &QueueRecord) -> String {
    match record.arguments.get(QUEUE_TYPE).map(show) {
        Some(name) if name != "undefined" => name,
        _ => QueueType::Classic.name().into(),
    }
}

impl Client {
    pub(super) async fn settle_type(&self, record: &mut QueueRecord) -> Result<(), Error> {
        let resource = || self.queue_resource(&record.name);
        let invalid = |reason| Error::InvalidArgument {
            argument: QUEUE_TYPE,
            resource: resource(),
            reason,
        };

        let kind = match record.arguments.get(QUEUE_TYPE) {
            None => QueueType::Classic,
            Some(Value::String(_)) => {
                let name = asked_type(record);
                QueueType::from_name(&name)
                    .ok_or_else(|| invalid(format!("\"unsupported queue type '{name}'\"")))?
            }
            Some(other) => return Err(invalid(unacceptable(other))),
        };
        check_queue_arguments(kind, &record.arguments, resource)?;

        match kind {
            QueueType::Classic => Ok(()),
            QueueType::Quorum => self.place_mirrored(record).await,
        }
    }

    async fn place_mirrored(&self, record: &mut QueueRecord) -> Result<(), Error> {
        let unfit = [
            (record.is_auto_delete, "auto-delete"),
            (record.owner.is_some(), "exclusive-owner"),
            (!record.is_durable, "non-durable"),
        ];
        if let Some((_, property)) = unfit.into_iter().find(|(is_set, _)| *is_set) {
            return Err(Error::InvalidProperty(
                property,
                self.queue_resource(&record.name),
            ));
        }

        let size = record.arguments.get(GROUP_SIZE).and_then(Value::as_integer);
        let size = size.map_or(GROUP_SIZE_DEFAULT, |size| size as usize);
        if self.is_balanced(record) {
            record.home = self.broker.least_led_node().await;
        }

        // So that the two sides of a partition can't both create it.
        let members = self.broker.cluster.members();
        if members.iter().filter(|member| member.up).count() <= members.len() / 2 {
            return Err(Error::NoMajorityToCreate(self.queue_resource(&record.name)));
        }

        let mut founders = vec![record.home];
        self.broker.add_replicas(&mut founders, size);
        let placement = Placement {
            generation: 0,
            replicas: founders.clone(),
            founders,
        };
        record.mirrored = Some(Mirrored { size, placement });
        Ok(())
    }

    pub(super) fn is_balanced(&self, record: &QueueRecord) -> bool {
        let locator = record.arguments.get(LEADER_LOCATOR).map(show);
        locator.is_some_and(|locator| locator != "client-local")
    }
}
