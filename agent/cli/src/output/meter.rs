//! Shows that long work goes on: one live line on a terminal, and a plain line now and then in a pipe.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use hostler_core::text::printable;
use indicatif::{ProgressBar, ProgressStyle};

use super::page::Page;
use super::tone::Tone;
use super::{stream, words};

const PIPE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Meter {
    live: bool,
    /// The live line, and the template that it is drawn with.
    bar: Option<(ProgressBar, &'static str)>,
    last_line: String,
    last_time: Instant,
}

impl Default for Meter {
    fn default() -> Self {
        let live = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self {
            live,
            bar: None,
            last_line: String::new(),
            last_time: Instant::now(),
        }
    }
}

impl Meter {
    /// Whether what it shows is drawn over by what comes next.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// `done` and `total` count bytes, and are 0 where that is unknown or has no meaning.
    pub fn show(&mut self, doing: &str, done: u64, total: u64) {
        if self.live {
            return self.draw(doing, done, total);
        }
        if self.last_time.elapsed() < PIPE_INTERVAL {
            return;
        }
        let line = match (words::size(Some(done)), words::size(Some(total))) {
            (done, all) if total > 0 => format!("{doing}: {done} of {all}"),
            (so_far, _) if done > 0 => format!("{doing}: {so_far}"),
            _ => doing.to_owned(),
        };
        if line != self.last_line {
            stream::eprint(&Page::for_stderr().line(1, Tone::Faint, "...", &line).text);
            (self.last_line, self.last_time) = (line, Instant::now());
        }
    }

    fn draw(&mut self, doing: &str, done: u64, total: u64) {
        let template = match (done, total) {
            (0, 0) => "  {spinner:.cyan} {elapsed:>3.dim} {wide_msg}",
            (_, 0) => "  {spinner:.cyan} {wide_msg} {bytes} {bytes_per_sec}",
            _ => "  {spinner:.cyan} {wide_msg} {bar:20.cyan} {bytes}/{total_bytes} {eta:>3}",
        };
        if self.bar.as_ref().is_some_and(|(_, drawn_with)| *drawn_with != template) {
            self.clear();
        }
        let (bar, _) = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(template).expect("the templates are valid");
            let bar = ProgressBar::new(total).with_style(style).with_message(printable(doing));
            bar.enable_steady_tick(Duration::from_millis(100));
            (bar, template)
        });
        bar.set_message(printable(doing));
        bar.set_length(total);
        bar.set_position(done);
    }

    /// Makes room for other text. The next `show` starts afresh.
    pub fn clear(&mut self) {
        self.last_time = Instant::now();
        if let Some((bar, _)) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}
