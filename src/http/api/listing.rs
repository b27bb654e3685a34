//! Filters, sorts and pages a list, and picks its columns, as the query asks.
//!
//! A row computes a field only when it is wanted, so a page of a long list costs about a page.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpRequest, HttpResponse};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::Done;
use super::table::Schema;
use crate::broker::administration::Pattern;
use crate::http::error::ApiError;

const PAGE_SIZE_DEFAULT: usize = 100;
const PAGE_SIZE_MAX: usize = 500;
const COLUMNS_MAX: usize = 128;

/// Names the nodes whose part an answer lacks.
const MISSING_NODES: &str = "x-warren-missing-nodes";

pub trait Row {
    /// What all the rows of a list share.
    type Context;

    const FIELDS: Schema;

    /// `None` leaves the field out.
    fn field(&self, context: &Self::Context, name: &str) -> Option<Value>;

    /// The vhost and the name, which give the default order.
    fn key(&self) -> (&str, &str);

    fn whole(&self, context: &Self::Context) -> Value {
        let field = |(name, _): &(&str, _)| Some((name.to_string(), self.field(context, name)?));
        Map::from_iter(Self::FIELDS.iter().filter_map(field)).into()
    }
}

/// Implements [`Row`] from each field's name, JSON type and value. A value may use `?`, and one that
/// is null is left out.
macro_rules! row {
    (
        $type:ty, |$row:ident, $context:tt: $context_type:ty|,
        key = $key:expr;
        $($name:literal $kind:ident = $value:expr;)*
    ) => {
        impl $crate::http::api::listing::Row for $type {
            type Context = $context_type;

            const FIELDS: $crate::http::api::table::Schema = &[$(($name, stringify!($kind))),*];

            fn field(&self, $context: &$context_type, name: &str) -> Option<serde_json::Value> {
                let $row = self;
                let value = match name {
                    $($name => serde_json::to_value(&$value).ok()?,)*
                    _ => return None,
                };
                (!value.is_null()).then_some(value)
            }

            fn key(&self) -> (&str, &str) {
                let $row = self;
                $key
            }
        }
    };
}
pub(super) use row;

impl Row for Value {
    type Context = ();

    const FIELDS: Schema = &[];

    fn field(&self, (): &(), name: &str) -> Option<Value> {
        self.get(name).cloned()
    }

    fn key(&self) -> (&str, &str) {
        let text = |name| self.get(name).and_then(Value::as_str).unwrap_or_default();
        (text("vhost"), text("name"))
    }

    fn whole(&self, (): &()) -> Value {
        self.clone()
    }
}

pub struct Query {
    parameters: BTreeMap<String, String>,
    columns: Option<Vec<String>>,
    missing: Vec<String>,
}

pub struct Page<R> {
    pub rows: Vec<R>,
    counts: Option<PageCounts>,
}

#[derive(Serialize)]
struct PageCounts {
    filtered_count: usize,
    item_count: usize,
    page: usize,
    page_count: usize,
    page_size: usize,
    total_count: usize,
}

impl FromRequest for Query {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let pairs = url::form_urlencoded::parse(request.query_string().as_bytes());
        let parameters: BTreeMap<_, _> = pairs.into_owned().collect();
        let columns = parameters.get("columns").filter(|list| !list.is_empty());
        let columns: Option<Vec<_>> = columns.map(|it| it.split(',').map(Into::into).collect());

        ready(
            match columns.as_ref().is_some_and(|it| it.len() > COLUMNS_MAX) {
                true => Err(ApiError::bad(format!(
                    "a query may name {COLUMNS_MAX} columns"
                ))),
                false => Ok(Self {
                    parameters,
                    columns,
                    missing: Vec::new(),
                }),
            },
        )
    }
}

impl Query {
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.parameters.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    /// Anything but `true` and `false` is refused, so that no misspelt condition is passed over.
    pub fn flag(&self, name: &str) -> Result<bool, ApiError> {
        let parse = |text: &str| text.to_lowercase().parse();
        let flag = self.get(name).map_or(Ok(false), parse);
        flag.map_err(|_| ApiError::bad(format!("{name} must be true or false")))
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>, ApiError> {
        let number = self.get(name).map(str::parse).transpose();
        number.map_err(|_| ApiError::bad(format!("{name} must be a whole number")))
    }

    /// Marks the answer as partial, if any nodes are missing.
    pub fn note_missing(&mut self, nodes: Vec<String>) {
        self.missing.extend(nodes);
        self.missing.sort();
        self.missing.dedup();
    }

    pub fn list<R: Row>(&self, rows: Vec<R>, context: &R::Context) -> Done {
        let total = rows.len();
        let page = self.page(self.filter(rows)?, total, context)?;
        Ok(self.respond(page, context))
    }

    /// For short lists of plain records.
    pub fn list_all(&self, records: impl IntoIterator<Item = impl Serialize>) -> Done {
        let rows = records
            .into_iter()
            .filter_map(|it| serde_json::to_value(it).ok());
        self.list(rows.collect(), &())
    }

    pub fn one<R: Row>(&self, row: &R, context: &R::Context) -> Done {
        Ok(self.answer(&self.shown(row, context)))
    }

    pub fn filter<R: Row>(&self, mut rows: Vec<R>) -> Result<Vec<R>, ApiError> {
        match self.get("name") {
            None => {}
            Some(text) if self.flag("use_regex")? => {
                let pattern = Pattern::new(&format!("(?i){text}"));
                let pattern = pattern.map_err(|why| ApiError::bad(format!("name: {why}")))?;
                rows.retain(|row| pattern.is_found_in(row.key().1.as_bytes()));
            }
            Some(text) => {
                let part = text.to_lowercase();
                rows.retain(|row| row.key().1.to_lowercase().contains(&part));
            }
        }
        Ok(rows)
    }

    /// `total` is the number of rows before any filter.
    pub fn page<R: Row>(
        &self,
        rows: Vec<R>,
        total: usize,
        context: &R::Context,
    ) -> Result<Page<R>, ApiError> {
        let counts = self.count_page(rows.len(), total)?;
        let wanted = counts.as_ref().map_or(0..rows.len(), |counts| {
            let start = (counts.page - 1) * counts.page_size;
            start..start + counts.item_count
        });

        let (path, is_reversed) = (self.get("sort"), self.flag("sort_reverse")?);
        let values: Vec<_> = rows.iter().map(|row| pick(row, context, path?)).collect();
        let mut order: Vec<_> = (values.iter().zip(&rows).enumerate())
            .map(|(index, (value, row))| (rank(value), row.key(), index))
            .collect();

        // Rows with equal values stay in the default order, whichever way the values go.
        let turn = |order: Ordering, is_turned| if is_turned { order.reverse() } else { order };
        let compare = |one: &(Rank<'_>, (&str, &str), usize),
                       other: &(Rank<'_>, (&str, &str), usize)| {
            let by_value = one.0.partial_cmp(&other.0).unwrap_or(Ordering::Equal);
            let by_key = || Ord::cmp(&(one.1, one.2), &(other.1, other.2));
            turn(by_value, is_reversed).then_with(|| turn(by_key(), is_reversed && path.is_none()))
        };
        if wanted.end < order.len() {
            order.select_nth_unstable_by(wanted.end, compare);
        }
        order[..wanted.end].sort_unstable_by(compare);

        let indexes: Vec<_> = order[wanted].iter().map(|(.., index)| *index).collect();
        let mut rows: Vec<_> = rows.into_iter().map(Some).collect();
        let rows = indexes.into_iter().filter_map(|index| rows[index].take());
        Ok(Page {
            rows: rows.collect(),
            counts,
        })
    }

    /// `None` if no page is asked for.
    fn count_page(
        &self,
        filtered_count: usize,
        total_count: usize,
    ) -> Result<Option<PageCounts>, ApiError> {
        let Some(page) = self.number("page")? else {
            return Ok(None);
        };
        let page_size = self.number("page_size")?.unwrap_or(PAGE_SIZE_DEFAULT);
        if page == 0 || !(1..=PAGE_SIZE_MAX).contains(&page_size) {
            return Err(ApiError::BadPage(page, page_size));
        }

        let page_count = filtered_count.div_ceil(page_size);
        if page > page_count.max(1) {
            return Err(ApiError::PageOutOfRange(page, page_size, filtered_count));
        }
        Ok(Some(PageCounts {
            filtered_count,
            item_count: page_size.min(filtered_count - (page - 1) * page_size),
            page,
            page_count,
            page_size,
            total_count,
        }))
    }

    pub fn respond<R: Row>(&self, page: Page<R>, context: &R::Context) -> HttpResponse {
        #[derive(Serialize)]
        struct Paged<I> {
            #[serde(flatten)]
            counts: PageCounts,
            items: I,
        }

        let items = Items(self, &page.rows, context);
        match page.counts {
            Some(counts) => self.answer(&Paged { counts, items }),
            None => self.answer(&items),
        }
    }

    pub fn answer(&self, body: &impl Serialize) -> HttpResponse {
        let mut response = HttpResponse::Ok();
        if !self.missing.is_empty() {
            let encode = |name: &String| utf8_percent_encode(name, NON_ALPHANUMERIC).to_string();
            let names: Vec<_> = self.missing.iter().map(encode).collect();
            response.insert_header((MISSING_NODES, names.join(",")));
        }
        response.json(body)
    }

    fn shown<R: Row>(&self, row: &R, context: &R::Context) -> Value {
        let Some(columns) = &self.columns else {
            return row.whole(context);
        };

        let mut shown = Value::Object(Map::new());
        for path in columns {
            if let Some(value) = pick(row, context, path) {
                // The path has led through objects, so each of its steps is one here too.
                *path
                    .split('.')
                    .fold(&mut shown, |within, name| &mut within[name]) = value;
            }
        }
        shown
    }
}

/// Makes each row's JSON only as it is written.
struct Items<'a, R: Row>(&'a Query, &'a [R], &'a R::Context);

impl<R: Row> Serialize for Items<'_, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(query, rows, context) = self;
        serializer.collect_seq(rows.iter().map(|row| query.shown(row, context)))
    }
}

/// The value at a path such as `message_stats.ack_details.rate`.
fn pick<R: Row>(row: &R, context: &R::Context, path: &str) -> Option<Value> {
    let mut names = path.split('.');
    let field = row.field(context, names.next()?)?;
    names.try_fold(field, |mut within, name| Some(within.get_mut(name)?.take()))
}

/// How a value sorts. JSON has no NaN, so the order is total.
type Rank<'a> = Option<(f64, &'a str)>;

/// A missing value is the least. Lists go by their length.
fn rank(value: &Option<Value>) -> Rank<'_> {
    Some(match value.as_ref()? {
        Value::String(text) => (0.0, text),
        Value::Bool(flag) => (u8::from(*flag).into(), ""),
        Value::Array(items) => (items.len() as f64, ""),
        other => (other.as_f64().unwrap_or(0.0), ""),
    })
}
