//! `/api/vhost-limits` and `/api/user-limits`.

use actix_web::web::{Bytes, Json, Path, ServiceConfig};
use serde_json::{Value, json};

use super::body::Fields;
use super::{Answer, Done, done, resource};
use crate::broker::administration::{AdministrationError, Limited};
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

type Named = Path<(String, String)>;

pub fn routes(routes: &mut ServiceConfig) {
    routes
        .service(resource("/vhost-limits").get(of_vhosts))
        .service(resource("/vhost-limits/{vhost}").get(of_vhost))
        .service(
            resource("/vhost-limits/{vhost}/{limit}")
                .put(put_vhost)
                .delete(delete_vhost),
        )
        .service(resource("/user-limits").get(of_users))
        .service(resource("/user-limits/{user}").get(of_user))
        .service(
            resource("/user-limits/{user}/{limit}")
                .put(put_user)
                .delete(delete_user),
        );
}

async fn of_vhosts(caller: LoggedIn) -> Json<Vec<Value>> {
    let vhosts = caller.visible_vhosts().into_iter();
    let listings = vhosts.filter_map(|it| listing(&caller, Limited::Vhost(&it.name)).ok()?);
    Json(listings.collect())
}

async fn of_vhost(caller: LoggedIn, name: Path<String>) -> Answer<Vec<Value>> {
    let listing = listing(&caller, Limited::Vhost(&name))?;
    if !caller.may_monitor() {
        caller.require_vhost(&name)?;
    }
    Ok(Json(listing.into_iter().collect()))
}

async fn put_vhost(Administrator(caller): Administrator, at: Named, body: Bytes) -> Done {
    put(&caller, Limited::Vhost(&at.0), &at.1, &body).await
}

async fn delete_vhost(Administrator(caller): Administrator, at: Named) -> Done {
    delete(&caller, Limited::Vhost(&at.0), &at.1).await
}

async fn of_users(caller: LoggedIn) -> Json<Vec<Value>> {
    let users = caller.broker.users().into_iter();
    let users = users.filter(|user| may_see(&caller, &user.name));
    Json(
        users
            .filter_map(|user| listing(&caller, Limited::User(&user.name)).ok()?)
            .collect(),
    )
}

async fn of_user(caller: LoggedIn, name: Path<String>) -> Answer<Vec<Value>> {
    if !may_see(&caller, &name) {
        caller.require_monitor()?;
    }
    Ok(Json(
        listing(&caller, Limited::User(&name))?
            .into_iter()
            .collect(),
    ))
}

async fn put_user(Administrator(caller): Administrator, at: Named, body: Bytes) -> Done {
    put(&caller, Limited::User(&at.0), &at.1, &body).await
}

async fn delete_user(Administrator(caller): Administrator, at: Named) -> Done {
    delete(&caller, Limited::User(&at.0), &at.1).await
}

fn may_see(caller: &LoggedIn, user: &str) -> bool {
    caller.may_monitor() || &*caller.login.user == user
}

/// `None` if it has no limits.
fn listing(caller: &LoggedIn, of: Limited<'_>) -> Result<Option<Value>, ApiError> {
    let limits = caller.broker.limits(of)?;

    Ok((!limits.is_empty()).then(|| match of {
        Limited::Vhost(name) => json!({ "vhost": name, "value": limits }),
        Limited::User(name) => json!({ "user": name, "value": limits }),
    }))
}

async fn put(caller: &LoggedIn, of: Limited<'_>, limit: &str, body: &[u8]) -> Done {
    let fields = Fields::parse(body)?;
    let [value] = fields.require(["value"])?;

    match (caller.broker.put_limit(of, limit, value).await, of) {
        (Ok(()), _) => done(),
        (Err(AdministrationError::NoVhost), _) => Err(ApiError::NoVhost),
        (Err(AdministrationError::NoUser), Limited::User(name)) => {
            Err(ApiError::bad(json!(["no_such_user", name])))
        }
        (Err(error), _) => Err(error.into()),
    }
}

async fn delete(caller: &LoggedIn, of: Limited<'_>, limit: &str) -> Done {
    match caller.broker.delete_limit(of, limit).await {
        Ok(()) => done(),
        Err(AdministrationError::NoVhost) => Err(ApiError::NoVhost),
        Err(error) => Err(error.into()),
    }
}
