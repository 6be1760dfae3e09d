//! Shows an operation's steps on standard error as they happen. The agent sends the whole operation each time, so
//! this remembers what it has said.

use std::collections::HashSet;

use hostler_api::v1::{self, OperationState, StepState};

use super::state::has_ended;
use crate::output::meter::Meter;
use crate::output::{self, Page, operation as describe};

#[derive(Default)]
pub struct Progress {
    meter: Meter,
    /// Each step's position, with every state that it was reported in.
    said: HashSet<(usize, StepState)>,
    said_queued: bool,
}

impl Progress {
    pub fn update(&mut self, operation: &v1::Operation) {
        let news = self.news(operation, self.meter.is_live());
        if !news.is_empty() {
            self.meter.clear();
            output::eprint(&news);
        }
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
            None if operation.state() == OperationState::Queued => self.say_queued(),
            None => self.meter.show("working", 0, 0),
        }
    }

    pub fn warn(&mut self, text: &str) {
        self.meter.clear();
        output::warning(text);
    }

    fn say_queued(&mut self) {
        const TEXT: &str = "queued: waiting for its turn";
        if self.meter.is_live() {
            self.meter.show(TEXT, 0, 0);
        } else if !std::mem::replace(&mut self.said_queued, true) {
            output::hint(TEXT);
        }
    }

    /// The lines for the steps that have moved on. With a live meter, a step gets a line only when it has ended.
    fn news(&mut self, operation: &v1::Operation, live: bool) -> String {
        let mut page = Page::for_stderr();
        let mut steps: Vec<_> = operation.steps.iter().enumerate().collect();
        // Undoing goes backwards, and comes after whatever failed.
        steps.sort_by_key(|(index, step)| match step.state() {
            StepState::Undoing | StepState::Undone | StepState::UndoFailed => usize::MAX - index,
            _ => *index,
        });
        for (index, step) in steps {
            let silent =
                matches!(step.state(), StepState::Planned | StepState::Unspecified) || (live && is_active(step));
            if !silent && self.said.insert((index, step.state())) {
                describe::step(&mut page, operation, step);
            }
        }
        page.text
    }
}

fn is_active(step: &v1::Step) -> bool {
    matches!(step.state(), StepState::Running | StepState::Undoing)
}

#[cfg(test)]
mod tests {
    use StepState::*;

    use super::*;

    fn transcript(updates: &[[StepState; 3]], live: bool) -> Vec<String> {
        let mut progress = Progress::default();
        let mut text = String::new();
        for states in updates {
            let step = |(summary, state): (&str, &StepState)| v1::Step {
                summary: summary.into(),
                state: (*state).into(),
                ..Default::default()
            };
            let steps = ["a", "b", "c"].into_iter().zip(states).map(step).collect();
            text += &progress.news(
                &v1::Operation {
                    steps,
                    ..Default::default()
                },
                live,
            );
        }
        let plain = console::strip_ansi_codes(&text);
        plain
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect()
    }

    #[test]
    fn each_change_of_a_step_is_said_once_and_in_the_order_it_happened() {
        let updates = [
            [Running, Planned, Planned],
            [Running, Planned, Planned],
            [Done, Done, Planned],
            [Undone, Undone, Failed],
        ];
        assert_eq!(
            transcript(&updates, false),
            ["running a", "done a", "done b", "failed c", "undone b", "undone a"]
        );
        assert_eq!(
            transcript(&updates, true),
            ["done a", "done b", "failed c", "undone b", "undone a"]
        );
    }
}
