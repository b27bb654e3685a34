//! `/api/users` and `/api/whoami`.

use actix_web::web::{Bytes, Json, Path, ServiceConfig};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Fields;
use super::{Answer, Done, done, resource, stored};
use crate::broker::administration::{AdministrationError, Credential, Hashing, UserListing};
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

#[derive(Deserialize)]
struct BulkDelete {
    users: Vec<String>,
}

pub fn routes(routes: &mut ServiceConfig) {
    routes
        .service(resource("/whoami").get(whoami))
        .service(resource("/users").get(list))
        .service(resource("/users/without-permissions").get(without_permissions))
        .service(resource("/users/bulk-delete").post(bulk_delete))
        .service(resource("/users/{user}").get(get).put(put).delete(delete));
}

async fn whoami(LoggedIn { login, .. }: LoggedIn) -> Json<Value> {
    Json(json!({ "name": login.user, "tags": login.tags(), "is_internal_user": true }))
}

async fn list(Administrator(caller): Administrator) -> Json<Vec<UserListing>> {
    Json(caller.broker.users())
}

async fn without_permissions(Administrator(caller): Administrator) -> Json<Vec<UserListing>> {
    let users = caller.broker.users().into_iter();
    Json(users.filter(|user| !user.has_permissions).collect())
}

async fn get(Administrator(caller): Administrator, name: Path<String>) -> Answer<UserListing> {
    Ok(Json(caller.broker.user(&name)?))
}

async fn put(Administrator(caller): Administrator, name: Path<String>, body: Bytes) -> Done {
    let fields = Fields::parse(&body)?;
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

fn credential(fields: &Fields) -> Result<Credential, ApiError> {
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
