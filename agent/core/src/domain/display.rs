//! Where a guest's screen can be seen.

use super::element::Element;
use super::parse::Definition;

/// A VNC or SPICE server. Its password is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Display {
    /// `vnc` or `spice`.
    pub protocol: String,
    /// The address on the host that it listens on.
    pub address: Option<String>,
    /// `None` while libvirt has yet to choose one, which it does at each boot.
    pub port: Option<u16>,
    pub tls_port: Option<u16>,
    /// The Unix socket that it listens on instead.
    pub socket: Option<String>,
}

pub fn all_of(definition: &Definition) -> Vec<Display> {
    let elements = definition.tree().all("devices/graphics");
    elements.into_iter().filter_map(read).collect()
}

fn read(element: &Element) -> Option<Display> {
    let protocol = element.get("type").filter(|kind| ["vnc", "spice"].contains(kind))?;
    // libvirt writes -1 or 0 for no port.
    let port = |attribute| element.get(attribute)?.parse().ok().filter(|port| *port != 0);
    let address = element.value("listen", "address").or(element.get("listen"));
    let socket = element.value("listen", "socket").or(element.get("socket"));
    Some(Display {
        protocol: protocol.to_owned(),
        address: address.map(str::to_owned),
        port: port("port"),
        tls_port: port("tlsPort"),
        socket: socket.map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_not_chosen_yet_is_none_and_a_renderer_is_no_display() {
        let xml = "<domain><devices>
            <graphics type='vnc' port='-1' autoport='yes'><listen type='socket' socket='/run/vnc'/></graphics>
            <graphics type='egl-headless'/>
            <graphics type='spice' port='5901' tlsPort='5902'><listen type='address' address='::1'/></graphics>
        </devices></domain>";
        let [vnc, spice] = &all_of(&Definition::parse(xml).unwrap())[..] else {
            panic!("there are two displays");
        };
        assert_eq!((vnc.port, vnc.socket.as_deref()), (None, Some("/run/vnc")));
        assert_eq!(spice.address.as_deref(), Some("::1"));
        assert_eq!((spice.port, spice.tls_port), (Some(5901), Some(5902)));
    }
}
