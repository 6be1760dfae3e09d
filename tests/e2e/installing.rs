//! A blank root, and an installation onto it from an ISO.

use hostler_tests::{Guest, MIB};

use crate::support::{Host, assert_has, word};

#[test]
fn an_installer_boots_until_it_has_filled_the_blank_root_and_a_rebuild_empties_that_again() {
    let host = Host::session();
    // The ISO boots a guest of its own, and carries the system to install.
    let [installer, system] = ["installer", "installed"].map(|it| host.image_of(Guest::boot_sector(it)));
    host.sh(&format!(
        "mkdir cd && head -c 2048 {installer} >cd/boot && cp {system} cd/system && echo OS >cd/label &&
         xorriso -as mkisofs -quiet -R -b boot -no-emul-boot -boot-load-size 4 -o installer.iso cd"
    ))
    .ok();
    host.run("iso put installer installer.iso").ok();
    let spec = "image = 'blank'\ncdroms = [{ iso = 'installer' }]\nboot = { order = ['disk', 'cdrom'] }";
    host.declare("dev", Guest::boot_sector("unused"), spec);
    host.changes_nothing("start dev --spec dev.toml", 2)
        .says("needs `root_size`");

    host.create(
        "dev",
        Guest::boot_sector("unused"),
        &format!("{spec}\nroot_size = '64MiB'"),
    );
    assert_has(&host.console("dev"), "marker: installer");
    let root = host.image_info(&host.disk_file("dev", "root"));
    assert_eq!(root["virtual-size"], 64 * MIB);
    assert!(root["backing-filename"].is_null() && host.state_files("images", "").is_empty());
    host.run("stop dev").ok();

    // A Linux guest does the installer's writing, since a boot sector has no drivers.
    let (kernel, initrd) = host.kernel_and_initramfs();
    let (kernel, initrd) = (word(kernel), word(initrd));
    let boot =
        format!("{{ kernel = '{kernel}', initrd = '{initrd}', cmdline = 'console=ttyS0 quiet no_timer_check' }}");
    host.amend(
        "dev",
        &format!("memory = '256MiB'\nboot = {boot}\nready = {{ agent = true }}"),
        "",
    );
    host.mount_cd("dev", "label");
    host.guest_sh("dev", "dd if=/cd/system of=/dev/vda conv=fsync");
    host.run("stop dev").ok();
    host.run("start dev --spec dev.toml").ok();
    assert_has(&host.console("dev"), "marker: installed");

    host.run("snapshot create dev fresh").ok();
    host.run("backup create dev backups").ok();
    host.run("rebuild dev").ok();
    assert_has(&host.console("dev"), "marker: installer");
    host.run("snapshot restore dev fresh").ok();
    assert_has(&host.console("dev"), "marker: installed");

    host.run("delete dev --delete-disks").ok();
    host.run("backup restore backups dev").ok();
    host.run("start dev").ok();
    assert_has(&host.console("dev"), "marker: installed");
}
