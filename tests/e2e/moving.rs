//! Moving a managed disk from one workspace to another.

use hostler_tests::Guest;

use crate::support::Host;

#[test]
fn disks_move_with_their_data_into_a_running_guest_also_from_a_clone_and_from_a_deleted_workspace() {
    let host = Host::session();
    host.create_stopped("old", "disks = [{ serial = 'home', size = '4MiB' }]");
    let write = |name: &str, serial: &str, format: &str, letter: u8| {
        let file = host.disk_file(name, serial);
        host.sh(&format!("qemu-io -f {format} -c 'write -P {letter} 0 512' {file}"))
            .ok();
    };
    write("old", "home", "qcow2", b'h');
    host.run("clone old twin").ok();
    write("old", "home", "qcow2", b'o');
    host.run("attach-disk twin --serial logs --size 4MiB --format raw").ok();
    write("twin", "logs", "raw", b'l');
    host.create("dev", Guest::linux("dev"), "");
    let read = |serial: &str| host.guest_sh("dev", &format!("head -c 3 $(find-disk {serial})"));

    host.refuses("attach-disk dev --serial logs --from twin")
        .says("hostler detach-disk twin --serial logs");
    host.run("detach-disk twin --serial logs").ok();
    host.changes_nothing("attach-disk dev --serial logs --from twin --dry-run", 0);
    host.run("attach-disk dev --serial logs --from twin").ok();
    assert_eq!(read("logs"), "lll");
    assert!(host.state_files("workspaces/twin", "disk-logs").is_empty());

    host.run("delete twin --keep-disks").ok();
    host.run("attach-disk dev --serial home --from twin").ok();
    assert_eq!(read("home"), "hhh");
    host.run("delete twin").ok();
    assert_eq!(host.state_files("workspaces", ""), ["dev", "old"]);

    // The layer that was shared has stayed as it was for the workspace that it came from.
    host.guest_sh("dev", "echo new | dd of=$(find-disk home) bs=512 seek=1 conv=fsync");
    let theirs = host.disk_file("old", "home");
    host.sh(&format!(
        "qemu-io -r -f qcow2 -c 'read -P 111 0 512' -c 'read -P 0 512 512' {theirs}"
    ))
    .ok();
    host.run("delete old --delete-disks").ok();
    host.run("restart dev").ok();
    assert_eq!([read("home"), read("logs")], ["hhh", "lll"]);
}
