//! What needs an operating system in the guest.

use std::collections::BTreeSet;

use hostler_core::domain::State;
use hostler_core::plan::DomainAction::{Hibernate, Resume};
use hostler_core::policy::Method;
use hostler_core::spec::Ready;
use hostler_core::units::Size;
use hostlerd::host::cloud_init::{ConsoleStatus, NoAnswer};
use hostlerd::host::{GuestAddress, Swap};

use super::drives::{new_disk, plug, unplug};
use crate::scene::{BOOT, Scene, assert_fails, cdrom, eventually, parsed, power_off, undefine};
use crate::stage::{GuestAct, System};

const VM: &str = "vm";
const MAC: &str = "52:54:00:12:34:56";

fn by_agent() -> Ready {
    Ready {
        agent: Some(true),
        ..Ready::default()
    }
}

async fn wait_for_agent(scene: &Scene) {
    eventually("the guest agent answers", async || {
        scene.not_ready(VM, &by_agent()).await.is_none()
    })
    .await;
}

pub async fn a_guest_with_an_agent_answers_locks_its_tray_and_sleeps(scene: &Scene) {
    let nic = format!("<interface type='user'><mac address='{MAC}'/><model type='virtio'/></interface>");
    let devices = nic + &cdrom(Some(&scene.stage.iso("old")));
    scene.define(VM, System::Linux, &devices).await;
    assert!(!scene.host.agent_answers(VM).await);
    assert_eq!(scene.host.counters(VM).await.unwrap(), None);
    assert_eq!(scene.host.counters("absent").await.unwrap(), None);
    let error = scene.host.refresh_secrets(VM, false).await.unwrap_err();
    assert_eq!(error.to_string(), "no guest agent is connected");
    scene.boot(VM).await;
    wait_for_agent(scene).await;

    it_tells_its_address_and_what_is_missing(scene).await;
    its_counters_grow_and_leave_a_user_nic_out(scene).await;
    it_takes_secrets_once_it_has_the_script(scene).await;
    it_lets_go_of_a_virtio_disk(scene).await;
    only_force_opens_its_locked_tray(scene).await;
    its_serial_port_has_one_user(scene).await;
    it_is_deaf_while_it_is_paused_or_asleep(scene).await;

    // Whether the call succeeds depends on who is quicker, the agent's reply or the guest's end.
    let _ = scene.host.ask_to_shut_down(VM, Method::Agent).await;
    eventually("the guest is off", async || scene.state(VM).await == State::Off).await;
}

async fn its_counters_grow_and_leave_a_user_nic_out(scene: &Scene) {
    let read = async || scene.host.counters(VM).await.unwrap().expect("the guest is active");
    let first = read().await;
    assert_eq!(Some(first.run), scene.live(VM).await.run);
    assert_eq!(first.network, None);
    eventually("the guest has used a CPU, its memory and its disk", async || {
        let later = read().await;
        let holds_memory = later.resident_memory.is_some_and(|memory| memory >= Size::mib(16));
        later.cpu_time > first.cpu_time && holds_memory && later.disk.is_some_and(|disk| disk.inward > 0)
    })
    .await;
}

async fn it_tells_its_address_and_what_is_missing(scene: &Scene) {
    let live = scene.live(VM).await;
    assert!(live.agent_connected && scene.host.agent_answers(VM).await);
    let behind_nat = GuestAddress {
        mac: MAC.to_owned(),
        address: parsed("10.0.2.15"),
    };
    eventually("the guest has its address", async || {
        scene.host.addresses(VM, &live).await.contains(&behind_nat)
    })
    .await;

    assert_eq!(scene.not_ready(VM, &Ready::default()).await, None);
    let by_console = Ready {
        console: Some(parsed("never printed")),
        ..Ready::default()
    };
    let missing = scene.not_ready(VM, &by_console).await.unwrap();
    assert_eq!(missing, "the console has not shown \"never printed\"");
    // The host never connects to an address behind QEMU's own NAT.
    let by_port = Ready {
        tcp_port: Some(22),
        ..Ready::default()
    };
    let missing = scene.not_ready(VM, &by_port).await.unwrap();
    assert_eq!(missing, "the guest does not answer on port 22");
    let by_address = Ready {
        address: Some(true),
        ..Ready::default()
    };
    assert_eq!(scene.not_ready(VM, &by_address).await, None);

    let of_cloud_init = scene.host.cloud_init(VM, &live, None).await;
    assert_eq!(of_cloud_init.agent, Err(NoAnswer::CannotSee));
    assert_eq!(of_cloud_init.console, Some(ConsoleStatus::default()));
}

async fn it_takes_secrets_once_it_has_the_script(scene: &Scene) {
    let error = scene.host.refresh_secrets(VM, false).await.unwrap_err();
    assert_eq!(error.to_string(), "the guest agent could not run /etc/hostler/refresh");
    scene.stage.in_guest(VM, GuestAct::InstallRefreshScript);
    scene.host.refresh_secrets(VM, false).await.unwrap();
}

async fn it_lets_go_of_a_virtio_disk(scene: &Scene) {
    let data = new_disk(scene, "data").await;
    scene.accepts(VM, plug("vdb", "virtio", &data)).await;
    assert_eq!(scene.file_in(VM, "vdb").await, Some(data));
    scene.accepts(VM, unplug("vdb")).await;
    assert_eq!(scene.file_in(VM, "vdb").await, None);
}

async fn only_force_opens_its_locked_tray(scene: &Scene) {
    let live = scene.live(VM).await;
    let old = scene.file_in(VM, "sda").await;
    assert_eq!(scene.host.locked_trays(VM, &live).await, Some(BTreeSet::new()));
    scene.stage.in_guest(VM, GuestAct::MountCd);
    let locked = BTreeSet::from(["sda".to_owned()]);
    assert_eq!(scene.host.locked_trays(VM, &live).await, Some(locked));

    let new = scene.stage.iso("new");
    assert_eq!(scene.swap(VM, old.as_ref(), false).await.unwrap(), Swap::Done);
    assert_eq!(scene.swap(VM, Some(&new), false).await.unwrap(), Swap::TrayLocked);
    assert_eq!(scene.file_in(VM, "sda").await, old);
    assert_eq!(scene.swap(VM, Some(&new), true).await.unwrap(), Swap::Done);
    assert_eq!(scene.file_in(VM, "sda").await, Some(new));
}

async fn its_serial_port_has_one_user(scene: &Scene) {
    let mut first = scene.host.open_serial_port(VM, false).await.unwrap();
    assert_fails(scene.host.open_serial_port(VM, false).await);
    let mut second = scene.host.open_serial_port(VM, true).await.unwrap();
    eventually("the first session ends", async || first.output.recv().await.is_none()).await;

    second.input.send(b"hello".to_vec()).await.unwrap();
    let mut shown = Vec::new();
    eventually("the guest echoes", async || {
        shown.extend(second.output.recv().await.unwrap());
        String::from_utf8_lossy(&shown).contains("hello")
    })
    .await;
    drop(second.input);
    eventually("the second session ends", async || second.output.recv().await.is_none()).await;
}

async fn it_is_deaf_while_it_is_paused_or_asleep(scene: &Scene) {
    scene.stage.pause(VM);
    assert!(!scene.host.agent_answers(VM).await);
    let missing = scene.not_ready(VM, &by_agent()).await.unwrap();
    assert_eq!(missing, "the guest agent does not answer");
    scene.changes(VM, Resume, State::Running).await;

    scene.stage.in_guest(VM, GuestAct::Sleep);
    assert_eq!(scene.host.state(VM).await.unwrap(), (State::Suspended, None));
    assert!(!scene.host.agent_answers(VM).await);
    assert_fails(scene.host.ask_to_shut_down(VM, Method::Acpi).await);
    scene.refuses(VM, undefine(VM)).await;
    scene.changes(VM, Resume, State::Running).await;
    wait_for_agent(scene).await;

    scene.stage.in_guest(VM, GuestAct::Sleep);
    scene.changes(VM, BOOT, State::Running).await;
    wait_for_agent(scene).await;
}

pub async fn a_crashed_guest_only_lets_its_power_be_cut(scene: &Scene) {
    scene.define(VM, System::Linux, "").await;
    scene.boot(VM).await;
    scene.stage.in_guest(VM, GuestAct::Crash);
    assert_eq!(scene.host.state(VM).await.unwrap(), (State::Crashed, None));
    let live = scene.live(VM).await;

    for action in [BOOT, Resume, undefine(VM)] {
        scene.refuses(VM, action).await;
    }
    assert_fails(scene.host.ask_to_shut_down(VM, Method::Acpi).await);
    assert!(!scene.host.agent_answers(VM).await);
    scene.changes(VM, power_off(), State::Off).await;
    scene.refuses(VM, Hibernate).await;
    assert_eq!(scene.host.locked_trays(VM, &live).await, None);
    assert!(scene.host.addresses(VM, &live).await.is_empty());
}
