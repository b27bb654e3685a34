//! Reads the fields of a request's JSON object, whatever content type it claims.

use serde_json::{Map, Value};

use crate::http::error::ApiError;

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        match body {
            [] => Ok(Self(Map::new())),
            _ => serde_json::from_slice(body)
                .map(Self)
                .map_err(|_| ApiError::bad("not_json")),
        }
    }

    /// A field that is null counts as missing.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn require<const N: usize>(&self, names: [&str; N]) -> Result<[&Value; N], ApiError> {
        let missing = names.iter().filter(|name| self.get(name).is_none());
        let missing: Vec<_> = missing
            .map(|name| format!("{{key_missing,{name}}}"))
            .collect();

        match missing.is_empty() {
            true => Ok(names.map(|name| self.get(name).unwrap_or(&Value::Null))),
            false => Err(ApiError::bad(format!("[{}]", missing.join(",")))),
        }
    }

    /// The error never shows the value, which may be a password.
    pub fn text(&self, name: &str) -> Result<Option<&str>, ApiError> {
        let refusal = || ApiError::bad(format!("{name} must be a string"));
        let text = self
            .get(name)
            .map(|value| value.as_str().ok_or_else(refusal));
        text.transpose()
    }

    pub fn require_texts<const N: usize>(&self, names: [&str; N]) -> Result<[&str; N], ApiError> {
        let values = self.require(names)?;
        names
            .iter()
            .try_for_each(|name| self.text(name).map(drop))?;
        Ok(values.map(|value| value.as_str().unwrap_or_default()))
    }

    /// A list of strings, or one string with commas.
    pub fn list(&self, name: &str) -> Result<Option<Vec<String>>, ApiError> {
        let items: Option<Vec<_>> = match self.get(name) {
            None => return Ok(None),
            Some(Value::String(text)) => Some(text.split(',').map(str::trim).collect()),
            Some(Value::Array(items)) => items.iter().map(Value::as_str).collect(),
            Some(_) => None,
        };

        let items =
            items.ok_or_else(|| ApiError::bad(format!("{name} must be a list of strings")))?;
        let items = items.into_iter().filter(|item| !item.is_empty());
        Ok(Some(items.map(Into::into).collect()))
    }
}
