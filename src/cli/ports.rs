//! Explains why a port could not be opened, by naming the setting to change.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({setting}): {cause}. {}", self.remedy())]
pub struct ListenError {
    /// The key of the port's setting, such as `amqp_port`.
    pub setting: &'static str,
    pub address: SocketAddr,
    pub cause: io::Error,
}

impl ListenError {
    /// Makes the argument for a `map_err`.
    pub fn of(setting: &'static str, address: SocketAddr) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self {
            setting,
            address,
            cause,
        }
    }

    fn remedy(&self) -> String {
        if self.cause.kind() == ErrorKind::AddrNotAvailable {
            return "Set --bind to an address of this machine".into();
        }

        format!(
            "Set {} or {} to another port or to `off`, or move every port with --port-offset",
            self.setting,
            super::settings::variable_name(self.setting),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(kind: ErrorKind) -> String {
        ListenError::of("amqp_port", ([127, 0, 0, 1], 5672).into())(kind.into()).to_string()
    }

    #[test]
    fn busy_port_names_its_setting() {
        let text = explain(ErrorKind::AddrInUse);

        assert!(text.contains("127.0.0.1:5672 (amqp_port)"), "{text}");
        assert!(text.contains("WARREN_AMQP_PORT"), "{text}");
    }

    #[test]
    fn foreign_address_points_at_bind() {
        assert!(explain(ErrorKind::AddrNotAvailable).contains("--bind"));
    }
}
