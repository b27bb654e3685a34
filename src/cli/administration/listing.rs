//! Shows the API's answers: as tables for people, or as they are for scripts.

use serde_json::Value;

use super::api::{Api, Request};
use crate::cli::Failure;
use crate::cli::terminal::{align, say, say_json};

/// A title, the field's path with dots in it, and how its value is worded.
pub type Column = (&'static str, &'static str, fn(&Value) -> String);

pub const VHOST: Column = ("VHOST", "vhost", plain);
pub const NAME: Column = ("NAME", "name", plain);

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, with every field that the API has
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// `words` must escape what it returns.
    pub fn show(&self, answer: &Value, words: impl Fn(&Value) -> String) -> Result<(), Failure> {
        match self.json {
            true => say_json(answer),
            false => say(words(answer)),
        }
    }

    pub fn show_rows(&self, rows: Vec<Value>, columns: &[Column]) -> Result<(), Failure> {
        self.show(&rows.into(), |rows| tabulate(items(rows), columns))
    }
}

#[derive(clap::Args)]
pub struct View {
    /// Only those whose name has this in it, in any case
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// The filter is a regular expression
    #[arg(long, requires = "filter")]
    regex: bool,

    /// Sort by the column with this title
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,

    /// Sort downwards
    #[arg(long)]
    reverse: bool,

    #[command(flatten)]
    format: Format,
}

impl View {
    pub fn list(&self, api: &Api, request: Request, columns: &[Column]) -> Result<(), Failure> {
        let mut request = request.query("sort_reverse", self.reverse);

        if let Some(filter) = &self.filter {
            request = request.query("name", filter).query("use_regex", self.regex);
        }
        if let Some(title) = &self.sort {
            request = request.query("sort", path_of(title, columns)?);
        }
        if !self.format.json {
            let paths: Vec<_> = columns.iter().map(|(_, path, _)| *path).collect();
            request = request.query("columns", paths.join(","));
        }

        let rows = api
            .read(&request)
            .map_err(|error| match error.has_status(404) {
                true => Failure::from("there is no such vhost"),
                false => error.into(),
            })?;
        self.format.show_rows(rows, columns)
    }
}

// A view of what is kept in vhosts.
#[derive(clap::Args)]
pub struct VhostView {
    /// Only this vhost's [default: all that you may see]
    #[arg(long)]
    pub vhost: Option<String>,

    #[command(flatten)]
    pub view: View,
}

impl VhostView {
    pub fn request(&self, collection: &str) -> Request {
        Request::get([collection].into_iter().chain(self.vhost.as_deref()))
    }

    pub fn list(&self, api: &Api, collection: &str, columns: &[Column]) -> Result<(), Failure> {
        self.view.list(api, self.request(collection), columns)
    }

    /// For the collections that have a vhost's part at `vhosts/VHOST/COLLECTION`.
    pub fn request_under_vhost(&self, collection: &str) -> Request {
        let start = self.vhost.iter().flat_map(|vhost| ["vhosts", vhost]);
        Request::get(start).under(collection)
    }
}

fn path_of(title: &str, columns: &[Column]) -> Result<&'static str, Failure> {
    let found = columns.iter().find(|it| it.0.eq_ignore_ascii_case(title));

    found.map(|(_, path, _)| *path).ok_or_else(|| {
        let titles: Vec<_> = columns.iter().map(|it| it.0.to_lowercase()).collect();
        format!("--sort takes one of {}", titles.join(", ")).into()
    })
}

/// Nothing, unless it is an array.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn cell(row: &Value, (_, path, words): &Column) -> String {
    match path.split('.').fold(row, |value, name| &value[name]) {
        Value::Null => "-".into(),
        value => words(value),
    }
}

pub fn tabulate(rows: &[Value], columns: &[Column]) -> String {
    let titles: Vec<_> = columns.iter().map(|it| it.0.to_owned()).collect();
    let cells = |row| columns.iter().map(|column| cell(row, column)).collect();
    align([titles].into_iter().chain(rows.iter().map(cells)))
}

/// One record, with a line for each column.
pub fn describe(record: &Value, columns: &[Column]) -> String {
    align(columns.iter().map(|it| [it.0.to_owned(), cell(record, it)]))
}

pub fn plain(value: &Value) -> String {
    let inner = |value: &Value| match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let parts: Vec<_> = match value {
        Value::Null => Vec::new(),
        Value::Bool(flag) => vec![if *flag { "yes" } else { "no" }.into()],
        Value::Array(items) => items.iter().map(inner).collect(),
        Value::Object(fields) => (fields.iter())
            .map(|(name, value)| format!("{name}={}", inner(value)))
            .collect(),
        other => vec![inner(other)],
    };

    match parts.join(", ") {
        text if text.is_empty() => "-".into(),
        text => text,
    }
}

/// The exchange without a name goes by the one that it has in paths.
pub fn exchange(name: &Value) -> String {
    match name == "" {
        true => "amq.default".into(),
        false => plain(name),
    }
}

pub fn rate(value: &Value) -> String {
    format!("{:.1}", value.as_f64().unwrap_or_default())
}

pub fn bytes(value: &Value) -> String {
    indicatif::BinaryBytes(value.as_u64().unwrap_or_default()).to_string()
}

pub fn seconds(value: &Value) -> String {
    duration(value.as_f64().unwrap_or_default() as u64)
}

pub fn milliseconds(value: &Value) -> String {
    duration(value.as_u64().unwrap_or_default() / 1000)
}

fn duration(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);

    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{:02}s", seconds % 60),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

/// A message's payload, with a sign of what was left out of it.
pub fn payload(message: &Value) -> String {
    let text = message["payload"].as_str().unwrap_or_default();
    let size = message["payload_bytes"].as_u64().unwrap_or_default();

    let (prefix, shown) = match message["payload_encoding"] == "base64" {
        true => ("base64:", text.trim_end_matches('=').len() * 3 / 4),
        false => ("", text.len()),
    };
    match (shown as u64) < size {
        true => format!("{prefix}{text}... ({size} bytes)"),
        false => format!("{prefix}{text}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn duration_has_its_two_largest_units() {
        let shown = [59, 61, 3660, 90_000].map(duration);

        assert_eq!(shown, ["59s", "1m01s", "1h01m", "1d01h"]);
    }

    #[test]
    fn row_of_another_shape_is_shown_as_dashes() {
        let rows = [json!(5), json!({ "name": { "a": [1] } })];

        assert_eq!(
            tabulate(&rows, &[NAME, ("X", "name.a.b", plain)]),
            "NAME   X\n-      -\na=[1]  -"
        );
    }
}
