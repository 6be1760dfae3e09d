//! `graphics` and `graphics_listen`, and the devices that work only through a certain kind of display.

use std::net::{IpAddr, Ipv4Addr};

use super::support::{has_defaults, list, words};
use crate::domain::element::{Element, element};
use crate::spec::{Graphics, Spec};

const DEFAULT_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// It renders for a VNC or SPICE display, and is none itself.
const RENDERER: &str = "egl-headless";
/// The attributes that mean the same to VNC and to SPICE.
const SHARED_ATTRIBUTES: [&str; 6] = ["port", "autoport", "listen", "keymap", "passwd", "passwdValidTo"];
/// Each kind of display, with the backends of character devices that talk through it.
const BACKENDS: [(&str, &[&str]); 2] = [("spice", &["spicevmc", "spiceport"]), ("dbus", &["dbus"])];

pub fn summary(domain: &Element) -> String {
    list(domain, "devices/graphics", |display| {
        words([display.get("type"), other_listener(display).or(display.get("listen"))])
    })
}

pub fn summary_without_addresses(domain: &Element) -> String {
    list(domain, "devices/graphics", |display| {
        words([display.get("type"), other_listener(display)])
    })
}

/// What the display listens on, if that is no address: a `network`, a `socket` or `none`.
fn other_listener(display: &Element) -> Option<&str> {
    display.value("listen", "type").filter(|kind| *kind != "address")
}

pub fn apply(domain: &mut Element, spec: &Spec) {
    let devices = domain.ensure("devices");
    let had_opengl = has_opengl(devices);
    if let Some(kind) = spec.graphics {
        keep_only(devices, kind);
        release_backends(devices);
    }
    let default = || has_defaults(spec).then_some(DEFAULT_ADDRESS);
    if let Some(address) = spec.graphics_listen.or_else(default) {
        for display in devices.elements_mut().filter(|device| is_remote_display(device)) {
            listen_on(display, address);
        }
    }
    if had_opengl && !has_opengl(devices) {
        // QEMU does not start a card with 3D acceleration unless a display can show it.
        for video in devices.all_mut("video") {
            if let Some(acceleration) = video.first_mut("model/acceleration") {
                acceleration.set("accel3d", "no");
            }
        }
    }
}

fn is_display(device: &Element, kind: &str) -> bool {
    device.name() == "graphics" && device.has("type", kind)
}

fn is_remote_display(device: &Element) -> bool {
    is_display(device, Graphics::Vnc.as_str()) || is_display(device, Graphics::Spice.as_str())
}

fn has_opengl(devices: &Element) -> bool {
    let renders = |display: &&Element| display.has("type", RENDERER) || display.value("gl", "enable") == Some("yes");
    devices.all("graphics").iter().any(renders)
}

fn keep_only(devices: &mut Element, kind: Graphics) {
    if kind == Graphics::None {
        devices.remove(&["graphics"]);
        return;
    }
    if !devices.elements().any(|device| is_display(device, kind.as_str())) {
        let other = devices.elements_mut().find(|device| is_remote_display(device));
        match other {
            Some(display) => *display = converted(display, kind),
            None => {
                let display = element("graphics").attr("type", kind).attr("autoport", "yes");
                devices.push(display.attr("listen", DEFAULT_ADDRESS));
            }
        }
    }
    devices.remove_where(|device| {
        device.name() == "graphics" && !device.has("type", kind.as_str()) && !device.has("type", RENDERER)
    });
}

/// A display of the other kind, in the same place and with the same password.
fn converted(old: &Element, kind: Graphics) -> Element {
    let mut new = element("graphics").attr("type", kind);
    for attribute in SHARED_ATTRIBUTES {
        new.set_or_unset(attribute, old.get(attribute));
    }
    // VNC knows no other answer to a change of the password.
    new.set_or_unset("connected", old.get("connected").filter(|action| *action == "keep"));
    if other_listener(old).is_none_or(|listener| listener == "network") {
        ensure_port(&mut new);
    }
    new.children(old.all("listen").into_iter().cloned())
}

fn ensure_port(display: &mut Element) {
    if display.number("port").is_none_or(|port| port == 0) {
        display.set("autoport", "yes");
    }
}

fn listen_on(display: &mut Element, address: IpAddr) {
    let present = display.get("listen").and_then(|text| text.parse().ok());
    if other_listener(display).is_none() && present == Some(address) {
        return;
    }
    if matches!(other_listener(display), Some("socket" | "none")) {
        ensure_port(display);
        // SPICE has OpenGL only for local clients.
        display.remove(&["gl"]);
    }
    display.set("listen", address);
    display.unset(&["socket"]);
    display.remove(&["listen"]);
    display.push(element("listen").attr("type", "address").attr("address", address));
}

/// libvirt rejects a device whose backend is a display that the domain does not have.
fn release_backends(devices: &mut Element) {
    for (display, backends) in BACKENDS {
        if devices.elements().any(|device| is_display(device, display)) {
            continue;
        }
        let needs_it = |device: &Element| device.get("type").is_some_and(|backend| backends.contains(&backend));
        for device in devices.elements_mut() {
            match device.name() {
                // A sound card names its backend by its id, so that has to stay.
                "audio" if device.has("type", display) => device.set("type", "none"),
                // The guest numbers its ports, so they stay and lead nowhere.
                "serial" | "parallel" | "console" if needs_it(device) => {
                    device.set("type", "null");
                    device.remove(&["source"]);
                }
                _ => {}
            }
        }
        devices
            .remove_where(|device| matches!(device.name(), "channel" | "redirdev" | "smartcard") && needs_it(device));
    }
}
