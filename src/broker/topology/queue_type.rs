//! Reads a new queue's type from its arguments, and places it if it is mirrored.

use super::equivalence::{show, type_name};
use crate::broker::catalog::{Mirrored, QueueRecord};
use crate::broker::{Client, Error};
use crate::log::Placement;
use crate::message::Value;

pub const QUEUE_TYPE: &str = "x-queue-type";
pub const GROUP_SIZE: &str = "x-quorum-initial-group-size";
pub const LEADER_LOCATOR: &str = "x-queue-leader-locator";

const GROUP_SIZE_DEFAULT: usize = 3;

pub fn queue_type(record: &QueueRecord) -> String {
    record
        .arguments
        .get(QUEUE_TYPE)
        .map_or("classic".into(), show)
}

impl Client {
    pub(super) async fn settle_type(&self, record: &mut QueueRecord) -> Result<(), Error> {
        match self.text_argument(record, QUEUE_TYPE)? {
            None | Some(b"classic") => Ok(()),
            Some(b"quorum") => self.place_mirrored(record).await,
            Some(_) => {
                let reason = format!("\"unsupported queue type '{}'\"", queue_type(record));
                Err(self.invalid(record, QUEUE_TYPE, reason))
            }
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

        let size = match record
            .arguments
            .get(GROUP_SIZE)
            .map(|value| (value, value.as_integer()))
        {
            None => GROUP_SIZE_DEFAULT,
            Some((_, Some(size @ 1..))) => size as usize,
            Some((_, Some(0))) => {
                return Err(self.invalid(record, GROUP_SIZE, "{value_zero,0}".into()));
            }
            Some((_, Some(size))) => {
                return Err(self.invalid(record, GROUP_SIZE, format!("{{value_negative,{size}}}")));
            }
            Some((value, None)) => return Err(self.unacceptable(record, GROUP_SIZE, value)),
        };
        if self.is_balanced(record)? {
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

    pub(super) fn is_balanced(&self, record: &QueueRecord) -> Result<bool, Error> {
        match self.text_argument(record, LEADER_LOCATOR)? {
            None | Some(b"client-local") => Ok(false),
            Some(b"balanced" | b"least-leaders" | b"random") => Ok(true),
            Some(_) => {
                let reason = "invalid_queue_locator_arg".into();
                Err(self.invalid(record, LEADER_LOCATOR, reason))
            }
        }
    }

    fn text_argument<'a>(
        &self,
        record: &'a QueueRecord,
        name: &'static str,
    ) -> Result<Option<&'a [u8]>, Error> {
        match record.arguments.get(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(other) => Err(self.unacceptable(record, name, other)),
        }
    }

    fn unacceptable(&self, record: &QueueRecord, argument: &'static str, value: &Value) -> Error {
        self.invalid(
            record,
            argument,
            format!("{{unacceptable_type,{}}}", type_name(value)),
        )
    }

    fn invalid(&self, record: &QueueRecord, argument: &'static str, reason: String) -> Error {
        Error::InvalidArgument {
            argument,
            resource: self.queue_resource(&record.name),
            reason,
        }
    }
}
