//! `/api/vhost-limits` and `/api/user-limits`.

use actix_web::web::{Json, Path, Payload};
use serde_json::{Value, json};

use super::body::Fields;
use super::listing::Query;
use super::table::Table;
use super::{Answer, Done, Named, done};
use crate::broker::administration::{AdministrationError, Limited};
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

pub fn routes(api: &mut Table) {
    let body = &[("value!", "integer")];

    api.get("/vhost-limits", "List the limits of vhosts", of_vhosts)
        .lists::<Value>();
    api.get("/vhost-limits/{vhost}", "Show a vhost's limits", of_vhost);
    api.put("/vhost-limits/{vhost}/{limit}", "Limit a vhost", put_vhost)
        .body(body);
    api.delete(
        "/vhost-limits/{vhost}/{limit}",
        "Lift a vhost's limit",
        delete_vhost,
    );

    api.get("/user-limits", "List the limits of users", of_users)
        .lists::<Value>();
    api.get("/user-limits/{user}", "Show a user's limits", of_user);
    api.put("/user-limits/{user}/{limit}", "Limit a user", put_user)
        .body(body);
    api.delete(
        "/user-limits/{user}/{limit}",
        "Lift a user's limit",
        delete_user,
    );
}

async fn of_vhosts(caller: LoggedIn, query: Query) -> Done {
    let vhosts = caller.visible_vhosts().into_iter();
    query.list_all(vhosts.filter_map(|it| listing(&caller, Limited::Vhost(&it.name)).ok()?))
}

async fn of_vhost(caller: LoggedIn, name: Path<String>) -> Answer<Vec<Value>> {
    let listing = listing(&caller, Limited::Vhost(&name))?;
    if !caller.may_monitor() {
        caller.require_vhost(&name)?;
    }
    Ok(Json(listing.into_iter().collect()))
}

async fn put_vhost(Administrator(caller): Administrator, at: Named, body: Payload) -> Done {
    put(&caller, Limited::Vhost(&at.0), &at.1, body).await
}

async fn delete_vhost(Administrator(caller): Administrator, at: Named) -> Done {
    delete(&caller, Limited::Vhost(&at.0), &at.1).await
}

async fn of_users(caller: LoggedIn, query: Query) -> Done {
    let users = caller.broker.users().into_iter();
    let users = users.filter(|user| may_see(&caller, &user.name));
    query.list_all(users.filter_map(|user| listing(&caller, Limited::User(&user.name)).ok()?))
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

async fn put_user(Administrator(caller): Administrator, at: Named, body: Payload) -> Done {
    put(&caller, Limited::User(&at.0), &at.1, body).await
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

async fn put(caller: &LoggedIn, of: Limited<'_>, limit: &str, body: Payload) -> Done {
    let fields = Fields::read(body).await?;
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
