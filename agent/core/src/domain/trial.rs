//! Copies of a definition that libvirt can be asked about with no effect on the host.

use super::parse::Definition;

impl Definition {
    /// The XML under another name.
    pub fn xml_named(&self, name: &str) -> String {
        let mut domain = self.tree().clone();
        domain.ensure("name").set_text(name);
        domain.to_string()
    }

    /// The XML without the devices for which libvirt opens or makes something on the host as soon as it works out
    /// QEMU's command line. It makes a tap device for every NIC, and runs the NIC's script.
    pub fn xml_without_host_devices(&self) -> String {
        let mut domain = self.tree().clone();
        domain.ensure("devices").remove_where(|device| match device.name() {
            "interface" | "hostdev" => true,
            "tpm" => device.value("backend", "type") == Some("passthrough"),
            _ => false,
        });
        domain.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_the_elements_of_other_namespaces() {
        let foreign =
            "<metadata><m:note xmlns:m='urn:m'/></metadata><q:commandline><q:arg value='-S'/></q:commandline>";
        let xml = format!("<domain xmlns:q='urn:q'><name>a</name><devices><interface/></devices>{foreign}</domain>");
        let definition = Definition::parse(&xml).unwrap();
        assert_eq!(definition.xml_named("b"), xml.replace(">a<", ">b<"));
        assert_eq!(
            definition.xml_without_host_devices(),
            xml.replace("<devices><interface/></devices>", "<devices/>")
        );
    }
}
