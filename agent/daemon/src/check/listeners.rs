//! Whether the agent could listen where the settings say.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{SocketAddr as UnixAddress, UnixStream};
use std::path::Path;

use rustix::process::{Gid, getegid, geteuid, getgroups};
use tokio::net::TcpSocket;

use super::lock::AgentIs;
use super::permissions;
use super::report::Report;
use crate::accounts::group_id;
use crate::settings::Settings;

pub fn check(report: &mut Report, settings: &Settings, agent: AgentIs) {
    check_socket(report, settings.socket().as_path(), agent);
    if let Some(group) = &settings.listen.unix_group {
        check_group(report, group);
    }
    for (key, address) in [
        ("listen.tcp", settings.listen.tcp),
        ("listen.metrics", settings.listen.metrics),
    ] {
        if let Some(address) = address {
            check_address(report, key, address, agent);
        }
    }
}

fn check_socket(report: &mut Report, path: &Path, agent: AgentIs) {
    let shown = path.display();
    let is_other_file = path
        .symlink_metadata()
        .is_ok_and(|found| !found.file_type().is_socket());
    if UnixAddress::from_pathname(path).is_err() {
        report.error(
            "socket",
            format_args!("{shown} is too long for a socket"),
            "set listen.unix to a shorter path",
        );
    } else if is_other_file {
        report.error(
            "socket",
            format_args!("{shown} exists, and is not a socket"),
            "remove it, or set listen.unix",
        );
    } else if agent == AgentIs::Stopped && UnixStream::connect(path).is_ok() {
        report.error(
            "socket",
            format_args!("another agent listens on {shown}"),
            "stop it, or set listen.unix",
        );
    } else if let Err(unwritable) = permissions::can_make_files_in(path.parent().unwrap_or(path)) {
        report.error("socket", unwritable, "run as its owner, or set listen.unix");
    }
}

fn check_group(report: &mut Report, group: &str) {
    match group_id(group) {
        Ok(id) if may_give_files_to(Gid::from_raw(id)) => {}
        Ok(_) => report.error(
            "socket",
            format_args!("this user is not in the group {group}, so it cannot give the socket to it"),
            "add the user to it, or change listen.unix_group",
        ),
        Err(error) => report.error("socket", format_args!("{error:#}"), "the agent cannot start without it"),
    }
}

fn may_give_files_to(group: Gid) -> bool {
    geteuid().is_root() || getegid() == group || getgroups().is_ok_and(|groups| groups.contains(&group))
}

fn check_address(report: &mut Report, key: &str, address: SocketAddr, agent: AgentIs) {
    match try_to_bind(address) {
        Ok(()) => {}
        // The port is most likely that agent's own.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && agent == AgentIs::Running => {}
        Err(error) => report.error(
            key,
            format_args!("cannot listen on {address}: {error}"),
            "choose another address",
        ),
    }
}

/// The socket never listens, so no client reaches it, and an agent that starts meanwhile can still take the address.
fn try_to_bind(address: SocketAddr) -> io::Result<()> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}
