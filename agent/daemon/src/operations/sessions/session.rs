//! What a caller that was let in can do in a guest, and the words for what stands in its way.

use std::num::NonZeroU16;
use std::sync::Arc;

use hostler_core::domain::Definition;
use hostler_core::names::{Digest, Name};
use hostler_core::problem::{Problem, Reason, SubjectKind};
use hostler_core::record::Record;
use hostler_core::session::{self, GuestCommand};
use hostler_core::spec::GuestOs;
use hostler_core::text::printable;

use super::seats::Seat;
use crate::errors::with_causes;
use crate::host::inside::{ConnectError, Connection, Finished, GuestError, GuestFile, GuestWriter, NewGuestFile};
use crate::host::{Host, HostErrorKind, SerialPort};

/// It counts towards its workspace's limit until it is dropped.
pub struct Session {
    host: Arc<dyn Host>,
    record: Record,
    /// The name by which libvirt knows the guest.
    domain: Name,
    live: Definition,
    _seat: Seat,
}

impl Session {
    pub(super) fn new(host: Arc<dyn Host>, record: Record, domain: Name, live: Definition, seat: Seat) -> Self {
        Self {
            host,
            record,
            domain,
            live,
            _seat: seat,
        }
    }

    pub fn root_id(&self) -> Digest {
        session::root_id(&self.record)
    }

    pub async fn open_serial_port(&self, take_over: bool) -> Result<SerialPort, Problem> {
        let opened = self.host.open_serial_port(&self.domain, take_over).await;
        opened.map_err(|failure| {
            if failure.kind() != HostErrorKind::Failed {
                return failure.into();
            }
            let why = with_causes(&failure);
            Problem::wrong_state(format!("{why}; if somebody else has the console, pass --take-over"))
        })
    }

    pub async fn connect(&self, port: NonZeroU16) -> Result<Box<dyn Connection>, Problem> {
        let name = &self.record.name;
        let connected = self.host.connect(&self.domain, &self.live, port).await;
        connected.map_err(|error| match error {
            ConnectError::Host(error) => error.into(),
            ConnectError::NoRoute => Problem::wrong_state(format!(
                "`{name}` has no NIC through which the host can connect; give it one on a libvirt network or a \
                 bridge, or a `user` NIC"
            )),
            ConnectError::NoAddress | ConnectError::Refused | ConnectError::NoAnswer => {
                let message = format!("cannot connect to port {port} of `{name}`: {error}");
                Problem::new(Reason::GuestUnreachable, message)
            }
        })
    }

    pub async fn run(&self, command: GuestCommand) -> Result<Finished, Problem> {
        self.check_has_agent()?;
        let subject = format!("run {}", command.program);
        let finished = self.host.run_in_guest(&self.domain, self.os(), command).await;
        finished.map_err(|error| self.failed_to(&subject, error))
    }

    pub async fn open_file(&self, path: &str) -> Result<GuestFile, Problem> {
        self.check_can_copy()?;
        let opened = self.host.open_guest_file(&self.domain, path).await;
        opened.map_err(|error| self.failed_to(&format!("read {path}"), error))
    }

    pub async fn create_file(&self, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, Problem> {
        self.check_can_copy()?;
        let created = self.host.create_guest_file(&self.domain, file).await;
        created.map_err(|error| self.failed_to(&format!("write {}", file.path), error))
    }

    /// `action` completes "cannot ...".
    pub fn failed_to(&self, action: &str, error: GuestError) -> Problem {
        let name = &self.record.name;
        let message = format!("cannot {action} in `{name}`: {}", printable(&with_causes(&error)));
        match error {
            GuestError::Disabled(_) => Problem::wrong_state(format!(
                "{message}; allow it in the guest's settings of qemu-ga, which RHEL and its kin have in \
                 /etc/sysconfig/qemu-ga"
            )),
            GuestError::Missing => Problem::new(Reason::NotFound, message),
            GuestError::NotAFile => Problem::invalid(message),
            GuestError::Failed(_) => Problem::new(Reason::StepFailed, message),
            // The program may have run, so this must not pass for a request that has changed nothing.
            GuestError::Host(error) if error.kind() == HostErrorKind::TimedOut => {
                Problem::new(Reason::TimedOut, message)
            }
            GuestError::Host(_) => Problem::new(Reason::StepFailed, message),
        }
    }

    fn os(&self) -> GuestOs {
        self.record.spec.guest_os.unwrap_or(GuestOs::Linux)
    }

    fn check_can_copy(&self) -> Result<(), Problem> {
        if self.os() == GuestOs::Windows {
            let why = "`cp` needs a guest with a POSIX shell; for Windows, use scp with `hostler ssh-config`";
            return Err(Problem::wrong_state(why));
        }
        self.check_has_agent()
    }

    fn check_has_agent(&self) -> Result<(), Problem> {
        let name = &self.record.name;
        let why = if !self.live.has_agent_channel {
            format!(
                "`{name}` has no channel to a guest agent; add org.qemu.guest_agent.0 to its domain, and install \
                 qemu-guest-agent in the guest"
            )
        } else if !self.live.agent_connected {
            format!(
                "no guest agent runs in `{name}`; if it has finished booting, install the package qemu-guest-agent in \
                 it and start that service"
            )
        } else {
            return Ok(());
        };
        Err(Problem::wrong_state(why).about(SubjectKind::Workspace, name))
    }
}
