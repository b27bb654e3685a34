//! The regular expressions of permissions and policies, bounded in size and in time.

use std::fmt;
use std::sync::OnceLock;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// Room for a list of several hundred names.
const TEXT_SIZE_MAX: usize = 16 << 10;
const COMPILED_SIZE_MAX: usize = 1 << 20;

/// Only look-arounds and back-references backtrack, and a name has at most 255 bytes.
const BACKTRACKS_MAX: usize = 20_000;

/// Compiled when first used, so that thousands of stored ones don't slow a boot.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pattern {
    text: String,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    /// The error says what is wrong with the text.
    pub fn new(text: &str) -> Result<Self, String> {
        Ok(Self {
            text: text.into(),
            compiled: Some(compile(text)?).into(),
        })
    }

    pub fn everything() -> Self {
        Self {
            text: ".*".into(),
            compiled: OnceLock::new(),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Looks anywhere in the name. A search that has to be given up has found nothing.
    pub fn is_found_in(&self, name: &[u8]) -> bool {
        if self.text == ".*" {
            return true;
        }

        let compiled = self.compiled.get_or_init(|| compile(&self.text).ok());
        let found = compiled.as_ref().map(|regex| regex.is_match(name));
        matches!(found, Some(Ok(true)))
    }

    /// A pattern that matches just this text, even inside brackets.
    pub fn escape(text: &str) -> String {
        let escaped =
            text.chars().map(
                |letter| match letter.is_ascii() && !letter.is_ascii_alphanumeric() {
                    true => format!("\\x{:02x}", u32::from(letter)),
                    false => letter.into(),
                },
            );
        escaped.collect()
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

fn compile(text: &str) -> Result<Regex, String> {
    if text.len() > TEXT_SIZE_MAX {
        return Err(format!("it is longer than {TEXT_SIZE_MAX} bytes"));
    }

    // RabbitMQ matches bytes, so there `\w` and `\d` know only ASCII.
    let mode = match text.is_ascii() {
        true => BytesMode::Ascii,
        false => BytesMode::UnicodeBytes,
    };
    RegexBuilder::new(&from_pcre(text))
        .bytes_mode(mode)
        .backtrack_limit(BACKTRACKS_MAX)
        .delegate_size_limit(COMPILED_SIZE_MAX)
        .build()
        .map_err(|error| error.to_string())
}

/// Rewrites two forms that RabbitMQ takes and the library does not: text between `\Q` and `\E`, and
/// a hyphen after a class such as `\w`, which starts no range.
fn from_pcre(mut rest: &str) -> String {
    let mut rewritten = String::new();

    while let Some((before, after)) = rest.split_once('\\') {
        rewritten += before;
        let (letter, after) = after.split_at(after.ceil_char_boundary(1));
        rest = after;

        match (letter, after.strip_prefix('-')) {
            ("Q", _) => {
                let quoted;
                (quoted, rest) = after.split_once("\\E").unwrap_or((after, ""));
                rewritten += &Pattern::escape(quoted);
            }
            ("w" | "W" | "d" | "D" | "s" | "S", Some(beyond)) => {
                rewritten.extend(["\\", letter, "\\-"]);
                rest = beyond;
            }
            _ => rewritten.extend(["\\", letter]),
        }
    }
    rewritten + rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{decode, encode};

    fn finds(pattern: &str, name: &str) -> bool {
        let stored: Pattern = decode(&encode(&Pattern::new(pattern).unwrap())).unwrap();
        stored.is_found_in(name.as_bytes())
    }

    #[test]
    fn pattern_is_found_anywhere_and_may_look_ahead() {
        assert!(finds("b", "abc") && finds("", "abc") && finds("^订单", "订单 Q"));
        assert!(finds(r"^(?!amq\.).*", "orders") && !finds(r"^(?!amq\.).*", "amq.gen"));
        assert!(finds("^a.+z$", "a订z") && finds("^[^.]+$", "订单"));
    }

    #[test]
    fn quoting_and_a_hyphen_after_a_class_are_as_in_pcre() {
        assert!(finds(r"^[\w-.]+$", "a-b.c") && !finds(r"^[\w-.]+$", "a,b"));
        assert!(finds(r"^\Qa.b\E\d-\\Q$", r"a.b1-\Q") && !finds(r"^\Qa.b", "axb"));
        assert!(Pattern::new("a\\").is_err());
    }

    #[test]
    fn escaped_text_matches_only_itself() {
        let name = "a.*|(订 -]";
        let pattern = format!("^{}$", Pattern::escape(name));

        assert!(finds(&pattern, name) && !finds(&pattern, "abc"));
        assert!(!finds(&format!("[{}]", Pattern::escape("a-z")), "m"));
    }

    #[test]
    fn costly_patterns_are_refused_or_given_up() {
        assert!(Pattern::new(&"a".repeat(TEXT_SIZE_MAX + 1)).is_err());
        assert!(Pattern::new("((a{999}){999}){999}").is_err());
        assert!(Pattern::new(&"(".repeat(10_000)).is_err());
        assert!(!finds(r"^(a|aa|(?=a)a)*\1b", &"a".repeat(255)));
    }
}
