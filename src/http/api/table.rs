//! The list of the API's operations. Both the routes and the OpenAPI document are made from it.

use actix_web::http::Method;
use actix_web::web::{self, ServiceConfig};
use actix_web::{FromRequest, Handler, Responder, ResponseError, Route};
use serde_json::{Map, Value, json};

use super::listing::Row;
use crate::http::error::ApiError;

/// Names, each with its type in JSON Schema. A `!` at the end of a name makes it required.
pub type Schema = &'static [(&'static str, &'static str)];

const LIST_QUERY: Schema = &[
    ("page", "integer"),
    ("page_size", "integer"),
    ("name", "string"),
    ("use_regex", "boolean"),
    ("sort", "string"),
    ("sort_reverse", "boolean"),
    ("columns", "string"),
];

/// Of two paths that match a request, the earlier counts.
#[derive(Default)]
pub struct Table(Vec<Operation>);

pub struct Operation {
    method: Method,
    path: String,
    summary: &'static str,
    route: Route,
    query: Vec<(&'static str, &'static str)>,
    body: Option<Schema>,
    answer: Option<Value>,
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<H, A>(&mut self, path: &str, summary: &'static str, handler: H) -> &mut Operation
        where
            H: Handler<A>,
            H::Output: Responder + 'static,
            H::Future: 'static,
            A: FromRequest + 'static,
        {
            self.add(Method::$method, path, summary, handler)
        }
    )*};
}

impl Table {
    methods!(get GET, put PUT, post POST, delete DELETE);

    fn add<H, A>(
        &mut self,
        method: Method,
        path: &str,
        summary: &'static str,
        handler: H,
    ) -> &mut Operation
    where
        H: Handler<A>,
        H::Output: Responder + 'static,
        H::Future: 'static,
        A: FromRequest + 'static,
    {
        // As a task of its own, so that a caller who hangs up leaves no change half made.
        let detached = move |arguments: A| {
            let task = actix_rt::spawn(handler.call(arguments));
            async { task.await.map_err(|_| ApiError::Failed) }
        };

        self.0.push_mut(Operation {
            route: web::method(method.clone()).to(detached),
            method,
            path: path.into(),
            summary,
            query: Vec::new(),
            body: None,
            answer: None,
        })
    }

    /// Each path also answers with a slash at its end, as in RabbitMQ.
    pub fn install(mut self, routes: &mut ServiceConfig) {
        while let Some(path) = self.0.first().map(|operation| operation.path.clone()) {
            let refuse = async || ApiError::WrongMethod.error_response();
            let resource = web::resource([format!("{path}/"), path.clone()]);

            let operations = self.0.extract_if(.., |operation| operation.path == path);
            let resource = operations.fold(resource, |resource, it| resource.route(it.route));
            routes.service(resource.default_service(web::to(refuse)));
        }
    }

    pub fn document(&self) -> Value {
        let mut paths = json!({});
        for operation in &self.0 {
            let method = operation.method.as_str().to_lowercase();
            paths[format!("/api{}", operation.path)][method] = operation.describe();
        }

        let refusal = object(&[("error!", "string"), ("reason!", "")]);
        json!({
            "openapi": "3.1.0",
            "info": { "title": "Warren's management API", "version": env!("CARGO_PKG_VERSION") },
            "paths": paths,
            "security": [{ "password": [] }, { "token": [] }],
            "components": {
                "securitySchemes": {
                    "password": { "type": "http", "scheme": "basic" },
                    "token": { "type": "http", "scheme": "bearer" },
                },
                "responses": {
                    "Refusal": { "description": "Why it was refused", "content": content(refusal) },
                },
            },
        })
    }
}

impl Operation {
    pub fn query(&mut self, query: Schema) -> &mut Self {
        self.query.extend(query);
        self
    }

    pub fn body(&mut self, body: Schema) -> &mut Self {
        self.body = Some(body);
        self
    }

    pub fn shows<R: Row>(&mut self) -> &mut Self {
        self.answer = Some(fields_of::<R>());
        self.query(&[("columns", "string")])
    }

    pub fn lists<R: Row>(&mut self) -> &mut Self {
        let list = json!({ "type": "array", "items": fields_of::<R>() });
        let mut page = object(&[
            ("page!", "integer"),
            ("page_size!", "integer"),
            ("page_count!", "integer"),
            ("item_count!", "integer"),
            ("filtered_count!", "integer"),
            ("total_count!", "integer"),
        ]);
        page["properties"]["items"] = list.clone();

        self.answer = Some(json!({ "oneOf": [list, page] }));
        self.query(LIST_QUERY)
    }

    fn describe(&self) -> Value {
        let names = self
            .path
            .split('/')
            .filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        let in_path = names.map(|name| (name, "path", "string"));
        let in_query = self
            .query
            .iter()
            .map(|(name, kind)| (*name, "query", *kind));
        let parameters = in_path.chain(in_query).map(|(name, place, kind)| {
            json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": kind } })
        });

        let answer = self.answer.clone().unwrap_or(json!({}));
        let mut responses = match self.method {
            Method::GET => json!({ "200": { "description": "OK", "content": content(answer) } }),
            Method::PUT => {
                json!({ "201": { "description": "Created" }, "204": { "description": "Set" } })
            }
            Method::DELETE => json!({ "204": { "description": "Deleted" } }),
            _ => json!({ "2XX": { "description": "Done" } }),
        };
        responses["default"] = json!({ "$ref": "#/components/responses/Refusal" });

        let mut described = json!({
            "summary": self.summary,
            "tags": [self.path.split('/').nth(1)],
            "parameters": Vec::from_iter(parameters),
            "responses": responses,
        });
        if let Some(body) = self.body {
            described["requestBody"] = json!({ "content": content(object(body)) });
        }
        described
    }
}

fn content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn fields_of<R: Row>() -> Value {
    object(R::FIELDS)
}

/// An empty type stands for any.
fn object(schema: Schema) -> Value {
    let property = |(name, kind): &(&str, &str)| {
        let kind = match *kind {
            "" => json!({}),
            kind => json!({ "type": kind }),
        };
        (name.trim_end_matches('!').to_owned(), kind)
    };
    let required = schema.iter().filter_map(|(name, _)| name.strip_suffix('!'));

    json!({
        "type": "object",
        "properties": Map::from_iter(schema.iter().map(property)),
        "required": Vec::from_iter(required),
    })
}
