//! Images by name, and images that only a SHA-512 or a checksum list vouches for.

use hostler_tests::{Agent, Guest, Lab, MIB, Mirror};
use sha2::{Digest, Sha512};

use crate::support::{Host, assert_has, column, item, sha256};

fn sha512(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha512::digest(bytes))
}

#[test]
fn a_creation_pulls_a_well_known_name_once_and_only_image_pull_brings_it_up_to_date() {
    let lab = Lab::session();
    let mirror = lab.mirror(Guest::boot_sector("stale"));
    let host = Host::new(lab, &mirror.settings());
    host.declare("dev", Guest::boot_sector("unused"), "image = 'debian-13'");
    let start_as_planned = || {
        let plan = host.change("start dev --spec dev.toml --dry-run");
        format!(
            "start dev --spec dev.toml --expect-plan {}",
            plan["planDigest"].as_str().unwrap()
        )
    };
    host.changes_nothing("start dev --spec dev.toml --dry-run", 0)
        .says("store debian-13");
    let stale = start_as_planned();
    let first = mirror.publish(Guest::boot_sector("first"));
    host.refuses(&stale).says("the plan has changed");
    assert_eq!(mirror.downloads(), 0);

    mirror.server.serve(&Mirror::image_path(), vec![7; first.len()]);
    host.changes_nothing("start dev --spec dev.toml", 1)
        .says("its SHA-512 is");
    assert!(host.state_files("images", "").is_empty());

    mirror.server.serve(&Mirror::image_path(), &first);
    host.run(&start_as_planned()).ok();
    assert_has(&host.console("dev"), "marker: first");
    let listed = host.run("image ls --json").ok().json();
    let image = item(&listed["images"], "name", "debian-13");
    assert_eq!(image["sha256"], sha256(&first));
    assert_eq!(image["user"], "debian");
    host.run("image pull debian-13").ok();
    assert_eq!(mirror.downloads(), 2);

    mirror.publish(Guest::boot_sector("second"));
    let requests = mirror.server.requests();
    host.run("rebuild dev").ok();
    assert_has(&host.console("dev"), "marker: first");
    assert_eq!(mirror.server.requests(), requests);
    host.run("image pull debian-13").ok();
    host.run("rebuild dev").ok();
    assert_has(&host.console("dev"), "marker: second");

    host.changes_nothing("image pull debain-13", 5)
        .says("did you mean `debian-13`?");
    host.changes_nothing("image pull rocky-9", 1).says("404");
    host.changes_nothing("rebuild dev --image rocky-9", 5)
        .says("hostler image pull rocky-9");
}

#[test]
fn the_environment_sets_the_mirror_and_turns_names_off() {
    let lab = Lab::session();
    let mirror = lab.mirror(Guest::Deaf);
    let (variable, address) = mirror.environment();
    let mut agent = Agent::new(&lab, "");
    agent
        .env(variable, &address)
        .env("HOSTLERD_IMAGES__DISABLED", "ubuntu-*,fedora*")
        .launch();
    let known = agent.run("image ls --known --json").ok().json();
    assert!(
        column(&known["known"], "url")
            .iter()
            .all(|url| url.starts_with(&address))
    );
    agent
        .run("image ls --known")
        .ok()
        .says("debian-13")
        .never_says("ubuntu")
        .never_says("fedora");
    agent.run("image pull debian-13").ok();
    agent.run("image pull fedora").exits(5);
}

#[test]
fn an_image_whose_publisher_gives_only_a_sha512_is_verified_by_that_or_by_its_list() {
    let host = Host::session();
    let server = host.http_server();
    let [one, two] = ["one", "two"].map(|it| std::fs::read(host.image(Guest::boot_sector(it))).unwrap());
    let (url_of_one, url_of_two) = (server.serve("one.raw", &one), server.serve("two.raw", &two));
    let lines = format!("SHA512 (one.raw) = {}\r\n{} *two.raw\r\n", sha512(&one), sha512(&two));
    let list = server.serve("SHA512SUMS", &lines);
    host.write("SHA512SUMS", &lines);
    host.write("one.raw", &one);

    let endless = server.serve("endless", vec![b'#'; 2 * MIB as usize]);
    for (arguments, code, message) in [
        (format!("{url_of_one} --sha512 {}", sha512(&two)), 1, "its SHA-512 is"),
        (format!("one.raw --sha512 {}", sha512(&two)), 2, "has the SHA-512"),
        (
            format!("{} --checksums {list}", server.url("three.raw")),
            1,
            "for the file \"three.raw\"",
        ),
        (
            format!("{url_of_one} --checksums {endless}"),
            1,
            "over the limit of 1MiB",
        ),
        (format!("one.raw --checksums {list}"), 2, "must both be URLs"),
        (url_of_one.clone(), 2, "a URL needs --sha256, --sha512 or --checksums"),
    ] {
        host.changes_nothing(&format!("image put base {arguments}"), code)
            .says(message);
    }

    let spec = format!("image = '{url_of_one}'\nimage_sha512 = '{}'", sha512(&one));
    host.create("dev", Guest::boot_sector("unused"), &spec);
    assert_has(&host.console("dev"), "marker: one");
    assert_eq!(host.get("dev")["root"]["imageSha256"], sha256(&one));
    host.write(
        "next.toml",
        format!("image = '{url_of_two}'\nimage_checksums = '{list}'"),
    );
    host.run("rebuild dev --spec next.toml").ok();
    assert_has(&host.console("dev"), "marker: two");

    for arguments in [
        format!("{url_of_one} --sha512 {}", sha512(&one)),
        format!("{url_of_one} --checksums {list}"),
        format!("one.raw --sha512 {}", sha512(&one)),
        "one.raw --checksums SHA512SUMS".to_owned(),
    ] {
        host.run(&format!("image put base {arguments} --user admin")).ok();
        let listed = host.run("image ls --json").ok().json();
        assert_eq!(item(&listed["images"], "name", "base")["sha256"], sha256(&one));
        assert_eq!(item(&listed["images"], "name", "base")["user"], "admin");
        host.run("image rm base").ok();
    }
    assert_eq!(host.state_files("images", "").len(), 2);
}

#[test]
fn a_sha512_neither_passes_for_a_stored_sha256_nor_puts_other_bytes_in_the_place_of_a_stored_file() {
    let host = Host::session();
    host.sh("seq 1000 >disk; gzip -k disk").ok();
    let packed = std::fs::read(host.reach("disk.gz")).unwrap();
    let (server, digest) = (host.http_server(), sha256(&packed));
    let url = server.serve("disk.gz", &packed);
    host.run("image put base disk.gz").ok();
    host.run(&format!("image put other {url} --sha512 {digest}{}", "0".repeat(64)))
        .exits(1)
        .says("its SHA-512 is");

    // A file that has been touched is no longer known to be as it was stored.
    let stored = host.agent.state_dir().join(format!("images/{digest}.raw"));
    host.sh(&format!("touch -d yesterday {}", stored.display())).ok();
    host.run(&format!(
        "image put other {url} --sha512 {} --format raw",
        sha512(&packed)
    ))
    .ok();
    assert_eq!(host.sha256(&stored), host.sha256("disk"));
}
