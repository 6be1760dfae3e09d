//! The lines that one call logs. They are stored with its vote, so a chatty plugin is cut short and a flood stopped.

use hostler_core::text::printable;

use super::limits::Exceeded;

const LINES_KEPT: usize = 32;
const LINE_BYTES: usize = 512;
const FLOOD_LINES: usize = 1000;

#[derive(Default)]
pub struct Log {
    lines: Vec<String>,
    /// The newest line that found no room. It is kept because a crash is explained last.
    last: Option<String>,
    count: usize,
}

impl Log {
    pub fn push(&mut self, line: &str) {
        let kept = &line[..line.floor_char_boundary(LINE_BYTES)];
        let line = printable(kept) + if kept.len() < line.len() { "..." } else { "" };
        self.count += 1;
        if self.lines.len() < LINES_KEPT {
            self.lines.push(line);
        } else {
            self.last = Some(line);
        }
    }

    pub fn check(&self) -> Result<(), Exceeded> {
        if self.count > FLOOD_LINES {
            Err(Exceeded::Log)
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> Vec<String> {
        if self.count > LINES_KEPT + 1 {
            self.lines
                .push(format!("({} lines left out)", self.count - LINES_KEPT - 1));
        }
        self.lines.extend(self.last);
        self.lines
    }
}
