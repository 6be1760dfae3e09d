//! Prints each finding as it is made, and counts the bad ones.

use std::fmt::Display;
use std::io::Write;

use hostler_core::text::printable;

#[derive(Default)]
pub struct Report {
    errors: usize,
    warnings: usize,
}

impl Report {
    pub fn ok(&mut self, subject: &str, text: impl Display) {
        print_finding("ok", subject, text);
    }

    pub fn warning(&mut self, subject: &str, problem: impl Display, remedy: impl Display) {
        self.warnings += 1;
        print_finding("warning", subject, format_args!("{problem}; {remedy}"));
    }

    pub fn error(&mut self, subject: &str, problem: impl Display, remedy: impl Display) {
        self.errors += 1;
        print_finding("error", subject, format_args!("{problem}; {remedy}"));
    }

    /// An error whose own words say what is right.
    pub fn mistake(&mut self, subject: &str, mistake: impl Display) {
        self.errors += 1;
        print_finding("error", subject, mistake);
    }

    /// Prints the counts, and says whether there was no error.
    pub fn finish(self) -> bool {
        print_line(format_args!("{} error(s), {} warning(s)", self.errors, self.warnings));
        self.errors == 0
    }
}

fn print_finding(level: &str, subject: &str, text: impl Display) {
    print_line(format_args!("{level:<8} {subject}: {}", printable(&text.to_string())));
}

/// A reader such as `head` may close the pipe early. The checks go on, so that the exit code still tells the result.
fn print_line(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
