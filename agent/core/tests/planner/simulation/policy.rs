//! A policy whose answers the test chooses.

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Graceful, Hook, Method, Policy, Vote};
use hostler_core::units::Span;

#[derive(Clone, Debug)]
pub struct Answers {
    pub shutdown: Answer,
    pub escalate: Answer,
    pub iso: Answer,
    pub locked_tray: Answer,
    /// The disk with this serial fails `storage`, as does any that is not known to exist.
    pub failing_disk: Option<&'static str>,
    pub admit: Answer,
}

pub fn graceful() -> Answer {
    Answer::Graceful(Graceful {
        methods: vec![Method::Acpi],
        resend: None,
        timeout: Span::seconds(60),
    })
}

impl Default for Answers {
    fn default() -> Self {
        Self {
            shutdown: graceful(),
            escalate: Answer::GiveUp,
            iso: Answer::Live,
            locked_tray: Answer::NextBoot,
            failing_disk: None,
            admit: Answer::Allow,
        }
    }
}

impl Policy for Answers {
    fn votes(&self, hook: Hook, facts: &Facts, bundled: bool) -> Vec<Vote> {
        let answer = match hook {
            Hook::Shutdown => self.shutdown.clone(),
            Hook::Escalate => self.escalate.clone(),
            Hook::Admit => self.admit.clone(),
            Hook::Iso if facts.iso.as_ref().unwrap().event.as_deref() == Some("locked") => self.locked_tray.clone(),
            Hook::Iso => self.iso.clone(),
            Hook::Storage => {
                let disk = facts.disk.as_ref().unwrap();
                let there = disk.exists == Some(true) || disk.to_be_created == Some(true);
                if there && disk.serial.as_deref() != self.failing_disk {
                    Answer::Pass
                } else {
                    Answer::on_failure(hook)
                }
            }
        };
        let vote = Vote {
            bundled,
            ..Vote::new("scripted".into(), String::new(), answer, String::new())
        };
        Vec::from_iter(bundled.then_some(vote))
    }
}
