//! `/api/permissions` and `/api/topic-permissions`, and their lists under users and vhosts.

use actix_web::web::{Bytes, Json, Path, ServiceConfig};
use serde::Deserialize;

use super::body::Fields;
use super::{Answer, Done, done, resource, stored};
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

pub fn routes(routes: &mut ServiceConfig) {
    for start in ["", "/vhosts/{vhost}", "/users/{user}"] {
        routes
            .service(resource(&format!("{start}/permissions")).get(list))
            .service(resource(&format!("{start}/topic-permissions")).get(list_topics));
    }

    let topics = |path| {
        resource(path)
            .get(get_topics)
            .put(put_topic)
            .delete(delete_topics)
    };
    routes
        .service(
            resource("/permissions/{vhost}/{user}")
                .get(get)
                .put(put)
                .delete(delete),
        )
        .service(topics("/topic-permissions/{vhost}/{user}"))
        .service(topics("/topic-permissions/{vhost}/{user}/{exchange}"));
}

async fn list(
    Administrator(caller): Administrator,
    filter: Path<Filter>,
) -> Answer<Vec<PermissionListing>> {
    let (vhost, user) = (filter.vhost.as_deref(), filter.user.as_deref());
    Ok(Json(caller.broker.permissions(vhost, user)?))
}

async fn get(Administrator(caller): Administrator, at: Path<Entry>) -> Answer<PermissionListing> {
    let mut found = caller.broker.permissions(Some(&at.vhost), Some(&at.user))?;
    found.pop().map(Json).ok_or(ApiError::NotFound)
}

async fn put(Administrator(caller): Administrator, at: Path<Entry>, body: Bytes) -> Done {
    let fields = Fields::parse(&body)?;
    let [configure, write, read] = fields.require_texts(["configure", "write", "read"])?;
    let pattern = |text| {
        Pattern::new(text).map_err(|why| ApiError::bad(format!("invalid_regexp {text:?}: {why}")))
    };

    let permission = Permission {
        configure: pattern(configure)?,
        write: pattern(write)?,
        read: pattern(read)?,
    };
    let outcome = caller
        .broker
        .set_permission(&at.vhost, &at.user, Some(permission));
    stored(outcome.await.map_err(refuse_put)?)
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
) -> Answer<Vec<TopicPermissionListing>> {
    let (vhost, user) = (filter.vhost.as_deref(), filter.user.as_deref());
    Ok(Json(caller.broker.topic_permissions(vhost, user)?))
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

async fn put_topic(Administrator(caller): Administrator, at: Path<Entry>, body: Bytes) -> Done {
    let fields = Fields::parse(&body)?;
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
