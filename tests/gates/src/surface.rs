//! What users of a program can rely on, as a set of lines that a later version is compared with.

use std::collections::BTreeSet;

use crate::releases;

/// How a demand's line begins in a frozen file.
const DEMAND: &str = "demands: ";

/// What a program offers, such as a flag, and what it demands, such as a required argument.
///
/// A later version may offer more and demand less. It may demand more only of something that is new itself.
#[derive(Default)]
pub struct Surface {
    offers: BTreeSet<String>,
    demands: Vec<Demand>,
}

struct Demand {
    /// The offers that a caller has to use before this demand concerns them.
    subjects: Vec<String>,
    line: String,
}

impl Surface {
    pub fn offer(&mut self, line: impl Into<String>) {
        self.offers.insert(line.into());
    }

    /// Adds a demand on those callers who use all of `subjects`, each of which is an offer.
    pub fn demand(&mut self, subjects: &[&str], text: &str) {
        self.demands.push(Demand {
            subjects: subjects.iter().map(|subject| (*subject).to_owned()).collect(),
            line: format!("{DEMAND}{text}"),
        });
    }

    /// Fails unless this surface serves the users of every release, as its frozen file called `name` describes it.
    #[track_caller]
    pub fn assert_keeps_released(&self, name: &str) {
        releases::freeze_if_asked(name, &self.text());
        for file in releases::frozen(name) {
            let breaks = self.breaks(&file.lines);
            assert!(
                breaks.is_empty(),
                "this breaks what {} records (see docs/development/releases.md):\n{}",
                file.path.display(),
                breaks.join("\n")
            );
        }
    }

    /// Each way in which this surface fails the users of an earlier one.
    pub(crate) fn breaks(&self, released: &[String]) -> Vec<String> {
        let mut breaks = Vec::new();
        for line in released {
            if !line.starts_with(DEMAND) && !self.offers.contains(line) {
                breaks.push(format!("gone: {line}"));
            }
        }
        for demand in &self.demands {
            let concerns_old_callers = demand.subjects.iter().all(|subject| released.contains(subject));
            if concerns_old_callers && !released.contains(&demand.line) {
                breaks.push(format!("now {}", demand.line));
            }
        }
        breaks
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let demands: BTreeSet<&String> = self.demands.iter().map(|demand| &demand.line).collect();
        self.offers.iter().chain(demands).cloned().collect()
    }

    fn text(&self) -> String {
        let lines = self.lines().join("\n");
        format!("# A test wrote this at the release. Never edit it: see docs/compatibility.md.\n{lines}\n")
    }
}
