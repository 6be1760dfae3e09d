//! Reads libvirt's two documents about a host: its capabilities, and those of a domain.

use hostler_core::capabilities::SecurityDriver;
use hostler_core::domain::XmlError;
use hostler_core::names::HostPath;
use roxmltree::{Document, Node};

#[derive(Debug, PartialEq)]
pub struct HostSummary {
    /// The QEMU for x86-64.
    pub emulator: Option<HostPath>,
    pub offers_kvm: bool,
    pub security_driver: SecurityDriver,
    /// The user and the group of QEMU. Only a libvirt that runs as root names them.
    pub qemu_ids: Option<(u32, u32)>,
}

/// Each is `None` where libvirt does not say, as an older one does not of swtpm.
#[derive(Debug, Default, PartialEq)]
pub struct DomainSupport {
    pub has_spice: Option<bool>,
    pub has_swtpm: Option<bool>,
    pub has_uefi: Option<bool>,
}

impl HostSummary {
    pub fn parse(xml: &str) -> Result<Self, XmlError> {
        let document = Document::parse(xml)?;
        let mut architectures = elements(&document, "guest", "arch");
        let x86_64 = architectures.find(|architecture| architecture.attribute("name") == Some("x86_64"));
        let mut parts = x86_64.into_iter().flat_map(|architecture| architecture.children());
        let emulator = parts.clone().find(|part| part.has_tag_name("emulator"));
        let models = elements(&document, "secmodel", "model");
        let mut drivers = models.filter_map(|model| model.text()?.parse().ok());
        Ok(Self {
            emulator: emulator.and_then(|emulator| emulator.text()?.parse().ok()),
            offers_kvm: parts.any(|part| part.has_tag_name("domain") && part.attribute("type") == Some("kvm")),
            security_driver: drivers.next().unwrap_or(SecurityDriver::None),
            qemu_ids: elements(&document, "secmodel", "baselabel").find_map(ids_in),
        })
    }

    pub fn is_installed_in_usr(&self) -> bool {
        let emulator = self.emulator.as_ref().map(HostPath::as_path);
        emulator.is_some_and(|path| path.starts_with("/usr") && !path.starts_with("/usr/local"))
    }
}

/// libvirt writes them as `+64055:+64055`.
fn ids_in(label: Node) -> Option<(u32, u32)> {
    let (uid, gid) = label.text()?.strip_prefix('+')?.split_once(":+")?;
    Some((uid.parse().ok()?, gid.parse().ok()?))
}

impl DomainSupport {
    pub fn parse(xml: Option<&str>) -> Result<Self, XmlError> {
        let Some(xml) = xml else {
            return Ok(Self::default());
        };
        let document = Document::parse(xml)?;
        let offers = |parent, name, value| {
            let mut choices = elements(&document, parent, "enum");
            let choice = choices.find(|choice| choice.attribute("name") == Some(name))?;
            Some(choice.children().any(|offered| offered.text() == Some(value)))
        };
        Ok(Self {
            has_spice: offers("graphics", "type", "spice"),
            has_swtpm: offers("tpm", "backendModel", "emulator"),
            has_uefi: offers("os", "firmware", "efi"),
        })
    }
}

fn elements<'a>(
    document: &'a Document<'a>,
    parent: &'static str,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'a>> {
    let parents = document.descendants().filter(move |node| node.has_tag_name(parent));
    parents
        .flat_map(|node| node.children())
        .filter(move |node| node.has_tag_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_with_selinux_and_kvm_is_read() {
        let xml = "<capabilities><host>
            <secmodel><model>selinux</model><baselabel type='kvm'>system_u:system_r:svirt_t:s0</baselabel></secmodel>
            <secmodel><model>dac</model><baselabel type='kvm'>+107:+108</baselabel></secmodel></host>
            <guest><arch name='i686'><emulator>/usr/bin/other</emulator></arch></guest>
            <guest><arch name='x86_64'><emulator>/usr/libexec/qemu-kvm</emulator>
            <domain type='qemu'/><domain type='kvm'/></arch></guest></capabilities>";
        let expected = HostSummary {
            emulator: "/usr/libexec/qemu-kvm".parse().ok(),
            offers_kvm: true,
            security_driver: SecurityDriver::Selinux,
            qemu_ids: Some((107, 108)),
        };
        assert_eq!(HostSummary::parse(xml).unwrap(), expected);
        let without_kvm = HostSummary::parse(&xml.replace("<domain type='kvm'/>", "")).unwrap();
        assert!(!without_kvm.offers_kvm);
    }

    #[test]
    fn what_libvirt_does_not_mention_is_unknown_and_not_missing() {
        let xml = "<domainCapabilities><os><enum name='firmware'><value>efi</value></enum></os>
            <devices><graphics><enum name='type'><value>vnc</value></enum></graphics></devices></domainCapabilities>";
        let expected = DomainSupport {
            has_spice: Some(false),
            has_swtpm: None,
            has_uefi: Some(true),
        };
        assert_eq!(DomainSupport::parse(Some(xml)).unwrap(), expected);
    }
}
