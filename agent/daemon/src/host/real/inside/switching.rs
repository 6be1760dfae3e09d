//! Asks a Linux bridge to which of its ports it sends the frames for a MAC address.

use std::fs;
use std::io;

use hostler_core::domain::route::BridgedNic;

/// The size of the kernel's `struct __fdb_entry`, and the places of its fields.
const ENTRY_BYTES: usize = 16;
const MAC_BYTES: usize = 6;
const PORT_LOW_BYTE: usize = 6;
const PORT_HIGH_BYTE: usize = 12;

/// Whether the bridge sends the NIC's frames to that NIC. A spec may give a NIC the MAC address of another machine on
/// the same network. Blocks.
pub fn leads_to(nic: &BridgedNic) -> io::Result<bool> {
    let port = fs::read_to_string(format!("/sys/class/net/{}/brport/port_no", nic.tap))?;
    let port = u16::from_str_radix(port.trim().trim_start_matches("0x"), 16).map_err(io::Error::other)?;
    let table = fs::read(format!("/sys/class/net/{}/brforward", nic.bridge))?;
    let mac = nic.mac.replace(':', "");
    let own_entries = table
        .chunks_exact(ENTRY_BYTES)
        .filter(|entry| hex::encode(&entry[..MAC_BYTES]) == mac);
    let ports: Vec<u16> = own_entries
        .map(|entry| u16::from_le_bytes([entry[PORT_LOW_BYTE], entry[PORT_HIGH_BYTE]]))
        .collect();
    Ok(!ports.is_empty() && ports.iter().all(|found| *found == port))
}
