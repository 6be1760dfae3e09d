//! Tables that fit the terminal. In a pipe nothing is cut, and the first column, which names the row, never is.

use console::{Term, measure_text_width, truncate_str};
use hostler_core::text::printable;

use super::tone::{Destination, Tone};

const GAP: usize = 2;
/// A column that is narrower says nothing, so the line is left to wrap.
const NARROWEST: usize = 10;

pub struct Cell(Tone, String);

impl From<(Tone, String)> for Cell {
    fn from((tone, text): (Tone, String)) -> Self {
        // A dash keeps the columns countable for `awk`.
        Self(
            tone,
            if text.is_empty() {
                "-".to_owned()
            } else {
                printable(&text)
            },
        )
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        (Tone::Plain, text).into()
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

pub struct Table {
    /// The header, and then the body.
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<const N: usize>(header: [&str; N], body: impl IntoIterator<Item = [Cell; N]>) -> Self {
        let header = header.map(|title| Cell(Tone::Faint, title.to_owned()));
        Self {
            rows: [header].into_iter().chain(body).map(Vec::from).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// For standard output, at `depth` levels of indentation.
    pub fn render(&self, depth: usize) -> String {
        let terminal = Term::stdout();
        let size = terminal.is_term().then(|| terminal.size_checked()).flatten();
        self.render_within(depth, size.map(|(_, columns)| columns.into()))
    }

    fn render_within(&self, depth: usize, limit: Option<usize>) -> String {
        let widths = self.widths(limit.map(|limit| limit.saturating_sub(2 * depth)));
        let mut text = String::new();
        for row in &self.rows {
            let mut padding = 2 * depth;
            for (Cell(tone, content), &width) in row.iter().zip(&widths) {
                let fits = measure_text_width(content) <= width;
                let shown = if fits {
                    content.into()
                } else {
                    truncate_str(content, width, "…")
                };
                text += &" ".repeat(padding);
                text += &tone.paint(&shown, Destination::Stdout);
                padding = width.saturating_sub(measure_text_width(&shown)) + GAP;
            }
            text.push('\n');
        }
        text
    }

    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        let widest = |column: usize| {
            self.rows
                .iter()
                .map(|row| measure_text_width(&row[column].1))
                .max()
                .unwrap_or(0)
        };
        let mut widths: Vec<usize> = (0..self.rows[0].len()).map(widest).collect();
        let total = widths.iter().sum::<usize>() + GAP * (widths.len() - 1);
        for _ in limit.unwrap_or(total)..total {
            match widths.iter_mut().skip(1).filter(|width| **width > NARROWEST).max() {
                Some(width) => *width -= 1,
                None => break,
            }
        }
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(limit: Option<usize>) -> String {
        let rows = [
            ["a-rather-long-name", "", "日本語のラベルがとても長い場合"],
            ["b", "4", "x\ty"],
        ];
        let table = Table::new(
            ["NAME", "CPUS", "LABELS"],
            rows.map(|row| row.map(|text| text.to_owned().into())),
        );
        console::strip_ansi_codes(&table.render_within(0, limit)).into_owned()
    }

    #[test]
    fn a_pipe_gets_every_character_in_aligned_columns() {
        let expected = "NAME                CPUS  LABELS\n\
                        a-rather-long-name  -     日本語のラベルがとても長い場合\n\
                        b                   4     x\\ty\n";
        assert_eq!(render(None), expected);
    }

    #[test]
    fn a_narrow_terminal_cuts_the_widest_column_but_never_the_name() {
        let text = render(Some(38));
        assert!(text.lines().all(|line| measure_text_width(line) <= 38), "{text}");
        assert!(text.contains("a-rather-long-name") && text.contains('…'), "{text}");
        assert!(render(Some(1)).contains("a-rather-long-name"));
    }
}
