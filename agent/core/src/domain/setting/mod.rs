//! The keys of a spec that are settings of the domain. Most take a cold boot, and the limits apply to a running guest.
//!
//! Each key has a module with two functions. `apply` changes a copy of the domain: the attributes that the key is about,
//! and those of its neighbours that libvirt wants in step with them. `summary` reads the key's value in words. The edits
//! are the parts in which the copy has come to differ, so whatever `apply` does not name stays.
//!
//! What a spec declares is the summary of what its edits write, so declared, saved and live values are always compared
//! in the same words. No key refuses a value: libvirt judges the edited definition before a plan is approved.

mod boot;
mod cpu_mode;
mod cpu_shares;
mod cpus;
mod disk_limits;
mod graphics;
mod memory;
mod network_limits;
mod networks;
mod shares;
mod support;
#[cfg(test)]
mod tests;
mod tpm;

use std::collections::BTreeMap;

use super::edit::{Edit, Part};
use super::element::{Element, element};
use super::error::XmlError;
use super::parse::Definition;
use super::tuning::Tuning;
use crate::spec::{CpuMode, Spec};
use crate::units::keywords;

keywords! {
    Setting {
        Cpus = "cpus",
        Memory = "memory",
        CpuMode = "cpu_mode",
        Graphics = "graphics",
        Tpm = "tpm",
        Boot = "boot",
        Networks = "networks",
        Shares = "shares",
        CpuShares = "cpu_shares",
        DiskLimits = "disk_limits",
        NetworkLimits = "network_limits",
    }
}

impl Setting {
    /// The edits that give `definition` the spec's value. None if the spec has no value for it.
    ///
    /// Two settings may edit one element, as `cpus` and `cpu_mode` do. So `definition` must already have the edits of
    /// the settings that come before this one in a plan.
    pub fn edits(self, spec: &Spec, definition: &Definition) -> Result<Vec<Edit>, XmlError> {
        let before = definition.tree();
        Ok(match self.applied(spec, before.clone()) {
            Some(after) => Edit::between(before, &after, &self.summarised_parts(&after)),
            None => Vec::new(),
        })
    }

    /// The value that this setting's `edits` give a definition, in words.
    pub fn summary_after(self, edits: &[Edit]) -> Result<String, XmlError> {
        // They replace all that the summary reads, so an empty definition serves.
        let edited = Definition::parse("<domain/>")?.edited(edits)?;
        Ok(self.summary(edited.tree()))
    }

    /// Whether a running guest can take a new value.
    pub fn applies_live(self) -> bool {
        match self {
            Self::CpuShares | Self::DiskLimits | Self::NetworkLimits => true,
            Self::Cpus
            | Self::Memory
            | Self::CpuMode
            | Self::Graphics
            | Self::Tpm
            | Self::Boot
            | Self::Networks
            | Self::Shares => false,
        }
    }

    /// Whether it is a limit that the spec leaves to other tools, which may change it at any time.
    pub fn is_left_to_others(self, spec: &Spec) -> bool {
        self.applies_live() && self.applied(spec, element("domain")).is_none()
    }

    /// The tunings that give `definition` the spec's value. None if it has that, or the setting takes a cold boot.
    pub fn tunings(self, spec: &Spec, definition: &Definition) -> Result<Vec<Tuning>, XmlError> {
        if !self.applies_live() || self.is_left_to_others(spec) {
            return Ok(Vec::new());
        }
        let present = definition.tunings();
        let mut wanted = definition.edited(&self.edits(spec, definition)?)?.tunings();
        wanted.retain(|tuning| !present.contains(tuning));
        Ok(wanted)
    }

    /// `None` if the spec has no value for it.
    fn applied(self, spec: &Spec, mut domain: Element) -> Option<Element> {
        match self {
            Self::Cpus => cpus::apply(&mut domain, spec.cpus?.into()),
            Self::Memory => memory::apply(&mut domain, spec.memory?),
            Self::CpuMode => cpu_mode::apply(&mut domain, spec.cpu_mode?),
            Self::Graphics if spec.graphics.is_none() && spec.graphics_listen.is_none() => return None,
            Self::Graphics => graphics::apply(&mut domain, spec),
            Self::Tpm => tpm::apply(&mut domain, spec.tpm?),
            Self::Boot => boot::apply(&mut domain, spec.boot.as_ref()?),
            Self::Networks => networks::apply(&mut domain, spec.networks.as_ref()?, spec),
            Self::Shares => shares::apply(&mut domain, spec.shares.as_ref()?, spec),
            Self::CpuShares => cpu_shares::apply(&mut domain, spec.cpu_shares?),
            Self::DiskLimits => disk_limits::apply(&mut domain, spec.disk_limits.as_ref()?, spec),
            Self::NetworkLimits => network_limits::apply(&mut domain, spec.network_limits.as_ref()?, spec),
        }
        Some(domain)
    }

    fn summary(self, domain: &Element) -> String {
        match self {
            Self::Cpus => cpus::summary(domain),
            Self::Memory => memory::summary(domain),
            Self::CpuMode => cpu_mode::summary(domain),
            Self::Graphics => graphics::summary(domain),
            Self::Tpm => tpm::summary(domain),
            Self::Boot => boot::summary(domain),
            Self::Networks => networks::summary(domain),
            Self::Shares => shares::summary(domain),
            Self::CpuShares => cpu_shares::summary(domain),
            Self::DiskLimits => disk_limits::summary(domain),
            Self::NetworkLimits => network_limits::summary(domain),
        }
    }

    /// All that the summary reads.
    fn summarised_parts(self, domain: &Element) -> Vec<Part> {
        let path = match self {
            Self::Cpus => "vcpu",
            Self::Memory => "memory",
            Self::CpuMode => "cpu",
            Self::Graphics => "devices/graphics",
            Self::Tpm => "devices/tpm",
            Self::Boot => return boot::summarised_parts(domain),
            Self::Networks | Self::NetworkLimits => "devices/interface",
            Self::Shares => "devices/filesystem",
            Self::CpuShares => "cputune",
            Self::DiskLimits => return disk_limits::summarised_parts(domain),
        };
        vec![Part::all(path)]
    }
}

/// A new drive's element, with the spec's `disk_limits`.
pub fn with_disk_limits(drive: String, spec: &Spec) -> Result<String, XmlError> {
    let Some(limits) = &spec.disk_limits else {
        return Ok(drive);
    };
    let mut drive = Element::parse(&drive)?;
    disk_limits::apply_to_drive(&mut drive, limits, spec);
    Ok(drive.to_string())
}

/// The value of every setting, in words.
pub type Summaries = BTreeMap<Setting, String>;

impl Definition {
    pub fn settings(&self) -> Result<Summaries, XmlError> {
        let summary = |setting: &Setting| (*setting, setting.summary(self.tree()));
        Ok(Setting::ALL.iter().map(summary).collect())
    }

    /// Of a running guest, in the words of `persistent` where libvirt fills a value in as it starts the guest.
    pub fn live_settings(&self, persistent: &Summaries) -> Result<Summaries, XmlError> {
        let mut live = self.settings()?;
        // The host's model becomes the name of a model.
        if persistent[&Setting::CpuMode] == CpuMode::HostModel.as_str() && cpu_mode::is_custom(self.tree()) {
            live.insert(Setting::CpuMode, persistent[&Setting::CpuMode].clone());
        }
        // A display with no address gets the host's default one.
        if persistent[&Setting::Graphics] == graphics::summary_without_addresses(self.tree()) {
            live.insert(Setting::Graphics, persistent[&Setting::Graphics].clone());
        }
        let nics = networks::live_summary(self.tree(), self.network_tags(), &persistent[&Setting::Networks]);
        live.insert(Setting::Networks, nics);
        Ok(live)
    }
}
