//! The image store: what gets in, what a workspace depends on, and what may go.

use std::os::unix::fs::MetadataExt;

use hostler_tests::{GIB, Guest, MIB};

use crate::support::{Host, assert_has, column, item, sha256, word};

#[test]
fn compressed_and_qcow2_images_boot_by_their_stored_name() {
    let host = Host::session();
    host.create("dev", Guest::boot_sector("first"), "");
    for (name, pack) in [
        ("gzip", "gzip <$image >packed"),
        ("xz", "xz <$image >packed"),
        ("bzip2", "bzip2 <$image >packed"),
        ("zstd", "zstd <$image >packed"),
        ("qcow2", "qemu-img convert -f raw -O qcow2 $image packed"),
    ] {
        host.sh(&format!("image={}; {pack}", host.image_of(Guest::boot_sector(name))))
            .ok();
        host.run(&format!("image put {name} packed")).ok();
        let listed = host.run("image ls --json").ok().json();
        assert_eq!(item(&listed["images"], "name", name)["sha256"], host.sha256("packed"));
        assert_eq!(item(&listed["images"], "name", name)["sizeBytes"], MIB.to_string());
        host.run(&format!("rebuild dev --image {name}")).ok();
        assert_has(&host.console("dev"), &format!("marker: {name}"));
    }
    assert!(host.state_files("tmp", "").is_empty());
    host.changes_nothing("rebuild dev --image absent", 5);
}

#[test]
fn changing_or_deleting_the_source_never_reaches_a_workspace() {
    let host = Host::session();
    let image = host.image_of(Guest::boot_sector("one"));
    host.create("dev", Guest::boot_sector("one"), &format!("image = '{image}'"));
    host.sh(&format!("cat {} >{image}", host.image_of(Guest::boot_sector("two"))))
        .ok();
    host.run("stop dev").ok();
    host.run("start dev").ok();
    assert_has(&host.console("dev"), "marker: one");

    std::fs::remove_file(&image).unwrap();
    host.run("rebuild dev").ok();
    assert_has(&host.console("dev"), "marker: one");
}

#[test]
fn copies_stay_sparse_and_only_a_linked_clone_has_a_backing_file() {
    let host = Host::session();
    let image = word(host.sparse_file("sparse.raw", GIB / 4));
    let stored = host.agent.state_dir().join("images");
    host.create_stopped("linked", &format!("image = '{image}'"));
    host.create_stopped("full", &format!("image = '{image}'\nclone = 'full'"));
    let [name] = host.state_files("images", "").try_into().expect("one copy serves both");
    assert!(stored.join(&name).metadata().unwrap().blocks() * 512 < 8 * MIB);

    let [linked, full] = ["linked", "full"].map(|name| host.image_info(&host.disk_file(name, "root")));
    assert_eq!(linked["full-backing-filename"], word(stored.join(name)));
    assert!(full["backing-filename"].is_null());
    assert!(full["actual-size"].as_u64().unwrap() < 8 * MIB);
}

#[test]
fn a_download_that_breaks_or_differs_leaves_nothing_and_a_good_one_is_fetched_once() {
    let host = Host::session();
    let server = host.http_server();
    let bytes = std::fs::read(host.image(Guest::boot_sector("fetched"))).unwrap();
    let spec = format!("image = '{}'\nimage_sha256 = '{}'", server.url("disk"), sha256(&bytes));
    host.declare("dev", Guest::boot_sector("unused"), &spec);
    let assert_leaves_nothing = || {
        host.changes_nothing("start dev --spec dev.toml", 1);
        assert!(host.state_files("tmp", "").is_empty());
    };
    server.serve_cut_short("disk", &bytes, 4096);
    assert_leaves_nothing();
    server.serve("disk", vec![1; bytes.len()]);
    assert_leaves_nothing();

    server.serve("disk", &bytes);
    host.run("start dev --spec dev.toml").ok();
    let requests = server.requests();
    host.run("start twin --spec dev.toml").ok();
    assert_has(&host.console("twin"), "marker: fetched");
    assert_eq!(server.requests(), requests);
}

#[test]
fn prune_spares_named_images_and_those_under_a_current_or_kept_root() {
    let host = Host::session();
    let [one, two, three, named] = ["one", "two", "three", "named"].map(|it| host.image_of(Guest::boot_sector(it)));
    let assert_stored = |images: &[&String]| {
        let mut files: Vec<_> = images
            .iter()
            .map(|image| format!("{}.raw", host.sha256(image)))
            .collect();
        files.sort();
        assert_eq!(host.state_files("images", ""), files);
    };
    host.run(&format!("image put named {named}")).ok();
    host.create("dev", Guest::boot_sector("one"), &format!("image = '{one}'"));
    for image in [&two, &three] {
        host.run(&format!("rebuild dev --image {image}")).ok();
    }
    host.changes_nothing("image prune --dry-run", 0);
    host.run("image prune").ok();
    assert_stored(&[&two, &three, &named]);
    host.run("image prune --all").ok();
    assert_stored(&[&two, &three]);
    assert!(!column(&host.run("image ls --json").ok().json()["images"], "name").contains(&"named"));

    host.run("rollback dev").ok();
    assert_has(&host.console("dev"), "marker: two");
}
