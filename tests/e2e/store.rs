//! The stored files: that they stay as they were, that what is no image stays out, and that a transfer leaves nothing.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use hostler_api::v1;
use hostler_tests::{Filesystem, Guest, MIB, Outcome, run, wait_until};

use crate::support::{Host, UUID, assert_has, between, column, sha256, word};

/// The path of the one file on a shelf.
#[track_caller]
fn only_file(host: &Host, shelf: &str) -> String {
    let [name] = host.state_files(shelf, "").try_into().expect("one stored file");
    word(host.agent.state_dir().join(shelf).join(name))
}

#[track_caller]
fn metadata(host: &Host, path: &str) -> std::fs::Metadata {
    host.reach(path).metadata().unwrap()
}

/// The agent binds its socket before it tidies the store, so only an answer shows that it has done so.
#[track_caller]
fn restart_and_tidy(host: &mut Host) {
    host.agent.restart();
    host.run("list").ok();
}

#[track_caller]
fn assert_empty(host: &Host, folders: &[&str]) {
    for folder in folders {
        assert_eq!(host.state_files(folder, ""), [""; 0], "in {folder}");
    }
}

/// Changes a few bytes, and not the length.
#[track_caller]
fn damage(host: &Host, path: &str) {
    let write = format!("printf damage | dd of={path} bs=1 seek=1000 conv=notrunc");
    host.sh(&format!("chmod u+w {path}; {write}; chmod u-w {path}")).ok();
}

/// As a failing disk does, which leaves the file's time as it was.
#[track_caller]
fn damage_silently(host: &Host, path: &str) {
    host.sh(&format!("touch -r {path} time")).ok();
    damage(host, path);
    host.sh(&format!("touch -r time {path}")).ok();
}

fn check(host: &Host, flags: &[&str]) -> Outcome {
    run(host.agent.daemon_command().arg("check").args(flags))
}

#[test]
fn a_blockcommit_cannot_write_to_a_stored_image_and_guests_still_boot_from_it() {
    for host in [Host::session(), Host::system()] {
        host.run(&format!("iso put tools {}", word(host.iso("TOOLS", &[]))))
            .ok();
        host.create("dev", Guest::boot_sector("shared"), "cdroms = [{ iso = 'tools' }]");
        let image = only_file(&host, "images");
        let before = host.sha256(&image);

        let commit = ["blockcommit", "dev", "vda", "--active", "--pivot"];
        host.virsh(&commit).exits(1).says("Permission denied");
        assert_eq!(host.sha256(&image), before);
        host.run("start twin --spec dev.toml").ok();
        assert_has(&host.console("twin"), "marker: shared");
        for file in [image, only_file(&host, "isos")] {
            assert_eq!(metadata(&host, &file).mode() & 0o777, 0o400);
        }
    }
}

#[test]
fn a_damaged_image_is_refused_until_putting_it_again_has_mended_it() {
    let host = Host::session();
    host.sh(&format!("gzip <{} >packed", host.image_of(Guest::boot_sector("good"))))
        .ok();
    host.run("image put base packed").ok();
    host.declare("dev", Guest::boot_sector("unused"), "image = 'base'");
    let stored = only_file(&host, "images");
    let good = host.sha256(&stored);
    // A copy of the state folder that has lost its times is not damaged.
    host.sh(&format!("touch {stored}")).ok();
    host.run("start dev --spec dev.toml --dry-run").ok();
    check(&host, &["--verify-store"]).ok().says("1 file(s) verified");

    damage(&host, &stored);
    check(&host, &[])
        .ok()
        .says(&format!("warning  store: {stored} is damaged"));
    host.refuses("start dev --spec dev.toml --dry-run");
    let refusal = host.refuses("start dev --spec dev.toml").says("is damaged");
    let remedy = between(&refusal.stderr, "`hostler ", "`")[0].replace("FILE", "packed");
    host.changes_nothing(&format!("{remedy} --dry-run"), 0).says("damaged");
    assert_has(column(&host.change(&remedy)["steps"], "summary")[0], "mend");
    assert_eq!(host.sha256(&stored), good);
    host.run("start dev --spec dev.toml").ok();
    assert_has(&host.console("dev"), "marker: good");
}

#[test]
fn verifying_the_store_finds_what_a_failing_disk_did_and_a_put_mends_it() {
    let host = Host::session();
    host.write("file", [7; 4096]);
    for (noun, shelf) in [("image", "images"), ("iso", "isos")] {
        host.run(&format!("{noun} put thing file")).ok();
        let stored = only_file(&host, shelf);
        damage_silently(&host, &stored);
        check(&host, &[]).ok().never_says("damaged");
        let report = check(&host, &["--verify-store"])
            .exits(1)
            .says(&format!("{stored} is damaged"));

        let remedy = between(&report.stdout, "again with `hostler ", "`")[0];
        host.run(&remedy.replace("NAME FILE", "thing file"))
            .ok()
            .says("damaged");
        assert_eq!(host.sha256(&stored), host.sha256("file"));
        check(&host, &["--verify-store"]).ok();
    }
    host.run("image prune --all").ok();
    host.run("iso rm thing").ok();
    assert_empty(&host, &["tmp", "images", "isos", "checksums"]);
}

#[test]
fn a_damaged_copy_of_a_host_file_is_mended_by_a_request_that_names_the_file() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("good"), "");
    let stored = only_file(&host, "images");
    let good = host.sha256(&stored);
    damage(&host, &stored);
    let refusal = host.refuses("rebuild dev").says("is damaged");
    host.run(between(&refusal.stderr, "`hostler ", "`")[0]).ok();
    assert_eq!(host.sha256(&stored), good);
}

#[test]
fn a_file_of_an_earlier_version_is_made_read_only_is_never_refused_and_gets_a_checksum_when_it_is_put_again() {
    let mut host = Host::session();
    host.sh(&format!("gzip <{} >packed", host.image_of(Guest::boot_sector("old"))))
        .ok();
    host.run("image put base packed").ok();
    let stored = only_file(&host, "images");
    let state = word(host.agent.state_dir());
    host.sh(&format!("rm -r {state}/checksums; chmod 600 {stored}")).ok();
    restart_and_tidy(&mut host);
    assert_eq!(metadata(&host, &stored).mode() & 0o777, 0o400);

    host.create("dev", Guest::boot_sector("unused"), "image = 'base'");
    check(&host, &[]).ok().says("1 with no checksum");
    check(&host, &["--verify-store"]).ok().says("decompressed or flattened");
    assert_empty(&host, &["checksums"]);
    host.run("image put base packed").ok();
    check(&host, &["--verify-store"]).ok().says("1 file(s) verified");
}

#[test]
fn half_a_qcow2_file_a_web_page_and_an_lfs_pointer_are_refused_unless_the_format_is_raw() {
    let host = Host::session();
    host.sh("head -c 4M /dev/urandom >data; qemu-img convert -f raw -O qcow2 data whole; head -c 2M whole >half")
        .ok();
    host.sh("qemu-img create -q -f qcow2 -b whole -F qcow2 overlay; gzip <half >half.gz")
        .ok();
    host.write("page", "<!DOCTYPE html>\n<title>404 Not Found</title>\n");
    host.write("pointer", "version https://git-lfs.github.com/spec/v1\nsize 4194304\n");
    for (file, cause) in [
        ("half", "cut short or corrupt"),
        ("half.gz", "cut short or corrupt"),
        ("overlay", "depends on another file"),
        ("page", "an HTML page"),
        ("pointer", "a Git LFS pointer"),
    ] {
        host.changes_nothing(&format!("image put base {file}"), 1).says(cause);
        assert_empty(&host, &["tmp"]);

        host.run(&format!("image put base {file} --format raw")).ok();
        let stored = only_file(&host, "images");
        assert!(stored.ends_with(".raw"));
        assert_eq!(host.sha256(&stored), host.sha256(file));
        host.run("image prune --all").ok();
    }
    host.changes_nothing("image put base data --format qcow2", 1)
        .says("no valid qcow2 header");
    host.run("image put base whole --format qcow2").ok();
    host.refuses("image put other whole --format raw")
        .says("as a qcow2 image");
    // The upload that the refusal has left gives way to the next.
    host.run("image put other whole").ok();
    assert_empty(&host, &["tmp"]);
}

#[test]
fn a_file_that_fits_once_is_stored_and_one_that_does_not_fit_leaves_nothing() {
    let mut host = Host::system();
    host.mount_in_state("", "64m");
    host.sh("head -c 36M /dev/urandom >large; gzip -1 <large >large.gz; head -c 70M /dev/urandom >huge")
        .ok();
    for file in ["huge", "large.gz"] {
        host.run(&format!("image put base {file}"))
            .exits(1)
            .says("No space left");
        assert_empty(&host, &["tmp", "images"]);
    }
    host.run("image put base large").ok();
    assert_empty(&host, &["tmp"]);
    assert_eq!(host.sha256(only_file(&host, "images")), host.sha256("large"));
}

#[test]
fn a_cancelled_download_that_has_stalled_leaves_no_connection_and_no_file() {
    let host = Host::session();
    let listener = host.in_network(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/disk", listener.local_addr().unwrap());
    let descriptors = format!("ls -l /proc/{}/fd/", host.agent.pid());
    for answer in ["", "HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\nthe beginning"] {
        let put = format!("image put base {url} --sha256 {} --no-wait", sha256(""));
        let id = host.change(&put)["id"].take();
        let (mut connection, _) = listener.accept().unwrap();
        connection.write_all(answer.as_bytes()).unwrap();
        wait_until("the file is there", || {
            answer.is_empty() || !host.state_files("images", "").is_empty()
        });
        host.run(&format!("cancel {}", id.as_str().unwrap())).ok();

        // This returns when the agent has hung up.
        connection.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        connection.read_to_end(&mut Vec::new()).unwrap();
        // The thread that reads is the one that removes the file, as the last that it does.
        wait_until("the file is gone", || host.state_files("images", "").is_empty());
        wait_until("the file is closed", || {
            !host.sh(&descriptors).stdout.contains("incoming")
        });
        assert_empty(&host, &["tmp"]);
    }
}

#[test]
fn an_xz_image_that_asks_for_too_much_memory_is_refused_with_the_limit() {
    let host = Host::session();
    let image = host.image_of(Guest::boot_sector("packed"));
    host.sh(&format!(
        "xz --lzma2=dict=768MiB,mf=hc3 <{image} >greedy; xz -9 <{image} >modest"
    ))
    .ok();
    host.changes_nothing("image put base greedy", 1).says("limit of 256MiB");
    host.run("image put base modest").ok();
}

async fn upload(host: &Host, data: &[u8], size_bytes: u64) -> tonic::Result<String> {
    let message = v1::UploadRequest {
        sha256: String::new(),
        size_bytes,
        data: data.into(),
    };
    let reply = host.connect().await.upload(tokio_stream::iter([message])).await?;
    Ok(reply.into_inner().sha256)
}

#[tokio::test(flavor = "multi_thread")]
async fn one_file_is_put_as_an_iso_and_as_an_image_at_once_and_each_put_uses_up_its_own_upload() {
    let host = Host::session();
    for (round, is_at_once) in [false, true, true, true, true].into_iter().enumerate() {
        let data = [round as u8 + 1; 4096];
        for _ in 0..2 {
            assert_eq!(upload(&host, &data, 4096).await.unwrap(), sha256(data));
        }
        let iso = v1::PutIsoRequest {
            name: "both".into(),
            sha256: sha256(data),
            ..Default::default()
        };
        let image = v1::PutImageRequest {
            name: "both".into(),
            sha256: sha256(data),
            ..Default::default()
        };
        let put_iso = async { host.connect().await.put_iso(iso).await.unwrap() };
        let put_image = async { host.connect().await.put_image(image).await.unwrap() };
        if is_at_once {
            tokio::join!(put_iso, put_image);
        } else {
            put_iso.await;
            put_image.await;
        }
        assert_empty(&host, &["tmp"]);
        for shelf in ["isos", "images"] {
            assert_eq!(metadata(&host, &only_file(&host, shelf)).nlink(), 1);
        }
        host.run("image prune --all").ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_with_no_digest_must_have_its_size_and_becomes_the_stored_file_without_a_copy() {
    let host = Host::session();
    let data = [7; 4096];
    assert_has(upload(&host, &data, 4097).await.unwrap_err().message(), "shorter than");
    assert_has(upload(&host, &data, 4095).await.unwrap_err().message(), "longer than");
    assert_empty(&host, &["tmp"]);

    let request = v1::PutImageRequest {
        name: "base".into(),
        sha256: upload(&host, &data, 4096).await.unwrap(),
        ..Default::default()
    };
    let uploaded = metadata(&host, &only_file(&host, "tmp"));
    host.connect().await.put_image(request).await.unwrap();
    assert_eq!(metadata(&host, &only_file(&host, "images")).ino(), uploaded.ino());
}

#[test]
fn the_image_store_may_be_a_mount_of_its_own_and_what_a_crash_left_there_is_cleared() {
    let mut host = Host::system();
    host.mount_in_state("images", "32m");
    let uploaded = host.image_of(Guest::boot_sector("uploaded"));
    host.run(&format!("image put base {uploaded}")).ok();
    host.create("dev", Guest::boot_sector("by path"), "");
    host.run("rebuild dev --image base").ok();
    assert_has(&host.console("dev"), "marker: uploaded");

    let leftover = word(host.agent.state_dir().join("images/.incoming-left"));
    host.sh(&format!("head -c {MIB} /dev/zero >{leftover}")).ok();
    restart_and_tidy(&mut host);
    assert_eq!(host.state_files("images", "").len(), 2);
    assert_empty(&host, &["tmp"]);
}

#[test]
fn an_image_that_is_given_by_its_path_shares_its_blocks_where_the_filesystem_has_reflinks() {
    let mut host = Host::system();
    host.agent.terminate().ok();
    let volume = host.sparse_file("volume", 512 * MIB);
    host.mkfs(&volume, Filesystem::Xfs, UUID);
    let device = word(host.loop_device(&volume));
    let sources = word(host.mkdir("xfs").join("sources"));
    let images = word(host.agent.state_dir().join("images"));
    host.sh(&format!(
        "mount {device} xfs; mkdir -m 711 xfs/store {sources}; mount --bind xfs/store {images}
         head -c 64M /dev/urandom >{sources}/large.raw; sync -f xfs"
    ))
    .ok();
    host.agent.launch();
    let used_mib = || -> u64 {
        host.sh("df -m --output=used xfs | tail -1")
            .ok()
            .text()
            .parse()
            .unwrap()
    };

    let before = used_mib();
    host.write("dev.toml", format!("image = '{sources}/large.raw'"));
    host.run("update dev --spec dev.toml").ok();
    assert!(used_mib() < before + 8);
    assert_eq!(
        host.sha256(only_file(&host, "images")),
        host.sha256(format!("{sources}/large.raw"))
    );
}

#[test]
fn a_damaged_image_gets_into_no_backup_and_no_published_image() {
    let host = Host::session();
    host.run(&format!("image put base {}", host.image_of(Guest::boot_sector("good"))))
        .ok();
    host.create_stopped("dev", "image = 'base'");
    damage_silently(&host, &only_file(&host, "images"));
    let copies = ["backup create dev backups", "image publish golden --from dev"];
    for line in copies {
        host.run(line).exits(1).says("which is damaged");
    }

    host.run(&format!("image put base {}", host.image_of(Guest::boot_sector("good"))))
        .ok();
    for line in copies {
        host.run(line).ok();
    }
}
