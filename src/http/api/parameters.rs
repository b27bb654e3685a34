//! `/api/global-parameters`, `/api/cluster-name` and `/api/parameters`.
//!
//! The last is another view of operator policies and vhost limits, the two components that there are.

use actix_web::web::{Json, Path, Payload};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Fields;
use super::listing::Query;
use super::table::Table;
use super::{Answer, Done, done, policies, stored};
use crate::broker::Broker;
use crate::broker::administration::{CLUSTER_NAME, Limited, PolicyKind, Stored};
use crate::http::error::ApiError;
use crate::http::login::{Administrator, LoggedIn};

pub const OPERATOR_POLICY: &str = "operator_policy";
pub const VHOST_LIMITS: &str = "vhost-limits";

#[derive(Deserialize)]
struct Which {
    component: Option<String>,
    vhost: Option<String>,
}

/// A component, a vhost and a name.
type Entry = Path<(String, String, String)>;

pub fn routes(api: &mut Table) {
    api.get("/cluster-name", "Show the cluster's name", cluster_name);
    api.put("/cluster-name", "Name the cluster", name_cluster)
        .body(&[("name!", "string")]);

    api.get("/global-parameters", "List global parameters", list_global)
        .lists::<Value>();
    let path = "/global-parameters/{name}";
    api.get(path, "Show a global parameter", get_global);
    api.put(path, "Set a global parameter", put_global)
        .body(&[("value!", "")]);
    api.delete(path, "Delete a global parameter", delete_global);

    for path in [
        "/parameters",
        "/parameters/{component}",
        "/parameters/{component}/{vhost}",
    ] {
        api.get(path, "List the parameters of vhosts", list)
            .lists::<Value>();
    }
    let path = "/parameters/{component}/{vhost}/{name}";
    api.get(path, "Show a vhost's parameter", get);
    api.put(path, "Set a vhost's parameter", put)
        .body(&[("value!", "object")]);
    api.delete(path, "Delete a vhost's parameter", delete);
}

async fn cluster_name(caller: LoggedIn) -> Json<Value> {
    Json(json!({ "name": caller.broker.cluster_name() }))
}

async fn name_cluster(Administrator(caller): Administrator, body: Payload) -> Done {
    let fields = Fields::read(body).await?;
    let [name] = fields.require(["name"])?;

    caller.broker.put_parameter(CLUSTER_NAME, name).await?;
    done()
}

pub fn global_parameters(broker: &Broker) -> Vec<Value> {
    let parameters = broker.parameters().into_iter();
    parameters
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect()
}

async fn list_global(caller: LoggedIn, query: Query) -> Done {
    caller.require_policymaker(None)?;
    query.list_all(global_parameters(&caller.broker))
}

async fn get_global(caller: LoggedIn, name: Path<String>) -> Answer<Value> {
    caller.require_policymaker(None)?;
    let value = caller.broker.parameter(&name).ok_or(ApiError::NotFound)?;
    Ok(Json(json!({ "name": *name, "value": value })))
}

async fn put_global(caller: LoggedIn, name: Path<String>, body: Payload) -> Done {
    caller.require_policymaker(None)?;
    let fields = Fields::read(body).await?;
    let [value] = fields.require(["value"])?;
    stored(caller.broker.put_parameter(&name, value).await?)
}

async fn delete_global(caller: LoggedIn, name: Path<String>) -> Done {
    caller.require_policymaker(None)?;
    caller.broker.delete_parameter(&name).await?;
    done()
}

pub fn parameters_of(broker: &Broker, vhost: &str) -> Vec<Value> {
    let parameter = |component, name: &str, value| json!({ "vhost": vhost, "component": component, "name": name, "value": value });
    let limits = broker
        .limits(Limited::Vhost(vhost))
        .ok()
        .filter(|it| !it.is_empty());
    let limits = limits.map(|limits| parameter(VHOST_LIMITS, "limits", json!(limits)));

    let policies = broker
        .policies(PolicyKind::Operator, vhost)
        .into_iter()
        .flatten();
    let policies = policies.map(|policy| {
        let mut value = json!(policy);
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|name, _| name != "name" && name != "vhost");
        }
        parameter(OPERATOR_POLICY, &policy.name, value)
    });
    limits.into_iter().chain(policies).collect()
}

async fn list(caller: LoggedIn, which: Path<Which>, query: Query) -> Done {
    caller.require_policymaker(which.vhost.as_deref())?;

    let vhosts = caller.vhosts_to_list(which.vhost.as_deref())?;
    let all = vhosts
        .iter()
        .flat_map(|vhost| parameters_of(&caller.broker, vhost));
    query.list_all(all.filter(|it| {
        which
            .component
            .as_ref()
            .is_none_or(|name| it["component"] == *name)
    }))
}

fn find(caller: &LoggedIn, at: &Entry) -> Option<Value> {
    let mut all = parameters_of(&caller.broker, &at.1).into_iter();
    all.find(|it| it["component"] == at.0 && it["name"] == at.2)
}

async fn get(caller: LoggedIn, at: Entry) -> Answer<Value> {
    caller.require_policymaker(Some(&at.1))?;
    find(&caller, &at).map(Json).ok_or(ApiError::NotFound)
}

async fn put(Administrator(caller): Administrator, at: Entry, body: Payload) -> Done {
    let (component, vhost, name) = &*at;
    caller.broker.vhost(vhost).map_err(|_| ApiError::NoVhost)?;
    let fields = Fields::read(body).await?;
    fields.require(["value"])?;
    let (value, outcome) = (fields.object("value")?, Stored::over(find(&caller, &at)));

    match component.as_str() {
        OPERATOR_POLICY => {
            let policy = policies::parse(&value)?;
            caller
                .broker
                .put_policy(PolicyKind::Operator, vhost, name, policy)
                .await?;
        }
        VHOST_LIMITS => replace_limits(&caller.broker, vhost, &value).await?,
        _ => {
            let reason = format!("Validation failed\n\ncomponent {component} not found\n");
            return Err(ApiError::bad(reason));
        }
    }
    stored(outcome)
}

async fn delete(Administrator(caller): Administrator, at: Entry) -> Done {
    let (component, vhost, name) = &*at;
    find(&caller, &at).ok_or(ApiError::NotFound)?;

    match component.as_str() {
        OPERATOR_POLICY => {
            caller
                .broker
                .delete_policy(PolicyKind::Operator, vhost, name)
                .await?
        }
        _ => replace_limits(&caller.broker, vhost, &Fields(Default::default())).await?,
    }
    done()
}

async fn replace_limits(broker: &Broker, vhost: &str, limits: &Fields) -> Result<(), ApiError> {
    let of = Limited::Vhost(vhost);
    limits
        .0
        .iter()
        .try_for_each(|(name, value)| of.check(name, value))?;

    for (name, value) in &limits.0 {
        broker.put_limit(of, name, value).await?;
    }
    for name in broker
        .limits(of)?
        .into_keys()
        .filter(|name| limits.get(name).is_none())
    {
        broker.delete_limit(of, name).await?;
    }
    Ok(())
}
