//! What a queue's arguments and policies set, as either broker's API shows them.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub arguments: Value,
    effective_policy_definition: Value,
}

impl Terms {
    /// The argument and the policy's key, as far as they are given.
    pub fn numbers(&self, key: &str) -> impl Iterator<Item = i64> {
        let argument = &self.arguments[format!("x-{key}")];
        [argument, &self.effective_policy_definition[key]]
            .map(Value::as_i64)
            .into_iter()
            .flatten()
    }

    /// The lowest counts, and a negative one is none.
    pub fn limit(&self, key: &str) -> Option<u64> {
        let limits = self.numbers(key).filter_map(|it| u64::try_from(it).ok());
        limits.min()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lower_of_argument_and_policy_counts() {
        let terms = Terms {
            arguments: json!({ "x-max-length": 9, "x-delivery-limit": -1 }),
            effective_policy_definition: json!({ "max-length": 4 }),
        };

        assert_eq!(terms.limit("max-length"), Some(4));
        assert_eq!(terms.limit("delivery-limit"), None);
    }
}
