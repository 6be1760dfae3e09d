//! One domain in a survey: the little that is kept of its definitions, and whether libvirt's files match them.

use std::collections::HashSet;
use std::sync::Arc;

use hostler_core::domain::{Definition, Drive, State, WrittenPath};
use hostler_core::units::Size;
use virt::domain::Domain as Handle;

use super::failure::Failure;
use super::folders::Files;
use super::{ffi, xml};

/// What matters of a definition to other domains and to a listing. A volume-type drive has no path here.
pub struct Outline {
    pub cpus: u32,
    pub memory: Size,
    pub drives: Vec<Drive>,
    pub macs: Vec<String>,
    pub other_files: Vec<WrittenPath>,
}

/// As much of a domain's state as decides which definitions it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Power {
    Off,
    Saved,
    Active,
}

pub struct SurveyedDomain {
    name: Arc<str>,
    uuid: Arc<str>,
    has_volumes: bool,
    power: Power,
    persistent: Outline,
    /// Of the guest that runs, or whose memory is saved.
    live: Option<Outline>,
}

impl Outline {
    fn of(xml: &str) -> Result<Self, Failure> {
        let Definition {
            cpus,
            memory,
            mut drives,
            interfaces,
            other_files,
            odd_files,
            ..
        } = Definition::parse(xml)?;
        drives.shrink_to_fit();
        let plain_files = other_files.into_iter().map(WrittenPath::Plain);
        let other_files = plain_files.chain(odd_files.into_iter().map(WrittenPath::Odd)).collect();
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
        let drives_of = |outline: &Self| -> HashSet<_> {
            let essentials = |drive: &Drive| {
                let source = (drive.written_path(), drive.volume.clone());
                (source, drive.format.clone(), drive.read_only)
            };
            outline.drives.iter().map(essentials).collect()
        };
        self.cpus == other.cpus
            && self.memory == other.memory
            && self.macs == other.macs
            && self.other_files == other.other_files
            && drives_of(self) == drives_of(other)
    }

    fn has_volumes(&self) -> bool {
        self.drives.iter().any(|drive| drive.volume.is_some())
    }
}

impl SurveyedDomain {
    /// Also says whether `files` hold what libvirt gave, so that it cannot change while they do not. Blocks.
    pub(super) fn fetch(domain: &Handle, power: Power, files: Option<&Files>) -> Result<(Self, bool), Failure> {
        let live_xml = match power {
            Power::Off => None,
            // A damaged image has no readable definition, and must not stop all other work.
            Power::Saved => ffi::saved_image_xml(domain).ok(),
            Power::Active => Some(xml::current(domain)?),
        };
        let persistent_xml = xml::persistent(domain)?;
        let persistent = Outline::of(&persistent_xml)?;
        let live = live_xml.as_deref().map(Outline::of).transpose()?;
        let surveyed = Self {
            name: domain.get_name()?.into(),
            uuid: domain.get_uuid_string()?.into(),
            has_volumes: persistent.has_volumes() || live.as_ref().is_some_and(Outline::has_volumes),
            power,
            persistent,
            live,
        };
        let files_match = match files {
            Some(files) => surveyed.matches(files, domain, &persistent_xml)?,
            None => false,
        };
        Ok((surveyed, files_match))
    }

    fn matches(&self, files: &Files, domain: &Handle, persistent_xml: &str) -> Result<bool, Failure> {
        let is_own = |file: &Option<String>| file.as_ref().is_some_and(|text| text.contains(&*self.uuid));
        // A file that was edited by hand differs. When libvirtd loads it, the definition changes and no file does.
        let persistent_matches = match &files.persistent {
            Some(text) if text.ends_with(persistent_xml) => true,
            Some(text) => {
                is_own(&files.persistent)
                    && Outline::of(text).is_ok_and(|outline| outline.agrees_with(&self.persistent))
            }
            // A transient domain that is off is about to vanish, with no file to tell of it.
            None => self.power == Power::Active && !domain.is_persistent()?,
        };
        let live_matches = match self.power {
            Power::Off => files.live.is_none(),
            Power::Saved => files.live.is_none() && is_own(&files.save_image) && self.live.is_some(),
            Power::Active => is_own(&files.live),
        };
        Ok(persistent_matches && live_matches)
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn uuid(&self) -> &Arc<str> {
        &self.uuid
    }

    /// Whether a drive names a storage volume, whose path depends on its pool.
    pub fn has_volumes(&self) -> bool {
        self.has_volumes
    }

    pub(super) fn power(&self) -> Power {
        self.power
    }

    /// The outline that describes the domain while it is in `state`.
    pub(super) fn outline_in(&self, state: State) -> &Outline {
        match &self.live {
            Some(live) if state.is_active() => live,
            _ => &self.persistent,
        }
    }

    pub fn outlines(&self) -> impl Iterator<Item = &Outline> {
        [&self.persistent].into_iter().chain(&self.live)
    }
}
