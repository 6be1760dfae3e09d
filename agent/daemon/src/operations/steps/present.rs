//! What the guards of one step are about, as it is now.

use std::collections::BTreeMap;

use hostler_core::domain::{Definition, State};
use hostler_core::names::HostPath;
use hostler_core::observed::{File, Look};
use hostler_core::plan::{Guard, Side};

use crate::host::{Host, HostError};

/// It holds only what its guards need, since each part takes calls to libvirt.
#[derive(Default)]
pub struct Present {
    persistent: Option<Definition>,
    live: Option<Definition>,
    state: Option<State>,
    has_snapshots: bool,
    files: BTreeMap<HostPath, File>,
}

/// Which parts of the host some guards are about.
#[derive(Default)]
struct Wanted {
    uuid: bool,
    persistent: bool,
    live: bool,
    whole_domain: bool,
    files: BTreeMap<HostPath, Look>,
}

impl Wanted {
    fn by(guards: &[&Guard]) -> Self {
        let mut wanted = Self::default();
        for guard in guards {
            match guard {
                Guard::Domain { .. } => wanted.uuid = true,
                Guard::Drive { side: Side::Live, .. } => wanted.live = true,
                Guard::Drive { .. } | Guard::Parts { .. } | Guard::Setting { .. } => wanted.persistent = true,
                Guard::Power { .. } | Guard::Disks { .. } | Guard::NoSnapshots => wanted.whole_domain = true,
                Guard::File { path, .. } | Guard::Mount { path, .. } => {
                    wanted.files.insert(path.clone(), Look::Plain);
                }
            }
        }
        wanted
    }
}

impl Present {
    pub async fn look(host: &dyn Host, domain: &str, guards: &[&Guard]) -> Result<Self, HostError> {
        let wanted = Wanted::by(guards);
        let mut present = Self::default();
        if wanted.live {
            present.live = host.running(domain).await?;
        }
        if wanted.whole_domain {
            if let Some(domain) = host.domain(domain).await? {
                present.state = Some(domain.state);
                present.has_snapshots = domain.snapshots > 0;
                present.persistent = Some(domain.persistent);
            }
        } else if wanted.persistent || (wanted.uuid && present.live.is_none()) {
            present.persistent = host.persistent(domain).await?;
        }
        if !wanted.files.is_empty() {
            present.files = host.inspect(&wanted.files).await?;
        }
        Ok(present)
    }

    /// What has changed, if the guard does not hold. What cannot be seen counts as changed.
    pub fn change_against(&self, guard: &Guard) -> Option<String> {
        match guard {
            Guard::Domain { uuid } => {
                let found = &self.persistent.as_ref().or(self.live.as_ref())?.uuid;
                (found != uuid).then(|| format!("the name now belongs to another domain, with the UUID {found}"))
            }
            Guard::Power { state } => {
                let found = self.state?;
                (found != *state && found != State::Off)
                    .then(|| format!("the guest was {state}, and now it is {found}"))
            }
            Guard::Parts { parts, digest } => {
                let found = self.persistent.as_ref()?.digest_of(parts).ok();
                let change = "somebody else has edited the part of the definition that this step replaces";
                (found.as_ref() != Some(digest)).then(|| change.to_owned())
            }
            Guard::Setting { setting, values, .. } => {
                let mut settings = self.persistent.as_ref()?.settings().unwrap_or_default();
                let found = settings.remove(setting).unwrap_or_default();
                (!values.contains(&found)).then(|| format!("somebody else has set `{setting}` to {found}"))
            }
            Guard::Drive { side, target, files } => {
                let definition = match side {
                    Side::Persistent => self.persistent.as_ref()?,
                    Side::Live => self.live.as_ref()?,
                };
                let drive = definition.drive(target).filter(|drive| drive.has_source)?;
                let is_planned = drive.path.as_ref().is_some_and(|path| files.contains(path));
                let held = drive.path.as_deref().unwrap_or("something else");
                (!is_planned).then(|| format!("the drive {target} now holds {held}"))
            }
            Guard::Disks { files } => {
                // A guest that is up already opens nothing more.
                let persistent = self.persistent.as_ref().filter(|_| self.state == Some(State::Off))?;
                let mut found = persistent.disks().filter_map(|drive| drive.path.as_ref());
                let unchecked = found.find(|path| !files.contains(path))?;
                Some(format!(
                    "somebody else has given the domain the disk {unchecked}, which has not been checked"
                ))
            }
            Guard::NoSnapshots => self
                .has_snapshots
                .then(|| "somebody else has taken a snapshot of the domain".to_owned()),
            Guard::File { path, id } => {
                let found = self.files.get(path).and_then(|file| file.link.id);
                (found != Some(*id)).then(|| format!("{path} is no longer the file that was checked"))
            }
            Guard::Mount { path, mount } => {
                let found = self.files.get(path).and_then(|file| file.facts.mount.as_ref());
                (found != Some(mount)).then(|| format!("{path} is no longer on the filesystem at {mount}"))
            }
        }
    }
}
