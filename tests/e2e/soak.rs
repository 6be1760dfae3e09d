//! Random operations from many clients, while the agent and libvirtd are killed at random.
//!
//! scripts/soak sets the variables that make it long. The seed fixes the requests and the kills, but not how they
//! interleave.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hostler_tests::{Guest, Lab, MIB, run, wait_until, wait_until_within};
use sha2::{Digest, Sha256};

use crate::rig::state;
use crate::support::{Host, column, word};

/// `{}` stands for the workspace. A request is listed as often as it should be likely.
const REQUESTS: [&str; 26] = [
    "start {} --spec {}.toml",
    "start {} --spec {}.toml",
    "start {} --spec {}.toml",
    "start {} --spec {}.toml",
    "stop {} --force",
    "stop {} --timeout 20s",
    "stop {} --hibernate",
    "rebuild {} --force",
    "rollback {} --force",
    "attach-disk {} --serial extra --path FILES/{}.raw --format raw --bus scsi",
    "detach-disk {} --serial extra",
    "iso insert {} tools",
    "iso eject {}",
    "label {} turn=one",
    "label {} turn-",
    "delete {} --keep-disks --force",
    "snapshot create {} one",
    "snapshot create {} two",
    "snapshot rm {} one",
    "snapshot rm {} two",
    "snapshot restore {} one --force",
    "clone {} {}-clone",
    "backup restore FILES/{}-backups {}-clone",
    "delete {}-clone --delete-disks --force",
    "image publish {} --from {}",
    "backup create {} FILES/{}-backups --external",
];

fn setting(name: &str, short: usize) -> usize {
    std::env::var(format!("HOSTLER_SOAK_{name}")).map_or(short, |text| text.parse().expect("a number"))
}

/// A number below `limit` that depends only on the seed and on what it is for.
pub fn draw(purpose: &str, turn: usize, limit: usize) -> usize {
    let hash = Sha256::digest(format!("{} {purpose} {turn}", setting("SEED", 1)));
    usize::from(u16::from_le_bytes([hash[0], hash[1]])) % limit
}

/// Sends a request until the agent takes it, and gives its exit code and the state in which it ended.
fn request(lab: &Lab, endpoint: &str, line: &str) -> String {
    let mut command: Command = lab.command(lab.install("hostler"));
    command
        .args(line.split(' '))
        .args(["--json", "--endpoint", endpoint])
        .env("HOSTLER_RECONNECT", "10m");
    let mut outcome = run(&mut command);
    wait_until_within(Duration::from_secs(600), "the agent and libvirtd are back", || {
        if outcome.code == 4 {
            outcome = run(&mut command);
        }
        outcome.code != 4
    });
    // A restore that finds backups of several workspaces of one name cannot choose.
    let is_ambiguous = outcome.code == 2 && outcome.stderr.contains("choose one with --backup");
    assert!([0, 1, 3, 5].contains(&outcome.code) || is_ambiguous, "{outcome:?}");
    // A backup's commands can end without an operation.
    if line.starts_with("backup") && outcome.stdout.is_empty() {
        println!("{line}: {}", outcome.stderr.lines().last().unwrap_or_default());
        return format!("no operation (exit {})", outcome.code);
    }
    let operation = outcome.json()["operation"].take();
    if outcome.code == 1 && state(&operation) != "CANCELLED" {
        println!("{line}: {}", operation["summary"]);
    }
    format!("{} (exit {})", state(&operation), outcome.code)
}

/// A libvirtd that is killed between noting a boot and starting QEMU would wait for that QEMU for ever. This is the
/// remedy that docs/troubleshooting.md gives.
fn forget_boots_without_qemu(lab: &Lab) {
    let folder = word(lab.dir().join("run/libvirt/qemu/run"));
    lab.sh(&format!(
        "grep -ls \"^<domstatus .* pid='0'\" {folder}/*.xml | xargs -r rm"
    ))
    .ok();
}

/// Creates the workspaces, and gives each data disk's file with its hash.
fn populate(host: &Host, names: &[String]) -> BTreeMap<String, String> {
    host.run(&format!("iso put tools {}", word(host.iso("TOOLS", &[]))))
        .ok();
    let mut files = Vec::new();
    for name in names {
        let extra = "cdroms = [{}]
            disks = [{ serial = 'home', size = '1MiB', format = 'raw' }, { serial = 'layered', size = '1MiB' }]";
        host.create(name, Guest::boot_sector("one"), extra);
        host.fill_blocks(name, "layered", 1, 1, 7);
        host.run(&format!("backup create {name} {name}-backups")).ok();
        files.extend([
            host.disk_file(name, "home"),
            word(host.sparse_file(format!("{name}.raw"), MIB)),
        ]);
    }
    let fill = |file: String| {
        std::fs::File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .write_all_at(file.as_bytes(), 8192)
            .unwrap();
        let hash = host.sha256(&file);
        (file, hash)
    };
    files.into_iter().map(fill).collect()
}

#[test]
fn random_operations_and_kills_lose_no_disk_no_request_and_no_record() {
    let (operations, clients) = (setting("OPERATIONS", 60), setting("CLIENTS", 4));
    let names: Vec<_> = (0..setting("GUESTS", 3))
        .map(|number| format!("guest{number}"))
        .collect();
    let mut host = Host::session();
    let hashes = populate(&host, &names);

    let (lab, endpoint, started) = (Lab::clone(&host), host.agent.endpoint(), Instant::now());
    let (next, outcomes, mut kills) = (AtomicUsize::new(0), Mutex::new(BTreeMap::<_, usize>::new()), [0, 0]);
    let client = || {
        for turn in std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|turn| *turn < operations) {
            let line = REQUESTS[draw("request", turn, REQUESTS.len())]
                .replace("{}", &names[draw("workspace", turn, names.len())])
                .replace("FILES", &word(lab.files()));
            let outcome = request(&lab, &endpoint, &line);
            *outcomes.lock().unwrap().entry(outcome).or_default() += 1;
        }
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        let between_kills = setting("KILL_EVERY", 10);
        for (round, first) in (0..operations).step_by(between_kills).enumerate() {
            let turn = first + draw("kill", round, between_kills);
            wait_until_within(Duration::from_secs(900), "the clients go on", || {
                next.load(SeqCst) > turn || clients.iter().all(|client| client.is_finished())
            });
            kills[round % 2] += 1;
            if round % 2 == 0 {
                host.agent.kill();
                host.agent.launch();
            } else {
                lab.kill_libvirtd();
                forget_boots_without_qemu(&lab);
                lab.start_libvirtd();
            }
        }
    });
    let outcomes = outcomes.into_inner().unwrap();
    println!(
        "{outcomes:#?}\nkills of the agent and of libvirtd: {kills:?}, in {:.0?}",
        started.elapsed()
    );
    assert_eq!(outcomes.values().sum::<usize>(), operations);
    assert!(
        outcomes["SUCCEEDED (exit 0)"] > operations / 3,
        "too few requests did anything"
    );

    let history = host.run("history --json --limit 100000").ok().json()["operations"].take();
    let history = history.as_array().unwrap();
    assert!(history.iter().all(|operation| operation["endTime"].is_string()));
    println!(
        "{} operations were recovered",
        history.iter().filter(|it| it["recovered"] == true).count()
    );

    let listed = host.run("list --json").ok().json()["workspaces"].take();
    assert_eq!(column(&listed, "name"), host.domains());
    for name in &names {
        if host.domains().contains(name) && host.get(name)["needsRepair"] == "" {
            host.assert_agrees(name);
            // A guest that was asked to stop by an operation that was then cancelled may be on its way down.
            wait_until(&format!("the agent and libvirt agree on the state of {name}"), || {
                (host.get(name)["state"] == "WORKSPACE_STATE_RUNNING") == (host.state(name) == "running")
            });
        }
        host.run(&format!("stop {name} --force --if-exists")).ok();
    }
    // A libvirtd that was killed as it began to copy a disk holds that domain's lock until it starts with the guest off.
    host.restart_libvirtd();
    for name in &names {
        host.run(&format!("start {name} --spec {name}.toml")).ok();
        host.assert_sound(name);
        host.run(&format!("backup verify {name}-backups")).ok();
        assert!(hashes.contains_key(&host.disk_file(name, "home")));
    }
    for name in host.domains() {
        assert_eq!(host.first_blocks(&name, "layered"), [0, 7, 0], "{name}");
    }

    for (file, hash) in &hashes {
        assert_eq!(host.sha256(file), *hash, "{file}");
    }
    // The uploads of a restore that was refused wait for its repeat.
    let mut scratch = host.state_files("tmp", "");
    scratch.retain(|file| !file.starts_with("upload-"));
    assert_eq!(scratch, [""; 0]);
}
