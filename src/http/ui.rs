//! The web UI's files, which are part of the binary.

use actix_web::web::ServiceConfig;

pub fn routes(_: &mut ServiceConfig) {}
