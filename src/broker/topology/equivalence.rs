//! Compares a declaration with what exists, by RabbitMQ's rules and in its words.

use std::fmt::Display;

use crate::broker::{Error, Resource};
use crate::message::{Table, Value};

/// Holds the way to name what is being compared, should it differ.
pub struct Comparison<R: Fn() -> Resource>(pub R);

impl<R: Fn() -> Resource> Comparison<R> {
    pub fn property<T: PartialEq + Display>(
        &self,
        name: &'static str,
        received: T,
        current: T,
    ) -> Result<(), Error> {
        match received == current {
            true => Ok(()),
            false => Err(self.differs(name, format!("'{received}'"), format!("'{current}'"))),
        }
    }

    pub fn arguments(
        &self,
        names: impl IntoIterator<Item = &'static str>,
        received: &Table,
        current: &Table,
    ) -> Result<(), Error> {
        for name in names {
            let (received, current) = match (received.get(name), current.get(name)) {
                (None, None) => continue,
                (Some(received), Some(current)) if class(received) == class(current) => {
                    self.property(name, show(received), show(current))?;
                    continue;
                }
                (received, current) => (describe(received), describe(current)),
            };
            return Err(self.differs(name, received, current));
        }
        Ok(())
    }

    fn differs(&self, argument: &'static str, received: String, current: String) -> Error {
        Error::Inequivalent {
            argument,
            resource: self.0(),
            received,
            current,
        }
    }
}

/// Integers of any width are alike.
fn class(value: &Value) -> &'static str {
    value.as_integer().map_or(type_name(value), |_| "int")
}

fn describe(value: Option<&Value>) -> String {
    match value {
        Some(value) => format!("the value '{}' of type '{}'", show(value), type_name(value)),
        None => "none".into(),
    }
}

pub fn show(value: &Value) -> String {
    let text = value
        .as_bytes()
        .map(|bytes| String::from_utf8_lossy(bytes).into_owned());

    text.or_else(|| value.as_integer().map(|number| number.to_string()))
        .or_else(|| value.as_bool().map(|flag| flag.to_string()))
        .unwrap_or_else(|| format!("{value:?}"))
}

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Timestamp(_) => "timestamp",
        Value::String(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
        Value::Void => "void",
    }
}
