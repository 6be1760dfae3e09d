//! Asks libvirt what it would say to a definition. libvirt has no call for that, so this uses two that check a
//! definition on their way to something else. Neither changes anything on the host, or opens a disk.

use hostler_core::domain::Definition;
use virt::connect::Connect;
use virt::domain::Domain as Handle;
use virt::error::{Error, ErrorNumber};

use super::connections::{Connections, READ_LIMIT};
use super::failure::Failure;
use crate::host::contract::Moment;
use crate::host::error::HostError;

/// libvirt allows no line break in a name. It looks for one after all its other checks, and before it keeps anything.
const REFUSED_NAME: &str = "hostler-only-validates\nthis";

pub struct Validator {
    connections: Connections,
}

impl Validator {
    pub fn new(connections: Connections) -> Self {
        Self { connections }
    }

    pub async fn validate(&self, definition: &Definition, moment: Moment) -> Result<(), HostError> {
        // The first time after its start, libvirtd runs QEMU to learn what it can do.
        let limit = READ_LIMIT * 4;
        match moment {
            Moment::Define => {
                let xml = definition.xml_named(REFUSED_NAME);
                let work = move |connection: &Connect| try_defining(connection, &xml);
                self.connections.call("accept the definition", limit, work).await
            }
            Moment::Boot => {
                let xml = definition.xml_without_host_devices();
                let work = move |connection: &Connect| try_preparing(connection, &xml);
                self.connections.call("boot the definition", limit, work).await
            }
        }
    }
}

/// A definition whose only fault is its name is a good one. Blocks.
fn try_defining(connection: &Connect, xml: &str) -> Result<(), Failure> {
    match Handle::define_xml(connection, xml) {
        Err(error) if is_about_the_name(&error) || gives_no_verdict(&error) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(Failure::Other(HostError::unreachable(
            "it has defined a domain with a line break in its name, which no known version does",
        ))),
    }
}

/// The message may be translated, but it always quotes the character.
fn is_about_the_name(error: &Error) -> bool {
    error.code() == ErrorNumber::XmlDetail && error.message().contains('\n')
}

/// To work out QEMU's command line, libvirt goes through the checks of a start: it chooses the firmware, fits the CPU
/// to the host and finds the helper programs. Blocks.
fn try_preparing(connection: &Connect, xml: &str) -> Result<(), Failure> {
    match connection.domain_xml_to_native("qemu-argv", xml, 0) {
        Err(error) if !gives_no_verdict(&error) => Err(error.into()),
        _ => Ok(()),
    }
}

/// libvirt's access rules may forbid the question and allow the change.
fn gives_no_verdict(error: &Error) -> bool {
    matches!(error.code(), ErrorNumber::AccessDenied | ErrorNumber::NoSupport)
}
