//! The agent remembers what other domains hold. Whatever changes that must count at the very next request.

use std::path::Path;
use std::time::Duration;

use hostler_tests::{Agent, Guest, Lab, MIB};

use crate::support::{Host, UUID, between, item, word};

/// Three agents that each want `data.qcow2` for the domain `dev`. Two of them look for libvirt's files in the wrong place.
struct Rivals {
    agents: [Agent; 3],
    lab: Lab,
}

impl Rivals {
    fn new() -> Self {
        let lab = Lab::session();
        lab.sh(
            "for name in data spare; do qemu-img create -f qcow2 $name.qcow2 1M; done; mkdir pool elsewhere
                mkdir -p wrong/libvirt/qemu/run wrong/libvirt/qemu/save",
        )
        .ok();
        lab.define(lab.domain("dev", Guest::Deaf));
        // With a guest that runs, an agent can tell that it watches the right folders, and then relies on them.
        lab.boot(lab.domain("anchor", Guest::Deaf));
        let agents = ["UNUSED", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"].map(|variable| {
            let mut agent = Agent::new(&lab, "adopt = ['dev']");
            agent.env(variable, &word(lab.files().join("wrong"))).launch();
            agent
        });
        Self { agents, lab }
    }

    /// Writes `other.xml`, with `file` as a second disk if it is given.
    fn draft_other(&self, file: Option<&str>) {
        let domain = self
            .lab
            .domain("other", Guest::Deaf)
            .pc()
            .element(&format!("<uuid>{UUID}</uuid>"));
        let with = |domain: hostler_tests::Domain, file| domain.disk("vdb", &self.lab.files().join(file), "second");
        self.lab
            .write("other.xml", file.into_iter().fold(domain, with).to_string());
    }

    /// Runs `script`, after which `owner` must be the one that has the disk.
    #[track_caller]
    fn after(&self, script: &str, owner: Option<&str>) {
        self.lab.sh(script).ok();
        let path = word(self.lab.files().join("data.qcow2"));
        // A file that has only just changed is not remembered, and the next change must meet one that is.
        for pause in [Duration::ZERO, Duration::from_millis(60)] {
            std::thread::sleep(pause);
            for agent in &self.agents {
                let outcome = agent.run(&format!(
                    "attach-disk dev --serial data --path {path} --format qcow2 --dry-run"
                ));
                match owner {
                    Some(owner) => outcome.exits(3).says(&format!("the domain `{owner}`")),
                    None => outcome.ok(),
                };
            }
        }
    }
}

#[test]
fn a_disk_is_claimed_and_freed_at_once_by_every_way_in_which_libvirt_can_change_a_domain() {
    let rivals = Rivals::new();
    let plug = |file, how| format!("virsh attach-disk other $PWD/{file}.qcow2 vdb --subdriver qcow2 {how}");
    rivals.draft_other(Some("data.qcow2"));
    rivals.after("true", None);
    rivals.after("virsh create other.xml", Some("other"));
    rivals.after("virsh destroy other", None);
    rivals.after("virsh define other.xml", Some("other"));
    rivals.after("virsh domrename other renamed", Some("renamed"));
    rivals.after("virsh undefine renamed", None);

    rivals.draft_other(None);
    rivals.after("virsh define other.xml", None);
    rivals.after(&plug("data", "--config"), Some("other"));
    rivals.after("virsh detach-disk other vdb --config; virsh start other", None);
    rivals.after(&plug("data", "--live"), Some("other"));
    rivals.after("virsh managedsave other", Some("other"));
    let resave = |from, to| {
        format!(
            "virsh managedsave-dumpxml other | sed s/{from}.qcow2/{to}.qcow2/ >saved.xml; virsh managedsave-define other saved.xml"
        )
    };
    rivals.after(&resave("data", "spare"), None);
    rivals.after(&resave("spare", "data"), Some("other"));
    rivals.after("virsh managedsave-remove other", None);

    let snapshot =
        "virsh snapshot-create-as other --disk-only --no-metadata --reuse-external --diskspec vda,file=$PWD/data.qcow2";
    rivals.after(snapshot, Some("other"));
    rivals.after("virsh define other.xml; virsh start other", None);
    rivals.after(snapshot, Some("other"));
}

#[test]
fn a_disk_is_claimed_at_once_by_a_failed_revert_that_changes_the_definition_and_no_file() {
    let rivals = Rivals::new();
    let unbootable = "<interface type='network'><source network='gone'/></interface></devices>";
    for then in ["virsh snapshot-delete other old --metadata", "true"] {
        rivals.draft_other(Some("data.qcow2"));
        rivals.after("virsh define other.xml", Some("other"));
        let domain = rivals
            .lab
            .virsh(&["dumpxml", "other"])
            .ok()
            .text()
            .replace("</devices>", unbootable);
        let head = "<name>old</name><state>running</state><creationTime>1</creationTime><memory snapshot='internal'/>";
        rivals
            .lab
            .write("old.xml", format!("<domainsnapshot>{head}{domain}</domainsnapshot>"));
        rivals.draft_other(None);
        rivals.after("virsh define other.xml", None);
        rivals.after("virsh snapshot-create other old.xml --redefine", None);
        rivals
            .lab
            .virsh(&["snapshot-revert", "other", "old"])
            .exits(1)
            .says("gone");
        rivals.after(then, Some("other"));
    }
}

#[test]
fn a_disk_is_claimed_and_freed_at_once_when_another_domains_path_comes_to_lead_to_it() {
    let rivals = Rivals::new();
    rivals.draft_other(Some("theirs.raw"));
    rivals.after("virsh define other.xml", None);
    rivals.after("ln data.qcow2 theirs.raw", Some("other"));
    rivals.after("ln -sf spare.qcow2 theirs.raw", None);
    rivals.after("ln -sf data.qcow2 theirs.raw", Some("other"));

    rivals.draft_other(Some("top.qcow2"));
    rivals.after(
        "qemu-img create -f qcow2 -F qcow2 -b $PWD/spare.qcow2 top.qcow2; virsh define other.xml",
        None,
    );
    rivals.after(
        "qemu-img rebase -u -F qcow2 -b $PWD/data.qcow2 spare.qcow2",
        Some("other"),
    );
    rivals.after("qemu-img rebase -u -b '' top.qcow2", None);

    let volume = "<disk type='volume'><source pool='theirs' volume='disk'/><target dev='vdb' bus='virtio'/></disk>";
    rivals.lab.write("disk.xml", volume);
    let pool = |verb, folder| format!("virsh pool-{verb}-as theirs dir --target $PWD/{folder}");
    rivals.after(
        &format!(
            "ln data.qcow2 pool/disk; touch elsewhere/disk; {}",
            pool("create", "elsewhere")
        ),
        None,
    );
    rivals.after(
        "virsh detach-disk other vdb --config; virsh attach-device other disk.xml --config",
        None,
    );
    rivals.after(
        &format!("virsh pool-destroy theirs; {}", pool("create", "pool")),
        Some("other"),
    );
    rivals.after("virsh pool-destroy theirs", None);
    // The domain takes the disk as soon as somebody starts the pool.
    rivals.after(&pool("define", "pool"), Some("other"));
}

#[test]
fn a_definition_that_was_edited_or_added_by_hand_counts_once_libvirtd_has_loaded_it() {
    let rivals = Rivals::new();
    let folder = "$XDG_CONFIG_HOME/libvirt/qemu";
    rivals.draft_other(Some("spare.qcow2"));
    rivals.after("virsh define other.xml", None);
    rivals.after(&format!("sed -i s/spare.qcow2/data.qcow2/ {folder}/other.xml"), None);
    rivals.lab.restart_libvirtd();
    rivals.after("true", Some("other"));

    rivals.after(
        &format!("sed -i 's/<name>other/<name>renamed/' {folder}/other.xml"),
        Some("other"),
    );
    rivals.lab.restart_libvirtd();
    rivals.after("true", Some("renamed"));

    rivals.after(&format!("mv {folder}/other.xml copy.xml; virsh undefine renamed"), None);
    rivals.after(&format!("cp copy.xml {folder}/backup.xml"), None);
    rivals.lab.restart_libvirtd();
    rivals.after("true", Some("renamed"));
}

/// The domain that `agent` names as the holder of each disk, when it is asked to attach that disk to `dev`.
fn holders(lab: &Lab, agent: &Agent) -> [String; 3] {
    ["top", "data", "spare"].map(|disk| {
        let path = word(lab.files().join(format!("{disk}.qcow2")));
        let outcome = agent.run(&format!(
            "attach-disk dev --serial new --path {path} --format qcow2 --dry-run"
        ));
        let holder = between(&outcome.stderr, "the domain `", "`").concat();
        outcome.exits(if holder.is_empty() { 0 } else { 3 });
        holder
    })
}

#[test]
fn the_cached_inventory_agrees_with_a_fresh_look_after_each_change() {
    let host = Host::new(Lab::session(), "adopt = ['dev']");
    host.sh("for name in top data spare; do qemu-img create -f qcow2 $name.qcow2 1M; done; ln -s spare.qcow2 link")
        .ok();
    host.define(host.domain("dev", Guest::Deaf));
    host.define(host.domain("other", Guest::Deaf));
    // With a guest that runs, the agent relies on libvirt's folders to tell what has changed.
    host.boot(host.domain("anchor", Guest::Deaf));
    let mut before = holders(&host, &host.agent);
    for change in [
        "virsh attach-disk other $PWD/top.qcow2 vdb --subdriver qcow2 --config",
        "qemu-img rebase -u -F qcow2 -b $PWD/data.qcow2 top.qcow2",
        "qemu-img rebase -u -F qcow2 -b $PWD/link top.qcow2",
        "ln -sf data.qcow2 link",
        "virsh domrename other renamed",
        "qemu-img rebase -u -b '' top.qcow2",
        "virsh attach-disk anchor $PWD/spare.qcow2 vdb --subdriver qcow2 --config",
        "virsh undefine renamed",
    ] {
        host.sh(change).ok();
        // Starting an agent takes long enough for the changed file to settle, so the cache keeps what it finds next.
        let newcomer = Agent::start_with(&host, "adopt = ['dev']");
        let fresh = holders(&host, &newcomer);
        assert_ne!(fresh, before, "nothing came of `{change}`");
        assert_eq!(holders(&host, &host.agent), fresh, "after `{change}`");
        before = fresh;
    }
}

#[test]
fn a_file_stays_while_a_disk_that_was_once_seen_to_need_it_cannot_be_read() {
    let host = Host::new(Lab::session(), "storage.kept_roots = 0");
    host.create_stopped("dev", "");
    let root = host.disk_file("dev", "root");
    host.sh(&format!("qemu-img create -f qcow2 -F qcow2 -b {root} fork.qcow2"))
        .ok();
    host.define(
        host.domain("fork", Guest::Deaf)
            .disk("vdb", &host.files().join("fork.qcow2"), "fork"),
    );
    host.run("rebuild dev --dry-run").ok();

    host.sh("chmod 0 fork.qcow2").ok();
    host.run("rebuild dev").ok().says("`fork` refers to it");
    assert!(Path::new(&root).exists());
    host.sh("rm -f fork.qcow2").ok();
    host.run("rebuild dev").ok();
    assert!(!Path::new(&root).exists());
}

/// Nothing tells the inventory's cache of a failed revert whose snapshot has come and gone.
#[test]
fn a_file_stays_that_another_domain_got_in_a_way_that_the_cache_misses() {
    let host = Host::new(Lab::session(), "storage.kept_roots = 0");
    host.create("anchor", Guest::Deaf, "");
    host.create_stopped("dev", "");
    let root = host.disk_file("dev", "root");
    host.define(host.domain("other", Guest::Deaf));
    host.run("rebuild dev --dry-run").ok();

    let devices = format!(
        "<disk type='file'><driver name='qemu' type='qcow2'/><source file='{root}'/><target dev='vdb'/></disk>\
         <interface type='network'><source network='gone'/></interface></devices>"
    );
    let domain = host.virsh(&["dumpxml", "other"]).ok().text();
    let domain = domain.replace("</devices>", &devices);
    let head = "<name>old</name><state>running</state><creationTime>1</creationTime><memory snapshot='internal'/>";
    host.write("old.xml", format!("<domainsnapshot>{head}{domain}</domainsnapshot>"));
    host.sh("virsh snapshot-create other old.xml --redefine").ok();
    host.sh("virsh snapshot-revert other old").exits(1);
    host.sh("virsh snapshot-delete other old --metadata").ok();

    host.run("rebuild dev").ok().says("`other` refers to it");
    assert!(Path::new(&root).exists());
}

#[test]
fn a_listing_shows_at_once_what_another_tool_did() {
    let host = Host::session();
    host.create("anchor", Guest::Deaf, "");
    host.create("dev", Guest::Deaf, "");
    for (script, state, cpus) in [
        (
            "virsh dumpxml --inactive dev | sed '/<topology/d' >dev.xml; virsh define dev.xml
             virsh setvcpus dev 2 --config --maximum; virsh setvcpus dev 2 --config",
            "RUNNING",
            1,
        ),
        ("virsh suspend dev", "PAUSED", 1),
        ("virsh managedsave dev", "SAVED", 2),
        ("virsh managedsave-remove dev", "OFF", 2),
        ("virsh start dev", "RUNNING", 2),
        ("virsh destroy dev; virsh undefine dev", "ABSENT", 1),
    ] {
        host.sh(script).ok();
        let listed = host.run("list --json").ok().json();
        let dev = item(&listed["workspaces"], "name", "dev");
        assert_eq!(
            (&dev["state"], &dev["cpus"]),
            (&format!("WORKSPACE_STATE_{state}").into(), &cpus.into()),
            "{script}"
        );
    }
}

#[test]
fn an_attach_fetches_no_definition_that_is_unchanged_and_reads_no_disk_but_its_own() {
    let mut host = Host::session();
    for number in 0..20 {
        host.define(host.domain(&format!("idle{number}"), Guest::Deaf));
    }
    host.create("dev", Guest::Deaf, "");
    host.sh("virsh start idle0; virsh start idle1; virsh managedsave idle1")
        .ok();
    let (real, note) = (host.sh("command -v blkid").ok().text(), word(host.files().join("read")));
    let tool = host.write(
        host.dir().join("bin/blkid"),
        format!("#!/bin/sh\necho \"$*\" >>{note}\nexec {real} \"$@\"\n"),
    );
    host.sh(&format!("chmod +x {}", word(tool))).ok();
    host.agent.env("HOSTLERD_LOG", "hostlerd=debug").restart();

    let mut fetched = Vec::new();
    for serial in ["one", "two", "three"] {
        let (path, start) = (
            word(host.sparse_file(format!("{serial}.raw"), MIB)),
            host.agent.log().len(),
        );
        host.write("read", "");
        host.run(&format!("attach-disk dev --serial {serial} --path {path} --format raw"))
            .ok();
        assert!(
            host.read("read")
                .lines()
                .map(|line| line.rsplit(' ').next().unwrap())
                .eq([&*path])
        );
        fetched.push(between(&host.agent.log()[start..], "fetching definitions domains=", "\n").join("+"));
    }
    assert_eq!(fetched[1..], ["1", "1"]);
}
