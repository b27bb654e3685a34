//! RabbitMQ's management API: its paths, fields, status codes and rules of access.
//!
//! Changes are PUTs and DELETEs, or POSTs with a JSON content type. A browser sends none of these
//! for another site's page without asking first, and nothing here says yes.

mod body;
mod limits;
mod permissions;
mod policies;
mod users;
mod vhosts;

use actix_web::web::{self, Json};
use actix_web::{HttpResponse, Resource, ResponseError};

use super::error::ApiError;
use crate::broker::administration::Stored;

type Answer<T> = Result<Json<T>, ApiError>;
type Done = Result<HttpResponse, ApiError>;

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .configure(users::routes)
        .configure(vhosts::routes)
        .configure(permissions::routes)
        .configure(policies::routes)
        .configure(limits::routes);
}

/// Also answers with a slash at the end, as RabbitMQ does.
pub fn resource(path: &str) -> Resource {
    let refuse = async || -> HttpResponse { ApiError::WrongMethod.error_response() };
    web::resource([path.into(), format!("{path}/")]).default_service(web::to(refuse))
}

fn stored(stored: Stored) -> Done {
    match stored {
        Stored::Created => Ok(HttpResponse::Created().finish()),
        Stored::Replaced => done(),
    }
}

fn done() -> Done {
    Ok(HttpResponse::NoContent().finish())
}
