//! Images as they are published: the disks of other hypervisors, and archives. `qemu-img` and `tar` make them all.

use hostler_tests::{Guest, Lab};

use crate::support::{Host, assert_has, word};

/// What every script can use. `$disk` is a bootable raw disk that also has data at its end.
const PRELUDE: &str = "
    set -e
    disk=$PWD/disk.raw out=$PWD/published
    rm -rf work $out; mkdir work; cd work
    as() { qemu-img convert -f raw -O \"$1\" ${3:+-o $3} $disk \"$2\"; }
    descriptor() { printf '# Disk DescriptorFile\\nversion=1\\nCID=1\\nparentCID=ffffffff\\ncreateType=\"monolithicFlat\"\\n%s\\n' \"$1\"; }
";

fn host_with_disk(settings: &str) -> Host {
    let host = Host::new(Lab::session(), settings);
    let image = host.image_of(Guest::boot_sector("converted"));
    host.sh(&format!(
        "cp {image} disk.raw; truncate -s 4M disk.raw; seq -w 65536 >>disk.raw"
    ))
    .ok();
    host
}

#[track_caller]
fn publish(host: &Host, script: &str) {
    host.sh(&format!("{PRELUDE}\n{script}")).ok();
}

#[test]
fn each_published_form_is_stored_as_the_disk_that_it_holds_and_boots() {
    let host = host_with_disk("");
    for script in [
        "as vmdk $out",
        "as vmdk $out subformat=streamOptimized",
        "as vhdx a; xz -0 <a >$out",
        "as vpc $out force_size=on",
        "as vdi $out",
        "cp --sparse=always $disk disk.raw; tar --format=oldgnu -Sczf $out disk.raw",
        "as qcow2 box.img; echo '{}' >metadata.json; echo x >._box.img; touch Vagrantfile; tar -czf $out .",
        "mkdir vm; as vmdk 'vm/my disk.vmdk' subformat=monolithicFlat; tar -c vm | zstd >$out",
        "as vmdk a.vmdk subformat=twoGbMaxExtentSparse; tar --format=posix -cJf $out *",
        "head -c 1M $disk >one; tail -c +1048577 $disk >two
         descriptor 'RW 2048 FLAT \"one\" 0\nRW 6912 FLAT \"./two\" 0' >a.vmdk; tar -cf $out *",
        "as vmdk a.vmdk subformat=streamOptimized; gzip a.vmdk; echo '<Envelope/>' >a.ovf; tar -cf $out a.ovf a.vmdk.gz",
    ] {
        publish(&host, script);
        host.run("image put base published").ok();
        let [name] = host
            .state_files("images", &host.sha256("published"))
            .try_into()
            .expect(script);
        let stored = word(host.agent.state_dir().join("images").join(&name));
        let format = name.rsplit('.').next().unwrap();
        host.sh(&format!("qemu-img compare -f raw -F {format} disk.raw {stored}"))
            .ok();
    }
    assert!(host.state_files("images", ".").is_empty());

    // An OVA on the host serves as an image too.
    publish(
        &host,
        "as vmdk a.vmdk subformat=streamOptimized; echo '<Envelope/>' >a.ovf; tar -cf $out a.ovf a.vmdk",
    );
    let image = word(host.files().join("published"));
    host.create("dev", Guest::boot_sector("unused"), &format!("image = '{image}'"));
    assert_has(&host.console("dev"), "marker: converted");
}

#[test]
fn the_raw_image_below_a_backup_is_never_converted() {
    let host = host_with_disk("");
    publish(&host, "as vmdk $out");
    host.run("image put base published --format raw").ok();
    host.write("dev.toml", "image = 'base'\nnetworks = []");
    for line in [
        "update dev --spec dev.toml",
        "backup create dev backups",
        "delete dev --delete-disks",
        "image prune --all",
    ] {
        host.run(line).ok();
    }
    host.run("backup restore backups dev").exits(1).says("it is vmdk");
}

#[test]
fn what_leads_out_of_the_file_or_is_not_one_whole_disk_is_refused_and_leaves_nothing() {
    let host = host_with_disk("limits.file_size = '64MiB'");
    for (script, message) in [
        ("ln -s $disk a.raw; tar -cf $out a.raw", "which is a link"),
        ("cp $disk a; ln a b.raw; tar -cf $out a b.raw", "which is a link"),
        ("mkfifo a.raw; tar -cf $out a.raw", "neither a file nor a folder"),
        ("tar -Pcf $out ../disk.raw", "leads out of the archive"),
        ("tar -Pcf $out $disk", "leads out of the archive"),
        (
            "descriptor \"RW 2048 FLAT \\\"$disk\\\" 0\" >$out",
            "a VMDK descriptor whose data is in",
        ),
        (
            "descriptor \"RW 2048 FLAT \\\"$disk\\\" 0\" >a.vmdk; tar -cf $out a.vmdk",
            "is not in the archive",
        ),
        (
            "descriptor 'RW 2048 FLAT \"../disk.raw\" 0' >a.vmdk; tar -cf $out a.vmdk",
            "is not in the archive",
        ),
        (
            "descriptor 'RW 2048 FLAT \"b\" 0' >a.vmdk; echo >b; tar -cf $out *",
            "is cut short",
        ),
        (
            "as vmdk a.vmdk subformat=twoGbMaxExtentSparse; cp a-s001.vmdk $out",
            "one extent of a VMDK",
        ),
        (
            "as vmdk a; qemu-img create -f vmdk -b $PWD/a -F vmdk $out",
            "depends on a parent disk",
        ),
        (
            "as vmdk a; qemu-img create -f vmdk -b $PWD/a -F vmdk b; tar -cf $out b",
            "depends on a parent disk",
        ),
        (
            "as vmdk $out; dd if=/dev/zero of=$out bs=1 seek=12 count=8 conv=notrunc",
            "no data of its own",
        ),
        (
            "qemu-img create -f qcow2 -b $disk -F raw a; tar -cf $out a",
            "depends on another file",
        ),
        (
            "qemu-img create -f qcow2 -o data_file=$PWD/b a 1M; tar -cf $out a",
            "depends on another file",
        ),
        (
            "as vpc $out; printf '\\4' | dd of=$out bs=1 seek=63 conv=notrunc",
            "differencing VHD",
        ),
        ("as vhdx a; head -c 100K a >$out", "cannot be converted"),
        ("as vmdk a.vmdk; as vmdk b.vmdk; tar -cf $out *", "holds 2 disks"),
        ("echo hello >README; tar -cf $out README", "holds no disk"),
        ("cp $disk a.raw; tar -cf $out a.raw; tar -rf $out a.raw", "twice"),
        ("cp $disk a.raw; tar -c a.raw | head -c 1M >$out", "ends in the middle"),
        (
            "cp --sparse=always $disk a.raw; tar --format=posix -Scf $out a.raw",
            "POSIX format",
        ),
        ("truncate -s 1T a.raw; tar -Scf $out a.raw", "limits.file_size"),
        ("qemu-img create -f vmdk $out 1G", "limits.file_size"),
        ("mkdir $(seq 2049); tar -cf $out *", "2048 members"),
    ] {
        publish(&host, script);
        host.run("image put base published").exits(1).says(message);
        // The files of an archive are removed on a thread of their own.
        hostler_tests::wait_until(script, || host.state_files("images", "").is_empty());
    }
}
