//! Gives a running guest the CPU shares and the limits that its spec declares.

use super::hot::HotChange;
use crate::domain::setting::Setting;
use crate::domain::{Definition, Tunable, Tuning};
use crate::plan::context::Inputs;
use crate::plan::desired::Desired;
use crate::problem::Problem;

pub fn changes(inputs: Inputs, desired: &Desired, live: &Definition) -> Result<Vec<HotChange>, Problem> {
    let (spec, persistent) = (&desired.record.spec, desired.persistent());
    let mut changes = Vec::new();
    for setting in Setting::ALL.iter().filter(|setting| setting.applies_live()) {
        // What somebody has changed by hand in the persistent definition stays until a spec is applied.
        if !setting.tunings(spec, persistent)?.is_empty() {
            continue;
        }
        for to in setting.tunings(spec, live)? {
            if let Some((from, edit)) = live.tuning_of(&to.subject).zip(live.edit_for(&to)) {
                let from = restorable(inputs, from);
                changes.push(HotChange::Tune { to, from, edit });
            }
        }
    }
    Ok(changes)
}

/// A running guest cannot go back to having no CPU shares. It can get those that the kernel gives it unasked.
fn restorable(inputs: Inputs, tuning: Tuning) -> Tuning {
    if tuning.subject != Tunable::Cpu || !tuning.values.is_empty() {
        return tuning;
    }
    let capabilities = inputs.world().capabilities.as_ref();
    let default = capabilities.and_then(|capabilities| capabilities.default_cpu_shares);
    Tuning::cpu_shares(default.map(u64::from))
}
