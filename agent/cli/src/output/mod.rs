//! Everything that reaches the user. Results go to standard output, and progress and errors to standard error.
//!
//! Text from the agent may come from a guest or a plugin, so it goes through [`printable`] before it is styled:
//! [`Page`], [`table::Table`], [`warning`] and [`error`] do that themselves. Nothing here panics on a closed pipe.

pub mod console_log;
pub mod meter;
pub mod operation;
pub mod table;
pub mod words;
pub mod workspace;

use std::io::{self, Write};

use console::Style;
use hostler_core::text::printable;
use serde::Serialize;

use crate::failure::{Exit, Failure};

/// Writes to standard output. When the reader has gone, as with `| head`, the command ends quietly with 0.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
        .map_err(|error| {
            let exit = if error.kind() == io::ErrorKind::BrokenPipe {
                Exit::Done
            } else {
                Exit::Failed
            };
            Failure::new(exit, format!("cannot write to standard output: {error}"))
        })
}

/// Prints a reply as indented JSON.
pub fn json(reply: &impl Serialize) -> Result<(), Failure> {
    print_encoded(serde_json::to_string_pretty(reply))
}

/// Prints one message of a stream as one line of JSON.
pub fn json_line(reply: &impl Serialize) -> Result<(), Failure> {
    print_encoded(serde_json::to_string(reply))
}

fn print_encoded(encoded: serde_json::Result<String>) -> Result<(), Failure> {
    let newer = |error| format!("cannot write the reply as JSON ({error}); upgrade hostler to the agent's version");
    print(escape_controls(&encoded.map_err(|error| Failure::new(Exit::Failed, newer(error)))?) + "\n")
}

/// JSON lets C1 controls and direction marks stand as they are. Escaped, they mean the same and move no cursor.
fn escape_controls(json: &str) -> String {
    let mut safe = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// Writes text that is already safe to standard error. With nobody there to read it, the command goes on.
pub fn eprint(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn warning(text: &str) {
    eprint(&Page::for_stderr().line(0, Tone::Caution, "warning:", text).text);
}

pub fn error(text: &str) {
    eprint(&Page::for_stderr().line(0, Tone::Bad, "error:", text).text);
}

/// A remark for people, which is no part of the result.
pub fn hint(text: &str) {
    eprint(&Page::for_stderr().line(0, Tone::Faint, text, "").text);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Caution,
    Bad,
}

impl Tone {
    /// Colours only a terminal, and honours `NO_COLOR`.
    fn paint(self, text: &str, stderr: bool) -> String {
        let style = if stderr {
            Style::new().for_stderr()
        } else {
            Style::new()
        };
        let style = match self {
            Self::Plain => return text.to_owned(),
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Caution => style.yellow(),
            Self::Bad => style.red().bold(),
        };
        style.apply_to(text).to_string()
    }
}

/// Lines of safe text, styled for the stream that they are meant for.
#[derive(Default)]
pub struct Page {
    pub text: String,
    stderr: bool,
}

impl Page {
    pub fn for_stderr() -> Self {
        Self {
            text: String::new(),
            stderr: true,
        }
    }

    /// Adds a line at `depth` levels of indentation: `lead` in `tone`, and then `rest`.
    pub fn line(&mut self, depth: usize, tone: Tone, lead: &str, rest: &str) -> &mut Self {
        let gap = if lead.is_empty() || rest.is_empty() { "" } else { " " };
        let lead = tone.paint(&printable(lead), self.stderr);
        self.text += &format!("{}{lead}{gap}{}\n", "  ".repeat(depth), printable(rest));
        self
    }

    /// Adds a line only if there is something to say.
    pub fn field(&mut self, depth: usize, name: &str, value: &str) {
        if !value.is_empty() {
            self.line(depth, Tone::Faint, name, value);
        }
    }

    /// Starts a section, a blank line below what came before.
    pub fn heading(&mut self, title: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(0, Tone::Strong, title, "");
    }

    /// Adds a section with a table, unless the table is empty.
    pub fn section(&mut self, title: &str, table: &table::Table) {
        if !table.is_empty() {
            self.heading(title);
            self.text += &table.render(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_and_loses_its_control_characters() {
        let text = "\u{1b}[2J\u{9b}2J\u{202e}é";
        let encoded = escape_controls(&serde_json::to_string(text).unwrap());
        assert_eq!(printable(&encoded), encoded);
        assert_eq!(serde_json::from_str::<String>(&encoded).unwrap(), text);
    }

    #[test]
    fn a_line_stays_one_line() {
        assert_eq!(
            Page::default().line(1, Tone::Plain, "a\n", "\u{1b}[2J").text,
            "  a\\n \\u{1b}[2J\n"
        );
    }
}
