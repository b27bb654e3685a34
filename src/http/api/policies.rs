//! `/api/policies` and `/api/operator-policies`.

use std::future::{Ready, ready};

use actix_web::web::{Json, Path, Payload};
use actix_web::{FromRequest, HttpRequest, dev};
use serde::Deserialize;
use serde_json::Value;

use super::body::Fields;
use super::listing::Query;
use super::table::Table;
use super::{Answer, Done, Named, done, stored};
use crate::broker::administration::{
    ApplyTo, Pattern, Policy, PolicyKind, PolicyListing, erlang_term,
};
use crate::http::error::ApiError;
use crate::http::login::LoggedIn;

/// The kind of policy that a path is about.
struct Kind(PolicyKind);

impl FromRequest for Kind {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let is_operator = request
            .match_info()
            .as_str()
            .starts_with("/api/operator-policies");
        ready(Ok(Self(if is_operator {
            PolicyKind::Operator
        } else {
            PolicyKind::Regular
        })))
    }
}

pub fn routes(api: &mut Table) {
    for start in ["/policies", "/operator-policies"] {
        api.get(start, "List policies", list_all).lists::<Value>();
        api.get(
            &format!("{start}/{{vhost}}"),
            "List a vhost's policies",
            list,
        )
        .lists::<Value>();

        let path = format!("{start}/{{vhost}}/{{name}}");
        api.get(&path, "Show a policy", get);
        api.put(&path, "Set a policy", put).body(&[
            ("pattern!", "string"),
            ("definition!", "object"),
            ("priority", "number"),
            ("apply-to", "string"),
        ]);
        api.delete(&path, "Delete a policy", delete);
    }
}

async fn list_all(caller: LoggedIn, Kind(kind): Kind, query: Query) -> Done {
    let vhosts = caller.visible_vhosts().into_iter();
    let lists = vhosts.filter_map(|vhost| caller.broker.policies(kind, &vhost.name).ok());
    query.list_all(lists.flatten())
}

async fn list(caller: LoggedIn, Kind(kind): Kind, vhost: Path<String>, query: Query) -> Done {
    let policies = caller.broker.policies(kind, &vhost)?;
    caller.require_vhost(&vhost)?;
    query.list_all(policies)
}

async fn get(caller: LoggedIn, Kind(kind): Kind, at: Named) -> Answer<PolicyListing> {
    let (vhost, name) = &*at;
    authorize(&caller, kind, vhost)?;

    let mut policies = caller.broker.policies(kind, vhost)?.into_iter();
    policies
        .find(|policy| policy.name == *name)
        .map(Json)
        .ok_or(ApiError::NotFound)
}

async fn put(caller: LoggedIn, Kind(kind): Kind, at: Named, body: Payload) -> Done {
    let (vhost, name) = &*at;
    authorize(&caller, kind, vhost)?;
    caller.broker.vhost(vhost).map_err(|_| ApiError::NoVhost)?;

    let policy = parse(&Fields::read(body).await?)?;
    stored(caller.broker.put_policy(kind, vhost, name, policy).await?)
}

async fn delete(caller: LoggedIn, Kind(kind): Kind, at: Named) -> Done {
    let (vhost, name) = &*at;
    authorize(&caller, kind, vhost)?;

    caller.broker.delete_policy(kind, vhost, name).await?;
    done()
}

fn authorize(caller: &LoggedIn, kind: PolicyKind, vhost: &str) -> Result<(), ApiError> {
    match kind {
        PolicyKind::Regular => caller.require_policymaker(Some(vhost)),
        PolicyKind::Operator => caller.require_administrator(),
    }
}

pub fn parse(fields: &Fields) -> Result<Policy, ApiError> {
    let invalid = |reason: String| ApiError::bad(format!("Validation failed\n\n{reason}\n"));
    let unfit = |what: &str, value| invalid(format!("{what} {}", erlang_term(value)));
    let [pattern, definition] = fields.require(["pattern", "definition"])?;

    let text = pattern.as_str();
    let text = text.ok_or_else(|| unfit("pattern should be a binary but was", pattern))?;
    let pattern = Pattern::new(text).map_err(|why| {
        invalid(format!(
            "pattern should be regular expression but is invalid: {why}"
        ))
    })?;

    let priority = match fields.get("priority") {
        None => 0.into(),
        Some(Value::Number(number)) => number.clone(),
        Some(other) => return Err(unfit("priority should be a number, actually was", other)),
    };
    let apply_to = match fields.get("apply-to") {
        None => ApplyTo::All,
        Some(value) => ApplyTo::deserialize(value).map_err(|_| {
            invalid(format!(
                "apply-to '{}' unrecognised; should be one of: 'queues', 'classic_queues',  \
                 'quorum_queues', 'streams', 'exchanges', or 'all'",
                value.as_str().map_or_else(|| value.to_string(), Into::into)
            ))
        })?,
    };

    let keys = definition.as_object().cloned();
    Ok(Policy {
        pattern,
        apply_to,
        priority,
        definition: keys.ok_or_else(|| unfit("definition should be a map but was", definition))?,
    })
}
