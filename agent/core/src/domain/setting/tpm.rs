//! `tpm`. One that the domain has stays as it is, whatever its model and version.

use crate::domain::element::{Element, element};

pub fn summary(domain: &Element) -> String {
    domain.first("devices/tpm").is_some().to_string()
}

pub fn apply(domain: &mut Element, is_wanted: bool) {
    let devices = domain.ensure("devices");
    if !is_wanted {
        devices.remove(&["tpm"]);
    } else if devices.first("tpm").is_none() {
        // Without `persistent_state`, libvirt deletes the state whenever the domain is undefined.
        let backend = element("backend")
            .attr("type", "emulator")
            .attr("version", "2.0")
            .attr("persistent_state", "yes");
        devices.push(element("tpm").attr("model", "tpm-crb").child(backend));
    }
}
