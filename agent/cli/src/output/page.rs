//! Builds text for people line by line, and prints the remarks that are a single line.

use hostler_core::text::printable;

use super::stream::eprint;
use super::table::Table;
use super::tone::{Destination, Tone};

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

/// Lines of safe text, styled for the stream that they are meant for.
#[derive(Default)]
pub struct Page {
    pub text: String,
    destination: Destination,
}

impl Page {
    pub fn for_stderr() -> Self {
        Self {
            text: String::new(),
            destination: Destination::Stderr,
        }
    }

    /// Adds a line at `depth` levels of indentation: `lead` in `tone`, and then `rest`.
    pub fn line(&mut self, depth: usize, tone: Tone, lead: &str, rest: &str) -> &mut Self {
        let gap = if lead.is_empty() || rest.is_empty() { "" } else { " " };
        let lead = tone.paint(&printable(lead), self.destination);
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
    pub fn section(&mut self, title: &str, table: &Table) {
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
    fn a_line_stays_one_line() {
        assert_eq!(
            Page::default().line(1, Tone::Plain, "a\n", "\u{1b}[2J").text,
            "  a\\n \\u{1b}[2J\n"
        );
    }
}
