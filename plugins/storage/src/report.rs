//! Collects findings into an answer. The first finding is the likeliest cause, so its remedy becomes the reason.

use hostler_sdk::facts::Disk;
use hostler_sdk::storage::{Answer, Failure, Finding};

pub struct Report<'a> {
    disk: &'a Disk,
    findings: Vec<Finding>,
    remedy: Option<String>,
}

impl<'a> Report<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self {
            disk,
            findings: Vec::new(),
            remedy: None,
        }
    }

    pub fn add(&mut self, code: &str, message: &str, remedy: &str) {
        self.push(
            Finding {
                code: code.into(),
                message: message.into(),
                expected: None,
                observed: None,
            },
            remedy,
        );
    }

    pub fn compare(&mut self, code: &str, message: &str, expected: String, observed: String, remedy: &str) {
        let (expected, observed) = (Some(expected), Some(observed));
        self.push(
            Finding {
                code: code.into(),
                message: message.into(),
                expected,
                observed,
            },
            remedy,
        );
    }

    /// Passes a fact through, and fails the check if it is unknown. One cause hides many facts, so it is told once.
    pub fn need<T>(&mut self, what: &str, fact: Option<T>) -> Option<T> {
        if fact.is_none() && !self.findings.iter().any(|finding| finding.code == "unknown") {
            let problem = self
                .disk
                .problem()
                .map(|problem| format!(": {problem}"))
                .unwrap_or_default();
            let message = format!("cannot tell {what}{problem}");
            let path = self.disk.path().unwrap_or_else(|| "the disk".into());
            let remedy = format!("make {path} readable for the agent, then try again");
            self.add("unknown", &message, &remedy);
        }
        fact
    }

    pub fn answer(self) -> Answer {
        match self.remedy {
            Some(reason) => Answer::Fail(Failure {
                findings: self.findings,
                reason,
            }),
            None => Answer::Pass("every check holds".into()),
        }
    }

    fn push(&mut self, finding: Finding, remedy: &str) {
        self.findings.push(finding);
        self.remedy.get_or_insert_with(|| remedy.into());
    }
}
