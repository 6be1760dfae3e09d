//! The commands of docs/getting-started.md, as they are printed, with a small Linux guest for the reader's image.

use hostler_tests::{Guest, Lab, READY, spawn};

use crate::pages::blocks;
use crate::support::{drive, media};

const PAGE: &str = "getting-started.md";

#[test]
fn the_page_leads_from_an_image_to_a_rebuilt_workspace_and_back_to_nothing() {
    let lab = Lab::session();
    lab.install("hostler");
    let mut agent = spawn(&mut lab.command(lab.install("hostlerd")));
    agent.wait_for_output("listening");
    lab.copy_in(lab.image(Guest::linux("one")), "debian-12-genericcloud-amd64.qcow2");
    lab.write("user-data.yaml", &blocks(PAGE, "yaml")[0]);
    // The lab's guest is small, has no cloud-init, and must not have a way out of the lab.
    let spec = blocks(PAGE, "toml")[0].replace("\"2GiB\"", "\"256MiB\"");
    let spec = spec.replace("cloud_init = true", &format!("cloud_init = false, console = '{READY}'"));
    lab.write("dev.toml", format!("networks = []\n{spec}"));
    let [store, start, attach, rebuild, history, delete] = blocks(PAGE, "sh").try_into().unwrap();

    lab.sh(&store).ok();
    lab.sh(&start).ok().says("running").says(READY);
    let first = lab.xml("dev");
    assert_eq!(media(&first).len(), 1, "the seed");

    lab.sh(&attach).ok().says("/dev/disk/by-id/virtio-home");
    lab.guest_sh("dev", "echo kept >$(find-disk home); sync");
    lab.sh(&rebuild).ok().says("reimage");
    assert_ne!(drive(&lab.xml("dev"), "root"), drive(&first, "root"));
    assert_eq!(lab.guest_sh("dev", "head -c 4 $(find-disk home)"), "kept");

    lab.sh(&history).ok().says("graceful");
    assert_eq!(lab.state("dev"), "shut off");
    lab.sh(&delete).ok();
    assert!(lab.domains().is_empty());
}
