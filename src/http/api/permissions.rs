//! `/api/permissions` and `/api/topic-permissions`, and their lists under users and vhosts.

use actix_web::web::{Json, Path, Payload};
use serde::Deserialize;
use serde_json::Value;

use super::body::Fields;
use super::listing::Query;
use super::table::Table;
use super::{Answer, Done, done, stored};
use crate::broker::administration::{
    AdministrationError, Pattern, Permission, PermissionListing, TopicPermissionListing,
};
use crate::http::error::ApiError;
use crate::http::login::Administrator;

/// What a list is narrowed to.
#[derive(Deserialize)]
struct Filter {
    vhost: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    vhost: String,
    user: String,
    exchange: Option<String>,
}

pub fn routes(api: &mut Table) {
    for start in ["", "/vhosts/{vhost}", "/users/{user}"] {
        api.get(&format!("{start}/permissions"), "List permissions", list)
            .lists::<Value>();
        api.get(
            &format!("{start}/topic-permissions"),
            "List topic permissions",
            list_topics,
        )
        .lists::<Value>();
    }

    let path = "/permissions/{vhost}/{user}";
    api.get(path, "Show a permission", get);
    api.put(path, "Set a permission", put).body(&[
        ("configure!", "string"),
        ("write!", "string"),
        ("read!", "string"),
    ]);
    api.delete(path, "Take a vhost from a user", delete);

    for end in ["", "/{exchange}"] {
        let path = format!("/topic-permissions/{{vhost}}/{{user}}{end}");
        api.get(&path, "Show topic permissions", get_topics);
        api.put(&path, "Set a topic permission", put_topic).body(&[
            ("exchange!", "string"),
            ("write!", "string"),
            ("read!", "string"),
        ]);
        api.delete(&path, "Delete topic permissions", delete_topics);
    }
}

async fn list(Administrator(caller): Administrator, filter: Path<Filter>, query: Query) -> Done {
    let (vhost, user) = (filter.vhost.as_deref(), filter.user.as_deref());
    query.list_all(caller.broker.permissions(vhost, user)?)
}

async fn get(Administrator(caller): Administrator, at: Path<Entry>) -> Answer<PermissionListing> {
    let mut found = caller.broker.permissions(Some(&at.vhost), Some(&at.user))?;
    found.pop().map(Json).ok_or(ApiError::NotFound)
}

async fn put(Administrator(caller): Administrator, at: Path<Entry>, body: Payload) -> Done {
    let permission = parse(&Fields::read(body).await?)?;
    let outcome = caller
        .broker
        .set_permission(&at.vhost, &at.user, Some(permission));
    stored(outcome.await.map_err(refuse_put)?)
}

pub fn parse(fields: &Fields) -> Result<Permission, ApiError> {
    let [configure, write, read] = fields.require_texts(["configure", "write", "read"])?;
    let pattern = |text| {
        Pattern::new(text).map_err(|why| ApiError::bad(format!("invalid_regexp {text:?}: {why}")))
    };

    Ok(Permission {
        configure: pattern(configure)?,
        write: pattern(write)?,
        read: pattern(read)?,
    })
}

async fn delete(Administrator(caller): Administrator, at: Path<Entry>) -> Done {
    caller
        .broker
        .set_permission(&at.vhost, &at.user, None)
        .await?;
    done()
}

async fn list_topics(
    Administrator(caller): Administrator,
    filter: Path<Filter>,
    query: Query,
) -> Done {
    let (vhost, user) = (filter.vhost.as_deref(), filter.user.as_deref());
    query.list_all(caller.broker.topic_permissions(vhost, user)?)
}

async fn get_topics(
    Administrator(caller): Administrator,
    at: Path<Entry>,
) -> Answer<Vec<TopicPermissionListing>> {
    let mut found = caller
        .broker
        .topic_permissions(Some(&at.vhost), Some(&at.user))?;
    found.retain(|listing| {
        at.exchange
            .as_ref()
            .is_none_or(|name| *name == listing.exchange)
    });

    match found.is_empty() {
        true => Err(ApiError::NotFound),
        false => Ok(Json(found)),
    }
}

async fn put_topic(Administrator(caller): Administrator, at: Path<Entry>, body: Payload) -> Done {
    let fields = Fields::read(body).await?;
    let [exchange, write, read] = fields.require_texts(["exchange", "write", "read"])?;

    let outcome = caller
        .broker
        .put_topic_permission(&at.vhost, &at.user, exchange, [write, read]);
    stored(outcome.await.map_err(refuse_put)?)
}

async fn delete_topics(Administrator(caller): Administrator, at: Path<Entry>) -> Done {
    let exchange = at.exchange.as_deref();
    caller
        .broker
        .delete_topic_permissions(&at.vhost, &at.user, exchange)
        .await?;
    done()
}

fn refuse_put(error: AdministrationError) -> ApiError {
    match error {
        AdministrationError::NoUser | AdministrationError::NoVhost => {
            ApiError::bad("vhost_or_user_not_found")
        }
        other => other.into(),
    }
}
