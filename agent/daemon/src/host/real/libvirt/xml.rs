//! Fetches a domain's XML, also while its QEMU is frozen. All of this blocks.
//!
//! libvirt 11 gives no XML of a domain while it waits for that domain's QEMU. Once a call hangs on a frozen QEMU, nothing
//! could be planned for it, not even the cut of its power. So its XML then comes from libvirt's own files.

use std::time::Duration;

use hostler_core::capabilities::Version;
use roxmltree::Document;
use virt::domain::Domain as Handle;
use virt::error::Error;
use virt::sys;

use super::ffi;
use super::folders::Folders;

/// libvirt 9 does not wait, and 11 does.
const FIRST_THAT_MAY_WAIT: Version = Version::new(10, 0);
/// A QEMU that has owed an answer for this long counts as frozen.
const LONGEST_ANSWER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// The live XML of an active domain, and the persistent one of any other.
pub fn current(domain: &Handle) -> Result<String, Error> {
    let status = if_frozen(domain, Folders::status_of);
    match status.as_deref().and_then(domain_in_status) {
        Some(xml) => Ok(xml.to_owned()),
        None => domain.get_xml_desc(0),
    }
}

pub fn persistent(domain: &Handle) -> Result<String, Error> {
    match if_frozen(domain, Folders::definition_of) {
        Some(xml) => Ok(xml),
        // Without `SECURE`, defining this again would drop a console password.
        None => domain.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE),
    }
}

/// The domain's file, if libvirt would not answer. `None` also if there is no such file to be read.
fn if_frozen(domain: &Handle, read: fn(&Folders, &str) -> Option<String>) -> Option<String> {
    // Only an active domain has an id.
    domain.get_id()?;
    ffi::time_waiting_for_qemu(domain)?;
    let connection = domain.get_connect().ok()?;
    if Version::from_number(connection.get_lib_version().ok()?) < FIRST_THAT_MAY_WAIT {
        return None;
    }
    while ffi::time_waiting_for_qemu(domain)? < LONGEST_ANSWER {
        std::thread::sleep(LOOK_EVERY);
    }
    let folders = Folders::of(&connection.get_uri().ok()?)?;
    let uuid = domain.get_uuid_string().ok()?;
    read(&folders, &domain.get_name().ok()?).filter(|text| text.contains(&uuid))
}

/// libvirt's file about a running domain holds its live definition, among its own notes.
fn domain_in_status(status: &str) -> Option<&str> {
    let document = Document::parse(status).ok()?;
    let mut children = document.root_element().children();
    let domain = children.find(|child| child.has_tag_name("domain"))?;
    Some(&status[domain.range()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_live_definition_is_cut_out_of_libvirts_notes() {
        let domain = "<domain type='kvm' id='3'><name>dev</name></domain>";
        let status = format!("<!-- made by libvirt --><domstatus pid='7'><job><domain/></job>{domain}</domstatus>");
        assert_eq!(domain_in_status(&status), Some(domain));
        assert_eq!(domain_in_status("<domstatus/>"), None);
    }
}
