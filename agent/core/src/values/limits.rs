//! The stated limits on what a caller may send, each well above real use.

use super::invalid::Invalid;
use super::units::Size;

/// One gRPC message, and so one spec with all its text.
pub const MESSAGE: Size = Size::mib(16);
/// The lines, commas and opening brackets of a spec file, which bound what parsing it takes.
pub const SPEC_MARKS: usize = 500_000;
/// The strings and messages in one request, at any depth.
pub const ENTRIES: usize = 200_000;
/// User-data, network-config, meta-data and an Ignition config, each.
pub const GUEST_TEXT: Size = Size::mib(4);
/// All secrets of one Start.
pub const SECRETS: Size = Size::mib(1);
pub const SECRET_COUNT: usize = 64;
pub const SSH_KEYS: usize = 128;
/// One public key's line. The largest RSA key takes under 3 KiB.
pub const SSH_KEY: Size = Size(16 << 10);
pub const LABELS: usize = 128;
/// The rules that one request sets aside.
pub const OVERRIDES: usize = 32;
/// Of a root or a managed disk: 2 PiB, which is the most that a qcow2 file holds.
pub const DISK_SIZE: Size = Size(1 << 51);
pub const DISKS: usize = 64;
/// Of one workspace.
pub const SNAPSHOTS: usize = 256;
/// A workspace that is at that limit can still be restored and backed up, which each add a snapshot.
pub const SNAPSHOTS_TO_RECOVER: usize = 2 * SNAPSHOTS;
/// Of one disk's chain. Reads slow down with each, and libvirt stops at 200.
pub const LAYERS: usize = 64;
/// A chain that is at that limit can still be backed up.
pub const LAYERS_IN_BACKUP: usize = 2 * LAYERS;
/// NICs, CD drives and shares, each.
pub const DEVICES: usize = 16;
/// Connections, commands and copies that are open in one workspace.
pub const SESSIONS: usize = 128;
/// The standard input of a program in a guest. It is held in the guest's memory.
pub const EXEC_INPUT: Size = Size::mib(2);
/// Its standard output and standard error, each. libvirt carries at most 4 MiB back, and bytes grow by a third on the way.
pub const EXEC_OUTPUT: Size = Size::mib(1);
/// The program and its arguments, which must fit into one request to the guest agent.
pub const EXEC_COMMAND: Size = Size(64 << 10);
pub const EXEC_WORDS: usize = 10_000;
/// Request ids and rebuild keys.
pub const KEY_BYTES: usize = 256;
pub const BACKUP_ID_BYTES: usize = 100;

/// Fails, naming the limit, if there are more than `limit` of `what`.
pub fn count(what: &str, count: usize, limit: usize) -> Result<(), Invalid> {
    if count > limit {
        return Err(Invalid::new(format!("{what}: {count} is over the limit of {limit}")));
    }
    Ok(())
}

/// Fails, naming the limit, if `what` is larger than `limit`.
pub fn size(what: &str, bytes: u64, limit: Size) -> Result<(), Invalid> {
    if bytes > limit.0 {
        return Err(Invalid::new(format!(
            "{what}: {} is over the limit of {limit}",
            Size(bytes).approximate()
        )));
    }
    Ok(())
}
