//! One domain in a survey: the little that is kept of its definitions, and whether libvirt's files match them.

use std::collections::HashSet;
use std::sync::Arc;

use hostler_core::domain::{Definition, Drive};
use hostler_core::names::HostPath;
use hostler_core::units::Size;
use virt::domain::Domain as Handle;

use super::connection::Failure;
use super::folders::Files;
use super::{ffi, read};

/// What matters of a definition to other domains and to a listing. A volume-type drive has no path here.
pub struct Outline {
    pub cpus: u32,
    pub memory: Size,
    pub drives: Vec<Drive>,
    pub macs: Vec<String>,
    pub other_files: Vec<HostPath>,
}

/// As much of a domain's state as decides which definitions it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Power {
    Off,
    Saved,
    Active,
}

pub struct Surveyed {
    pub name: Arc<str>,
    pub has_volumes: bool,
    pub power: Power,
    pub saved: Outline,
    /// Of the guest that runs, or whose memory is saved.
    pub live: Option<Outline>,
}

impl Outline {
    fn of(xml: &str) -> Result<Self, Failure> {
        let Definition {
            cpus,
            memory,
            mut drives,
            interfaces,
            other_files,
            ..
        } = Definition::parse(xml)?;
        drives.shrink_to_fit();
        Ok(Self {
            cpus,
            memory,
            drives,
            macs: interfaces.into_iter().map(|nic| nic.mac).collect(),
            other_files,
        })
    }

    fn agrees_with(&self, other: &Self) -> bool {
        // libvirt may reorder drives and fill in their addresses as it loads a definition.
        let drives = |it: &Self| -> HashSet<_> {
            it.drives
                .iter()
                .map(|it| (it.path.clone(), it.volume.clone(), it.format.clone(), it.read_only))
                .collect()
        };
        (self.cpus, self.memory, &self.macs, &self.other_files, drives(self))
            == (other.cpus, other.memory, &other.macs, &other.other_files, drives(other))
    }
}

impl Surveyed {
    /// Also says whether `files` hold what libvirt gave, so that it cannot change while they do not.
    pub(super) fn fetch(domain: &Handle, power: Power, files: Option<&Files>) -> Result<(Self, bool), Failure> {
        let live = match power {
            Power::Off => None,
            // A damaged image has no readable definition, and must not stop all other work.
            Power::Saved => ffi::saved_image_xml(domain).ok(),
            Power::Active => Some(domain.get_xml_desc(0)?),
        };
        let xml = read::saved_xml(domain)?;
        let (saved, live) = (Outline::of(&xml)?, live.as_deref().map(Outline::of).transpose()?);
        let has_volumes = live
            .iter()
            .chain([&saved])
            .flat_map(|it| &it.drives)
            .any(|drive| drive.volume.is_some());
        let surveyed = Self {
            name: domain.get_name()?.into(),
            has_volumes,
            power,
            saved,
            live,
        };
        let Some(files) = files else {
            return Ok((surveyed, false));
        };

        let uuid = domain.get_uuid_string()?;
        let is_own = |file: &Option<String>| file.as_ref().is_some_and(|text| text.contains(&uuid));
        // A file that was edited by hand differs. When libvirtd loads it, the definition changes and no file does.
        let saved_matches = match &files.saved {
            Some(text) if text.ends_with(&xml) => true,
            Some(text) => is_own(&files.saved) && Outline::of(text).is_ok_and(|it| it.agrees_with(&surveyed.saved)),
            // A transient domain that is off is about to vanish, with no file to tell of it.
            None => power == Power::Active && !domain.is_persistent()?,
        };
        let live_matches = match power {
            Power::Off => files.live.is_none(),
            Power::Saved => files.live.is_none() && is_own(&files.save_image) && surveyed.live.is_some(),
            Power::Active => is_own(&files.live),
        };
        Ok((surveyed, saved_matches && live_matches))
    }

    pub fn outlines(&self) -> impl Iterator<Item = &Outline> {
        [&self.saved].into_iter().chain(&self.live)
    }
}
