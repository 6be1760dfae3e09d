//! Update: applies a spec as far as its ceiling allows, and never boots a guest that is stopped.

use std::net::Ipv4Addr;

use super::contract::{Needs, VerbPlanner};
use super::converge;
use crate::difference::{Difference, NONE};
use crate::domain::State;
use crate::observed::ObservedWorkspace;
use crate::plan::context::Inputs;
use crate::plan::desired::{Desired, devices, media, open, platform, root, spec};
use crate::plan::intent::{Intent, Power, Scope};
use crate::policy::Purpose;
use crate::problem::Problem;
use crate::record::{Origin, Secrets};
use crate::remedy::CommandLine;
use crate::request::Disruption;
use crate::spec::{Application, Boot, Labels, Spec, SpecKey};

pub struct Update<'a> {
    pub spec: Option<&'a Spec>,
    pub unset: &'a [SpecKey],
    pub given_ceiling: Option<Disruption>,
}

impl VerbPlanner for Update<'_> {
    fn ceiling(&self, _: Option<&ObservedWorkspace>) -> Disruption {
        Disruption::Live
    }

    fn needs(&self, workspace: Option<&ObservedWorkspace>) -> Needs {
        let converging = converge::needs(workspace, self.spec, self.given_ceiling);
        Needs {
            locked_trays: converging.locked_trays || self.unset.contains(&SpecKey::Cdroms),
            ..converging
        }
    }

    fn intent(&self, inputs: Inputs) -> Result<Intent, Problem> {
        let mut desired = open::or_create(inputs, self.spec)?;
        // A new workspace has the default of every key that its spec leaves out.
        if inputs.is_known() {
            for key in self.unset {
                desired = unset(inputs, desired, *key)?;
            }
        }
        // A hibernated guest would have to be restored to give up its root, so a new one stays pending.
        let desired = match inputs.state() {
            State::Saved => root::reconcile(inputs, desired)?,
            _ => converge::with_root(inputs, desired, false)?,
        };
        // With no spec, it still applies the recorded one.
        let given = self.spec.cloned().unwrap_or_default();
        let desired = devices::align(inputs, desired, Some(&given), &Secrets::new())?;
        let power = if desired.replaces_root() {
            Power::Cycle(Purpose::Rebuild)
        } else {
            Power::Keep
        };
        Ok(Intent::change(desired, power, Scope::Everything))
    }
}

/// Returns one key to the value that it would have if no spec had ever given it.
fn unset(inputs: Inputs, mut desired: Desired, key: SpecKey) -> Result<Desired, Problem> {
    let name = inputs.name();
    match key {
        SpecKey::Image | SpecKey::ImageSha256 => {
            return Err(Problem::invalid(format!(
                "`{key}` has no default; give another image instead"
            )));
        }
        SpecKey::Disks => {
            let get = CommandLine::hostler("get", name, &[]);
            return Err(Problem::invalid(format!(
                "`disks` cannot be unset; {get} lists them, and `hostler detach-disk` removes each"
            )));
        }
        SpecKey::CloudInit => desired = media::without_seed(inputs, desired)?,
        SpecKey::Ignition => desired = root::without_ignition(desired)?,
        _ => {}
    }
    let recorded = desired.record.spec.clone();
    let Some(present) = key.value_in(&recorded) else {
        return Ok(desired);
    };
    let default = key.copied(&defaults(inputs, &desired)?, Spec::default());
    if default != Spec::default() {
        return spec::lay_over(inputs, desired, Some(&default));
    }
    if key.application() == Application::Fixed || key == SpecKey::Storage {
        desired.remarks.fixed.push(Difference::fixed(key, NONE, present));
    } else {
        desired.record.spec = key.copied(&default, recorded);
    }
    Ok(desired)
}

/// A key that the record lacks leaves the definition alone, so a list or table that Hostler has filled in is unset by
/// giving it empty. An adopted domain has no other defaults: its settings are its owner's again.
fn defaults(inputs: Inputs, desired: &Desired) -> Result<Spec, Problem> {
    let record = &desired.record;
    let emptied = Spec {
        labels: Some(Labels::new()),
        cdroms: Some(Vec::new()),
        ..Spec::default()
    };
    if record.origin == Origin::Adopted {
        return Ok(emptied);
    }
    let managed = Spec {
        guest_os: record.spec.guest_os,
        graphics_listen: Some(Ipv4Addr::LOCALHOST.into()),
        boot: Some(Boot::default()),
        shares: Some(Vec::new()),
        ..emptied
    };
    platform::with_defaults(inputs, managed)
}
