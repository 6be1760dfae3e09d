//! Storing an image, beside hashing and copying it by hand.

use crate::report::{interleave, row};
use crate::rig::{Rig, timed};

/// Each takes seconds.
const ROUNDS: usize = 7;

pub fn put() {
    let rig = Rig::new("");
    rig.run("dd if=/dev/urandom of=image.raw bs=1M count=1024 conv=fsync");
    let by_hand = || {
        rig.run("sha256sum image.raw");
        rig.run("cp image.raw copy.raw");
        rig.run("sync copy.raw");
    };
    let store = |ours| {
        let time = if ours {
            rig.time("hostler image put base image.raw")
        } else {
            timed(by_hand)
        };
        rig.run("hostler image prune --all");
        rig.run("rm -f copy.raw");
        time
    };
    let beside = "`sha256sum`, `cp` and `sync`";
    row("`image put` of 1 GiB", beside, 1.25, &interleave(ROUNDS, store));
}
