//! Writes to a workspace's disks and reads them back, for guests that have no system to do that.

use crate::support::{Host, drive};

/// A qcow2 cluster.
pub const BLOCK_BYTES: usize = 64 << 10;

impl Host {
    /// Fills `count` blocks from `first` with one byte. A running guest's QEMU writes them, as it would for the guest.
    #[track_caller]
    pub fn fill_blocks(&self, name: &str, serial: &str, first: usize, count: usize, byte: u8) {
        let write = format!("write -P {byte} {} {}", first * BLOCK_BYTES, count * BLOCK_BYTES);
        let drive = drive(&self.xml(name), serial).expect("the disk is attached");
        if self.state(name) != "running" {
            self.sh(&format!("qemu-io -f qcow2 -c '{write}' {}", drive.source)).ok();
            return;
        }
        let index = drive.target.bytes().last().unwrap() - b'a';
        for command in [&*write, "flush"] {
            let line = format!("qemu-io -d virtio-disk{index}/virtio-backend \"{command}\"");
            let reply = self.virsh(&["qemu-monitor-command", name, "--hmp", &line]).ok();
            assert_eq!(reply.text(), "");
        }
    }

    /// All that a guest would read from the qcow2 file.
    #[track_caller]
    pub fn contents_of(&self, layer: &str) -> Vec<u8> {
        self.sh(&format!("qemu-img convert -U -f qcow2 -O raw {layer} contents.raw"))
            .ok();
        std::fs::read(self.reach("contents.raw")).unwrap()
    }

    /// The byte that fills each block of the qcow2 file.
    #[track_caller]
    pub fn blocks_of(&self, layer: &str) -> Vec<u8> {
        let filling = |block: &[u8]| {
            assert!(block[1..] == block[..block.len() - 1], "a block of {layer} is torn");
            block[0]
        };
        self.contents_of(layer).chunks(BLOCK_BYTES).map(filling).collect()
    }

    /// The byte that fills each of the disk's first blocks.
    #[track_caller]
    pub fn first_blocks<const COUNT: usize>(&self, name: &str, serial: &str) -> [u8; COUNT] {
        self.blocks_of(&self.disk_file(name, serial))[..COUNT]
            .try_into()
            .unwrap()
    }

    #[track_caller]
    pub fn snapshots(&self, name: &str) -> serde_json::Value {
        self.run(&format!("snapshot ls {name} --json")).ok().json()["snapshots"].take()
    }
}
