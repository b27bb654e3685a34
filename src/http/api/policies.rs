//! `/api/policies` and `/api/operator-policies`.

use actix_web::web::{Bytes, Json, Path, ServiceConfig, ThinData};
use serde::Deserialize;
use serde_json::Value;

use super::body::Fields;
use super::{Answer, Done, done, resource, stored};
use crate::broker::administration::{
    ApplyTo, Pattern, Policy, PolicyKind, PolicyListing, erlang_term,
};
use crate::http::error::ApiError;
use crate::http::login::LoggedIn;

type Kind = ThinData<PolicyKind>;
type Named = Path<(String, String)>;

pub fn routes(routes: &mut ServiceConfig) {
    for (start, kind) in [
        ("/policies", PolicyKind::Regular),
        ("/operator-policies", PolicyKind::Operator),
    ] {
        let at = |rest| resource(&format!("{start}{rest}")).app_data(ThinData(kind));
        routes
            .service(at("").get(list_all))
            .service(at("/{vhost}").get(list))
            .service(at("/{vhost}/{name}").get(get).put(put).delete(delete));
    }
}

async fn list_all(caller: LoggedIn, kind: Kind) -> Json<Vec<PolicyListing>> {
    let vhosts = caller.visible_vhosts().into_iter();
    let lists = vhosts.filter_map(|vhost| caller.broker.policies(*kind, &vhost.name).ok());
    Json(lists.flatten().collect())
}

async fn list(caller: LoggedIn, kind: Kind, vhost: Path<String>) -> Answer<Vec<PolicyListing>> {
    let policies = caller.broker.policies(*kind, &vhost)?;
    caller.require_vhost(&vhost)?;
    Ok(Json(policies))
}

async fn get(caller: LoggedIn, kind: Kind, at: Named) -> Answer<PolicyListing> {
    let (vhost, name) = &*at;
    authorize(&caller, *kind, vhost)?;

    let mut policies = caller.broker.policies(*kind, vhost)?.into_iter();
    policies
        .find(|policy| policy.name == *name)
        .map(Json)
        .ok_or(ApiError::NotFound)
}

async fn put(caller: LoggedIn, kind: Kind, at: Named, body: Bytes) -> Done {
    let (vhost, name) = &*at;
    authorize(&caller, *kind, vhost)?;
    caller.broker.vhost(vhost).map_err(|_| ApiError::NoVhost)?;

    let policy = parse(&Fields::parse(&body)?)?;
    stored(caller.broker.put_policy(*kind, vhost, name, policy).await?)
}

async fn delete(caller: LoggedIn, kind: Kind, at: Named) -> Done {
    let (vhost, name) = &*at;
    authorize(&caller, *kind, vhost)?;

    caller.broker.delete_policy(*kind, vhost, name).await?;
    done()
}

fn authorize(caller: &LoggedIn, kind: PolicyKind, vhost: &str) -> Result<(), ApiError> {
    match kind {
        PolicyKind::Regular => caller.require_policymaker(vhost),
        PolicyKind::Operator => caller.require_administrator(),
    }
}

fn parse(fields: &Fields) -> Result<Policy, ApiError> {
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
