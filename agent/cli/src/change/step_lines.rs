//! One line for each step of an operation. The agent sends the whole operation each time, so this remembers what it
//! has said.
//!
//! A step gets its line when it ends. In a pipe no live display shows a slow step meanwhile, so that step's line is begun
//! early and finished later:
//!
//! ```text
//!   done    define the domain (21ms)
//!   running download the image ... 25% ... 50% ... 75% ... done (41.0s)
//! ```

use std::collections::HashSet;
use std::time::Duration;

use hostler_api::v1::{self, StepState};
use hostler_core::text::printable;
use tokio::time::Instant;

use crate::output::{Page, operation as describe, words};

/// A step that takes longer is slow.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct StepLines {
    begins_lines_early: bool,
    /// Each step's position, with every state that it has ended in.
    said: HashSet<(usize, StepState)>,
    active: Option<ActiveStep>,
}

struct ActiveStep {
    position: usize,
    state: StepState,
    /// The start of its line.
    beginning: String,
    line: Line,
}

#[derive(Clone, Copy)]
enum Line {
    DueAt(Instant),
    /// It has told of this many quarters of the step's bytes.
    Begun {
        quarters: u64,
    },
}

pub fn is_active(step: &v1::Step) -> bool {
    matches!(step.state(), StepState::Running | StepState::Undoing)
}

impl StepLines {
    pub fn new(begins_lines_early: bool) -> Self {
        Self {
            begins_lines_early,
            said: HashSet::new(),
            active: None,
        }
    }

    /// The text for the steps that have moved on.
    pub fn news(&mut self, operation: &v1::Operation) -> String {
        let mut text = self.continue_line(operation);
        let mut steps: Vec<_> = operation.steps.iter().enumerate().collect();
        // Undoing goes backwards, and comes after whatever failed.
        steps.sort_by_key(|(position, step)| match step.state() {
            StepState::Undoing | StepState::Undone | StepState::UndoFailed => usize::MAX - position,
            _ => *position,
        });
        for (position, step) in steps {
            let has_ended = !is_active(step) && !matches!(step.state(), StepState::Planned | StepState::Unspecified);
            if has_ended && self.said.insert((position, step.state())) {
                text += self.break_line();
                let mut page = Page::for_stderr();
                describe::step(&mut page, operation, step);
                text += &page.text;
            }
        }
        if self.begins_lines_early && self.active.is_none() {
            self.active = first_active_step(operation);
        }
        text
    }

    /// What the active step adds to a line that is begun. One that has ended is forgotten.
    fn continue_line(&mut self, operation: &v1::Operation) -> String {
        let Some(active) = &mut self.active else {
            return String::new();
        };
        let Some(step) = operation.steps.get(active.position) else {
            return String::new();
        };
        let (position, line) = (active.position, active.line);
        if step.state() == active.state {
            let done = step
                .done_bytes
                .saturating_mul(4)
                .checked_div(step.total_bytes)
                .unwrap_or(0);
            return match line {
                Line::Begun { quarters } if quarters < done && done < 4 => {
                    active.line = Line::Begun { quarters: done };
                    format!(" ... {}%", done * 25)
                }
                Line::Begun { .. } | Line::DueAt(_) => String::new(),
            };
        }
        self.active = None;
        match line {
            Line::DueAt(_) => String::new(),
            Line::Begun { .. } => {
                self.said.insert((position, step.state()));
                let ending = words::join(&[&words::step_state(step.state()).1, &step.detail], ": ");
                format!(
                    " ... {}\n",
                    printable(&words::join(&[&ending, &describe::took(step)], " "))
                )
            }
        }
    }

    pub fn beginning_is_due(&self) -> Option<Instant> {
        match self.active.as_ref()?.line {
            Line::DueAt(time) => Some(time),
            Line::Begun { .. } => None,
        }
    }

    pub fn begin_line(&mut self) -> String {
        let Some(active) = &mut self.active else {
            return String::new();
        };
        active.line = Line::Begun { quarters: 0 };
        active.beginning.clone()
    }

    /// Ends a line that is begun, to make way for other text. Its step gets another when it ends.
    pub fn break_line(&mut self) -> &'static str {
        match self.active.take_if(|active| matches!(active.line, Line::Begun { .. })) {
            Some(_) => "\n",
            None => "",
        }
    }
}

fn first_active_step(operation: &v1::Operation) -> Option<ActiveStep> {
    let (position, step) = operation.steps.iter().enumerate().find(|(_, step)| is_active(step))?;
    // The detail comes at the line's end.
    let without_detail = v1::Step {
        detail: String::new(),
        duration: None,
        ..step.clone()
    };
    let mut page = Page::for_stderr();
    describe::step(&mut page, operation, &without_detail);
    Some(ActiveStep {
        position,
        state: step.state(),
        beginning: page.text.trim_end().to_owned(),
        line: Line::DueAt(Instant::now() + PATIENCE),
    })
}

#[cfg(test)]
mod tests {
    use StepState::*;

    use super::*;

    /// Each of the steps `a`, `b` and `c` has a hundred bytes to copy.
    fn operation(states: [StepState; 3], done_bytes: u64) -> v1::Operation {
        let step = |(summary, state): (&str, StepState)| v1::Step {
            summary: summary.into(),
            state: state.into(),
            done_bytes,
            total_bytes: 100,
            ..Default::default()
        };
        v1::Operation {
            steps: ["a", "b", "c"].into_iter().zip(states).map(step).collect(),
            ..Default::default()
        }
    }

    fn lines_of(text: &str) -> Vec<String> {
        let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        console::strip_ansi_codes(text).lines().map(tidy).collect()
    }

    #[test]
    fn each_end_of_a_step_is_said_once_and_in_the_order_it_happened() {
        for is_pipe in [false, true] {
            let mut lines = StepLines::new(is_pipe);
            let mut text = lines.news(&operation([Running, Planned, Planned], 0));
            assert_eq!(lines.beginning_is_due().is_some(), is_pipe);
            for states in [[Done, Done, Planned], [Done, Done, Running], [Undone, Undone, Failed]] {
                text += &lines.news(&operation(states, 0));
            }
            assert_eq!(
                lines_of(&text),
                ["done a", "done b", "failed c", "undone b", "undone a"]
            );
        }
    }

    #[test]
    fn a_slow_step_is_one_line_that_grows() {
        let mut lines = StepLines::new(true);
        let mut text = lines.news(&operation([Done, Running, Planned], 0));
        text += &lines.begin_line();
        assert_eq!(lines.beginning_is_due(), None);
        for done_bytes in [10, 30, 40, 80, 100] {
            text += &lines.news(&operation([Done, Running, Planned], done_bytes));
        }
        text += &lines.news(&operation([Done, Done, Done], 100));
        assert_eq!(
            lines_of(&text),
            ["done a", "running b ... 25% ... 75% ... done", "done c"]
        );
    }

    #[test]
    fn other_text_never_lands_in_a_steps_line() {
        let mut lines = StepLines::new(true);
        let mut text = lines.news(&operation([Running, Planned, Planned], 0));
        text += &lines.begin_line();
        text += lines.break_line();
        text += "warning\n";
        text += &lines.news(&operation([Done, Planned, Planned], 0));
        text += lines.break_line();
        assert_eq!(lines_of(&text), ["running a", "warning", "done a"]);
    }
}
