//! Whether the power may be cut, and why. A fact that is unknown never counts in favour.

use std::fmt;

use hostler_sdk::facts::{Disk, Request, Workspace};

/// The first of these that applies, from the top.
pub enum Force {
    CallerForbids,
    Protected,
    Asked,
    Undoing,
    SpecForbids,
    SpecAllows,
    Unknown(&'static str),
    /// A writable disk, by name, whose contents outlive the operation.
    DataAtRisk(String),
    NothingToLose,
}

impl Force {
    pub fn judge(request: &Request, workspace: &Workspace) -> Self {
        if request.never_force() == Some(true) {
            return Self::CallerForbids;
        }
        if workspace
            .label("protected")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            return Self::Protected;
        }
        if request.force() == Some(true) {
            return Self::Asked;
        }
        if workspace.labels().is_none() {
            return Self::Unknown("labels");
        }
        if request.undoing() == Some(true) {
            return Self::Undoing;
        }
        match workspace.stop_force().as_deref() {
            Some("after-timeout") => return Self::SpecAllows,
            Some(_) => return Self::SpecForbids,
            None => {}
        }
        let Some(disks) = workspace.disks() else {
            return Self::Unknown("disks");
        };
        // Only a root that Hostler made is disposable.
        let managed = workspace.adopted() == Some(false);
        let at_risk = |disk: &&Disk| {
            let disposable = managed && disk.role().as_deref() == Some("root");
            !disposable && disk.read_only() != Some(true) && disk.survives() != Some(false)
        };
        disks.iter().find(at_risk).map_or(Self::NothingToLose, |disk| {
            Self::DataAtRisk(
                disk.serial()
                    .or_else(|| disk.path())
                    .or_else(|| disk.role())
                    .unwrap_or_default(),
            )
        })
    }

    pub fn allowed(&self) -> bool {
        matches!(
            self,
            Self::Asked | Self::Undoing | Self::SpecAllows | Self::NothingToLose
        )
    }
}

/// Ends a sentence. Where force is ruled out, it says what to do.
impl fmt::Display for Force {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "shut it down from inside, or use --force";
        match self {
            Self::CallerForbids => {
                f.write_str("--never-force was given; shut it down from inside, or leave that flag out")
            }
            Self::Protected => f.write_str(
                "the label protected=true rules out cutting the power; shut it down from inside, \
                 or remove the label with `hostler label NAME protected-`",
            ),
            Self::Asked => f.write_str("the caller said --force"),
            Self::Undoing => f.write_str("a failed operation is being taken back"),
            Self::SpecForbids => write!(f, "its spec says stop.force = \"never\"; {REMEDY}"),
            Self::SpecAllows => f.write_str("its spec says stop.force = \"after-timeout\""),
            Self::Unknown(what) => write!(f, "its {what} are unknown; {REMEDY}"),
            Self::DataAtRisk(disk) => write!(f, "cutting the power could damage data on disk `{disk}`; {REMEDY}"),
            Self::NothingToLose => f.write_str("no writable data disk outlives the operation"),
        }
    }
}
