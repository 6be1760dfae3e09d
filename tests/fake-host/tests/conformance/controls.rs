//! What only the fake host can do: its clock, its hangs, its copies, its mounts and its reboot.

use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::State;
use hostler_core::names::HostPath;
use hostler_core::observed::Look;
use hostler_core::plan::FileAction;
use hostler_core::policy::Method;
use hostler_fake_host::{Behaviour, Call, Delay, FakeFile, FakeHost, foreign_domain};
use hostlerd::host::{Host, Progress, Scratch, TpmState};
use tokio::time::{Instant, sleep};

use crate::cases::drives::unplug;
use crate::scene::{disk, expect_wakeup, parsed};

/// A host on which the guest `vm` runs.
fn host_with(guest: Behaviour) -> Arc<FakeHost> {
    let host = FakeHost::new(FakeHost::default_config());
    host.files().put("/srv/base", FakeFile::image("base").with_guest(guest));
    host.files().put("/srv/root", FakeFile::overlay("/srv/base"));
    host.virsh().define(&foreign_domain("vm", "/srv/root"));
    host.virsh().start("vm");
    Arc::new(host)
}

#[tokio::test(start_paused = true)]
async fn a_slow_guest_acts_on_time_though_nobody_looks_at_it() {
    let host = host_with(Behaviour {
        becomes_ready: Delay::seconds(5),
        shuts_down: Delay::seconds(30),
        ..Behaviour::default()
    });
    let mut wakeups = host.wakeups();
    let listener = host.clone();
    tokio::spawn(async move { listener.listen().await });
    assert!(!host.agent_answers("vm").await);
    sleep(Duration::from_secs(5)).await;
    assert!(host.agent_answers("vm").await);

    let asked = Instant::now();
    host.ask_to_shut_down("vm", Method::Acpi).await.unwrap();
    expect_wakeup(&mut wakeups, Some("vm")).await;
    assert_eq!(asked.elapsed().as_secs(), 30);
    let counts = host.guest("vm").counts();
    assert_eq!((counts.boots, counts.clean_shutdowns, counts.power_cuts), (1, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_guest_lets_go_of_a_disk_even_after_the_host_has_stopped_waiting() {
    let host = host_with(Behaviour {
        release_takes: Delay::seconds(30),
        ..Behaviour::default()
    });
    host.files().put("/srv/data.raw", FakeFile::image("data"));
    let element = disk("vdb", "virtio", &parsed("/srv/data.raw"));
    host.virsh().attach("vm", &element);
    let has_disk = || host.virsh().domain("vm").unwrap().current().drive("vdb").is_some();

    let asked = Instant::now();
    let unplugged = host.change_domain("vm", &unplug("vdb"), TpmState::Keep).await;
    assert!(unplugged.is_err() && has_disk());
    host.change_domain("vm", &unplug("vdb"), TpmState::Keep).await.unwrap();
    assert!(!has_disk());
    assert_eq!(asked.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_mount_hides_what_lies_beneath_it_and_comes_back_with_the_same_files() {
    let host = host_with(Behaviour::default());
    let files = host.files();
    let look = async |path: &str| {
        let wanted = [(parsed(path), Look::Plain)].into();
        host.inspect(&wanted).await.unwrap().remove(path).unwrap()
    };
    let path = "/srv/ssd/data.raw";
    files.put(path, FakeFile::with_bytes("beneath"));
    let beneath = look(path).await;

    files.mount("/srv/ssd");
    let missing = look(path).await;
    assert!(missing.is_missing());
    assert_eq!(missing.facts.mount.as_deref(), Some("/srv/ssd"));
    assert_eq!(look("/srv/ssd2").await.facts.mount.as_deref(), Some("/"));
    files.put(path, FakeFile::with_bytes("on top"));
    let on_top = look(path).await;
    assert_ne!(on_top.link.id, beneath.link.id);

    files.unmount("/srv/ssd");
    let uncovered = look(path).await;
    assert_eq!((uncovered.link, uncovered.facts), (beneath.link, beneath.facts));
    files.mount("/srv/ssd");
    assert_eq!(look(path).await.link, on_top.link);
    assert_eq!(files.get(path).unwrap().text(), "on top");

    files.lose("/srv");
    host.prune_folder(&parsed("/srv/ssd")).await;
    assert_eq!(files.below("/srv"), [parsed("/srv/ssd")]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_has_its_effect_only_once_it_is_released() {
    let host = host_with(Behaviour::default());
    let hang = host.hang(Call::Files("make-folder"));
    let caller = host.clone();
    let call = tokio::spawn(async move {
        let action = FileAction::MakeFolder(parsed("/srv/new"));
        caller.change_files(&action, Progress::default()).await
    });
    hang.reached().await;
    sleep(Duration::from_secs(3600)).await;
    assert!(!host.files().exists("/srv/new"));
    hang.release();
    call.await.unwrap().unwrap();
    assert!(host.files().exists("/srv/new"));
}

#[tokio::test(start_paused = true)]
async fn a_path_that_hangs_is_unknown_and_the_others_are_not() {
    let host = host_with(Behaviour::default());
    let _hang = host.hang(Call::Inspect("/srv/base".to_owned()));
    let paths = ["/srv/base", "/srv/root"].map(|path| (parsed::<HostPath>(path), Look::Plain));
    let files = host.inspect(&paths.into()).await.unwrap();
    assert_eq!(files["/srv/base"].facts.exists, None);
    assert_eq!(files["/srv/root"].facts.exists, Some(true));
}

#[tokio::test(start_paused = true)]
async fn a_reboot_ends_the_guest_keeps_saved_memory_and_spares_a_fork() {
    let host = host_with(Behaviour::default());
    let fork = host.fork();
    let boot_id = host.boot_id().await;
    host.reboot();
    assert_ne!(host.boot_id().await, boot_id);
    assert_eq!(host.virsh().state("vm"), State::Off);

    fork.virsh().managed_save("vm");
    fork.reboot();
    assert_eq!(fork.virsh().state("vm"), State::Saved);
}

#[tokio::test(start_paused = true)]
async fn an_upload_lasts_an_hour() {
    let host = host_with(Behaviour::default());
    let digest = host.files().put_upload(FakeFile::with_bytes("iso"));
    for (minutes, is_kept) in [(59, true), (2, false)] {
        sleep(Duration::from_secs(minutes * 60)).await;
        host.clear_scratch(Scratch::OldUploads).await;
        assert_eq!(host.has_upload(&digest).await, is_kept);
    }
}

#[test]
fn newer_files_outlive_a_backup_that_is_copied_over_them_and_not_one_that_replaces_them() {
    let host = host_with(Behaviour::default());
    let files = host.files();
    let backup = files.copy("/srv");
    host.guest("vm").write("vda", "later");
    files.put("/srv/newer", FakeFile::with_bytes("newer"));
    assert_eq!(files.get("/srv/root").unwrap().text(), "later");

    files.copy_over(&backup);
    assert!(files.get("/srv/root").unwrap().is_blank());
    assert!(files.exists("/srv/newer"));
    files.replace_with(&backup);
    assert_eq!(files.below("/srv"), [parsed("/srv/base"), parsed("/srv/root")]);
    assert_eq!(host.virsh().state("vm"), State::Running);
}
