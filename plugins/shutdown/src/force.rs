//! Whether the power may be cut, and why. A fact that is unknown never counts in favour.

use std::fmt;

use hostler_sdk::facts::{Disk, Request, Workspace};

/// The first of these that applies, from the top.
pub enum Force {
    CallerForbids,
    Protected,
    Asked,
    SpecForbids,
    Undoing,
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
        if is_protected(workspace) {
            return Self::Protected;
        }
        if request.force() == Some(true) {
            return Self::Asked;
        }
        if workspace.labels().is_none() {
            return Self::Unknown("labels");
        }
        let spec_allows = workspace.stop_force().map(|word| word == "after-timeout");
        if spec_allows == Some(false) {
            return Self::SpecForbids;
        }
        if request.undoing() == Some(true) {
            return Self::Undoing;
        }
        if spec_allows == Some(true) {
            return Self::SpecAllows;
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

pub fn is_protected(workspace: &Workspace) -> bool {
    let label = workspace.label("protected");
    label.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// A clause that says why.
impl fmt::Display for Force {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CallerForbids => f.write_str("--never-force was given"),
            Self::Protected => f.write_str("the label protected=true rules out cutting the power"),
            Self::Asked => f.write_str("the caller said --force"),
            Self::SpecForbids => f.write_str("its spec says stop.force = \"never\""),
            Self::Undoing => f.write_str("a failed operation is being taken back"),
            Self::SpecAllows => f.write_str("its spec says stop.force = \"after-timeout\""),
            Self::Unknown(what) => write!(f, "its {what} are unknown"),
            Self::DataAtRisk(disk) => write!(f, "cutting the power could damage data on disk `{disk}`"),
            Self::NothingToLose => f.write_str("no writable data disk outlives the operation"),
        }
    }
}
