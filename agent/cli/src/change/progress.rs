//! Shows an operation's steps on standard error as they happen.

use std::sync::Once;

use hostler_api::v1::{self, OperationState, StepState};
use tokio::time::Instant;

use super::state::has_ended;
use super::step_lines::{StepLines, is_active};
use crate::output::meter::Meter;
use crate::output::{self, operation as describe};

const QUEUED: &str = "queued: waiting for its turn";

pub struct Progress {
    /// Used only on a terminal.
    meter: Meter,
    /// `None` for one operation among many, whose steps are not shown.
    lines: Option<StepLines>,
    said_queued: bool,
}

impl Progress {
    pub fn with_steps() -> Self {
        let meter = Meter::default();
        Self {
            lines: Some(StepLines::new(!meter.is_live())),
            meter,
            said_queued: false,
        }
    }

    pub fn hide_steps(&mut self) {
        self.lines = None;
    }

    pub fn update(&mut self, operation: &v1::Operation) {
        let Some(lines) = &mut self.lines else { return };
        let news = lines.news(operation);
        if !news.is_empty() {
            self.meter.clear();
            output::eprint(&news);
        }
        if self.meter.is_live() {
            self.draw(operation);
        } else if operation.state() == OperationState::Queued && !self.said_queued {
            self.said_queued = true;
            output::hint(QUEUED);
        }
    }

    fn draw(&mut self, operation: &v1::Operation) {
        match operation.steps.iter().find(|step| is_active(step)) {
            _ if has_ended(operation) => self.meter.clear(),
            Some(step) => {
                let undoing = if step.state() == StepState::Undoing {
                    "undoing: "
                } else {
                    ""
                };
                let doing = format!("{undoing}{}", describe::step_text(operation, step));
                self.meter.show(&doing, step.done_bytes, step.total_bytes);
            }
            None if operation.state() == OperationState::Queued => self.meter.show(QUEUED, 0, 0),
            None => self.meter.show("working", 0, 0),
        }
    }

    /// When [`Progress::announce_slow_step`] has something to say, unless the step ends first.
    pub fn slow_step_is_due(&self) -> Option<Instant> {
        self.lines.as_ref()?.beginning_is_due()
    }

    pub fn announce_slow_step(&mut self) {
        if let Some(lines) = &mut self.lines {
            output::eprint(&lines.begin_line());
        }
    }

    pub fn warn(&mut self, text: &str) {
        /// Operations that share a connection all lose it together.
        static AMONG_MANY: Once = Once::new();
        self.meter.clear();
        match &mut self.lines {
            Some(lines) => {
                output::eprint(lines.break_line());
                output::warning(text);
            }
            None => AMONG_MANY.call_once(|| output::warning(text)),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(lines) = &mut self.lines {
            output::eprint(lines.break_line());
        }
    }
}
