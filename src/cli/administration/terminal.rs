//! Writes for a person, and asks them. Clients choose names, so none reaches a terminal unescaped.

use std::io::{self, Write};

use crate::cli::Failure;

/// Spells out whatever could move the cursor, change colours, reorder text or hide.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();

    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Writes a line to standard output. A reader that has seen enough, such as `head`, is no failure.
pub fn say(text: impl std::fmt::Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Escapes the cells, and aligns them under the titles.
pub fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| escape(&cell)));
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();

    let widths: [usize; N] = std::array::from_fn(|column| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths);
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line.trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Fails unless the answer on standard input is yes.
pub fn confirm(question: &str) -> Result<(), Failure> {
    write!(io::stderr(), "{question} [y/N] ")?;

    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was changed; answer yes, or pass --yes".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_are_spelled_out() {
        assert_eq!(
            escape("né 'x'\x1b[2J\n\u{9b}\u{202e}"),
            r"né 'x'\u{1b}[2J\n\u{9b}\u{202e}"
        );
    }
}
