//! `/api/users`, `/api/whoami` and `/api/login`.

use actix_web::web::{Json, Path, Payload};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Fields;
use super::listing::Query;
use super::table::Table;
use super::{Answer, Done, done, stored};
use crate::broker::administration::{AdministrationError, Credential, Hashing, UserListing};
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

#[derive(Deserialize)]
struct BulkDelete {
    users: Vec<String>,
}

pub fn routes(api: &mut Table) {
    api.get("/whoami", "Show who is calling", whoami);
    api.post("/login", "Trade a password for a token", log_in);
    api.get("/users", "List users", list).lists::<Value>();
    api.get(
        "/users/without-permissions",
        "List the users who have no vhost",
        without_permissions,
    )
    .lists::<Value>();
    api.post("/users/bulk-delete", "Delete users", bulk_delete)
        .body(&[("users!", "array")]);

    api.get("/users/{user}", "Show a user", get);
    api.put("/users/{user}", "Create or change a user", put)
        .body(&[
            ("tags!", ""),
            ("password", "string"),
            ("password_hash", "string"),
            ("hashing_algorithm", "string"),
        ]);
    api.delete("/users/{user}", "Delete a user", delete);
}

async fn whoami(LoggedIn { login, .. }: LoggedIn) -> Json<Value> {
    Json(json!({ "name": login.user, "tags": login.tags(), "is_internal_user": true }))
}

async fn log_in(caller: LoggedIn) -> Answer<Value> {
    if caller.has_token {
        return Err(ApiError::Forbidden("a token can't be traded for another"));
    }

    let (token, end_s) = caller.broker.issue_token(&caller.login).await;
    let (name, tags) = (&caller.login.user, caller.login.tags());
    Ok(Json(
        json!({ "name": name, "tags": tags, "token": token, "expires_at": end_s * 1000 }),
    ))
}

async fn list(Administrator(caller): Administrator, query: Query) -> Done {
    query.list_all(caller.broker.users())
}

async fn without_permissions(Administrator(caller): Administrator, query: Query) -> Done {
    let users = caller.broker.users().into_iter();
    query.list_all(users.filter(|user| !user.has_permissions))
}

async fn get(Administrator(caller): Administrator, name: Path<String>) -> Answer<UserListing> {
    Ok(Json(caller.broker.user(&name)?))
}

async fn put(Administrator(caller): Administrator, name: Path<String>, body: Payload) -> Done {
    let fields = Fields::read(body).await?;
    let tags = fields
        .list("tags")?
        .ok_or_else(|| ApiError::bad("tags_not_present"))?;

    stored(
        caller
            .broker
            .put_user(&name, credential(&fields)?, tags)
            .await?,
    )
}

async fn delete(Administrator(caller): Administrator, name: Path<String>) -> Done {
    caller.broker.delete_user(&name).await?;
    done()
}

async fn bulk_delete(Administrator(caller): Administrator, body: Json<BulkDelete>) -> Done {
    for name in &body.users {
        match caller.broker.delete_user(name).await {
            Ok(()) | Err(AdministrationError::NoUser) => {}
            Err(error) => return Err(error.into()),
        }
    }
    done()
}

pub fn credential(fields: &Fields) -> Result<Credential, ApiError> {
    match (fields.text("password")?, fields.text("password_hash")?) {
        (None, None) => Ok(Credential::None),
        (Some(password), None) => Ok(Credential::Password(password.into())),
        (Some(_), Some(_)) => Err(ApiError::bad(
            "both_password_and_password_hash_are_provided",
        )),
        (None, Some(text)) => {
            let hashing = fields.text("hashing_algorithm")?;
            let hashing = hashing.map_or(Some(Hashing::default()), Hashing::from_name);
            let hash = STANDARD.decode(text);

            Ok(Credential::Hash(
                hashing.ok_or_else(|| ApiError::bad("unknown hashing_algorithm"))?,
                hash.map_err(|_| ApiError::bad(json!(["not_base64", text])))?,
            ))
        }
    }
}
