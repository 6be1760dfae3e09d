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

#[derive(Clone, Copy)]
struct Column {
    position: usize,
    width: usize,
}

fn total_width(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.width).sum::<usize>() + GAP * (columns.len() - 1)
}

pub struct Table {
    /// The header, and then the body.
    rows: Vec<Vec<Cell>>,
    /// The columns that are never cut, by their positions.
    whole: Vec<usize>,
    /// The columns to leave out, one by one, for as long as cutting is not enough.
    dispensable: Vec<usize>,
}

impl Table {
    pub fn new<const N: usize>(header: [&str; N], body: impl IntoIterator<Item = [Cell; N]>) -> Self {
        let header = header.map(|title| Cell(Tone::Faint, title.to_owned()));
        Self {
            rows: [header].into_iter().chain(body).map(Vec::from).collect(),
            whole: vec![0],
            dispensable: Vec::new(),
        }
    }

    /// A line that is too long is left to wrap, so that a path in it can be copied.
    pub fn uncut(mut self) -> Self {
        self.whole = (0..self.rows[0].len()).collect();
        self
    }

    pub fn never_cutting(mut self, titles: &[&str]) -> Self {
        self.whole.extend(self.positions_of(titles));
        self
    }

    pub fn dropping_if_narrow(mut self, titles: &[&str]) -> Self {
        self.dispensable = self.positions_of(titles);
        self
    }

    fn positions_of(&self, titles: &[&str]) -> Vec<usize> {
        let position = |title: &&str| self.rows[0].iter().position(|cell| cell.1 == *title);
        titles.iter().filter_map(position).collect()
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

    pub(super) fn render_within(&self, depth: usize, limit: Option<usize>) -> String {
        let columns = self.columns(limit.map(|limit| limit.saturating_sub(2 * depth)));
        let mut text = String::new();
        for row in &self.rows {
            let mut padding = 2 * depth;
            for &Column { position, width } in &columns {
                let Cell(tone, content) = &row[position];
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

    /// The columns to show within `limit`.
    fn columns(&self, limit: Option<usize>) -> Vec<Column> {
        let at_full_width = |position: usize| {
            let widths = self.rows.iter().map(|row| measure_text_width(&row[position].1));
            let width = widths.max().unwrap_or(0);
            Column { position, width }
        };
        let mut columns: Vec<Column> = (0..self.rows[0].len()).map(at_full_width).collect();
        let Some(limit) = limit else { return columns };
        for position in &self.dispensable {
            if total_width(&self.cut(columns.clone(), limit)) > limit {
                columns.retain(|column| column.position != *position);
            }
        }
        self.cut(columns, limit)
    }

    /// Takes from the widest column until the table fits, or until nothing more may be cut.
    fn cut(&self, mut columns: Vec<Column>, limit: usize) -> Vec<Column> {
        for _ in limit..total_width(&columns) {
            let may_be_cut = |column: &&mut Column| column.width > NARROWEST && !self.whole.contains(&column.position);
            match columns.iter_mut().filter(may_be_cut).max_by_key(|column| column.width) {
                Some(widest) => widest.width -= 1,
                None => break,
            }
        }
        columns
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
    fn a_column_is_dropped_before_one_that_must_stay_whole_overflows() {
        let row = ["dev", "debian-13", "/a/rather/long/path"].map(|text| text.to_owned().into());
        let table = Table::new(["NAME", "IMAGE", "PATH"], [row]);
        let table = table.never_cutting(&["PATH"]).dropping_if_narrow(&["IMAGE"]);
        let last_line = |limit| table.render_within(0, Some(limit)).lines().last().unwrap().to_owned();
        assert_eq!(last_line(36), "dev   debian-13  /a/rather/long/path");
        assert_eq!(last_line(35), "dev   /a/rather/long/path");
        assert_eq!(last_line(5), "dev   /a/rather/long/path");
    }

    #[test]
    fn a_narrow_terminal_cuts_the_widest_column_but_never_the_name() {
        let text = render(Some(38));
        assert!(text.lines().all(|line| measure_text_width(line) <= 38), "{text}");
        assert!(text.contains("a-rather-long-name") && text.contains('…'), "{text}");
        assert!(render(Some(1)).contains("a-rather-long-name"));
    }
}
