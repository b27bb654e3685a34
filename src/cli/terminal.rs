//! Writes for a person, and asks them. Clients choose names, so none reaches a terminal unescaped.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::Value;

use crate::cli::{Failure, report};

/// A longer cell is shown whole, but pushes aside only the rest of its own row.
const COLUMN_WIDTH_MAX: usize = 80;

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

/// JSON escapes only some of the characters that a terminal acts on. This escapes them all.
pub fn escape_json(json: &str) -> String {
    let mut text = String::new();

    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => text.push(byte.into()),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text
}

/// Writes a line to standard output. Returns whether that still has a reader.
pub fn offer(text: impl Display) -> Result<bool, Failure> {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Writes text that is already escaped. A reader that has seen enough, such as `head`, is no failure.
pub fn say(text: impl Display) -> Result<(), Failure> {
    offer(text).map(drop)
}

/// Escapes one line, and writes it.
pub fn tell(line: impl Display) -> Result<(), Failure> {
    say(escape(&line.to_string()))
}

pub fn say_json(value: &Value) -> Result<(), Failure> {
    say(escape_json(&format!("{value:#}")))
}

/// Escapes one line, and writes it to standard error.
pub fn note(line: impl Display) {
    report(format_args!("{}", escape(&line.to_string())));
}

pub fn warn(line: impl Display) {
    note(format_args!("warning: {line}"));
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Escapes the cells, and aligns them under the titles.
pub fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    align([titles.map(String::from)].into_iter().chain(rows))
}

/// Escapes the cells, and aligns them in columns.
pub fn align(rows: impl Iterator<Item = impl IntoIterator<Item = String>>) -> String {
    let rows = rows.map(|row| row.into_iter().map(|cell| escape(&cell)).collect());
    let rows: Vec<Vec<_>> = rows.collect();

    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, COLUMN_WIDTH_MAX);
        }
    }

    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(&widths);
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line.trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Fails unless the answer on standard input is yes.
pub fn confirm(question: &str) -> Result<(), Failure> {
    write!(io::stderr(), "{} [y/N] ", escape(question))?;

    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("nothing was changed; answer yes, or pass --yes".into()),
    }
}

/// The first line of standard input. A terminal is asked twice, and does not show what is typed.
pub fn read_new_password() -> Result<String, Failure> {
    let read_line =
        || Ok::<_, Failure>(io::stdin().lines().next().transpose()?.unwrap_or_default());
    if !io::stdin().is_terminal() {
        return read_line();
    }

    let usual = tcgetattr(io::stdin())?;
    let mut hidden = usual.clone();
    hidden.local_modes.remove(LocalModes::ECHO);
    hidden.local_modes.insert(LocalModes::ECHONL);

    tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
    let [first, second] = ["New password: ", "Again: "].map(|prompt| {
        write!(io::stderr(), "{prompt}")?;
        read_line()
    });
    tcsetattr(io::stdin(), OptionalActions::Now, &usual)?;

    match (first?, second?) {
        (first, second) if first == second => Ok(first),
        _ => Err("the two passwords differ".into()),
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

    #[test]
    fn huge_cell_widens_no_other_row() {
        let rows = [["x".repeat(100_000), "1".into()], ["y".into(), "2".into()]];

        let text = align(rows.into_iter());
        assert_eq!(text.lines().last().unwrap().len(), COLUMN_WIDTH_MAX + 3);
    }
}
