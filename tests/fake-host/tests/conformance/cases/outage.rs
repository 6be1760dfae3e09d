//! What the host does while libvirtd is away.

use hostler_core::domain::State;
use hostler_core::plan::FileAction;
use hostler_core::policy::Method;
use hostlerd::host::{HostErrorKind, LogPart};

use super::drives::unplug;
use crate::scene::{BOOT, Scene, expect_wakeup, kind, power_off};
use crate::stage::{Libvirtd, System};

const VM: &str = "vm";

pub async fn a_libvirtd_that_is_away_is_unreachable_and_guests_run_on(scene: &Scene) {
    let host = &scene.host;
    scene.define(VM, System::BootSector, "").await;
    scene.boot(VM).await;
    let live = scene.live(VM).await;
    let mut wakeups = host.wakeups();

    scene.stage.libvirtd(Libvirtd::Stop);
    let kinds = [
        kind(host.state(VM).await),
        kind(host.domain(VM).await),
        kind(host.running(VM).await),
        kind(host.list().await),
        kind(host.networks().await),
        kind(host.pool_folder("pool").await),
        kind(host.inventory(Vec::new()).await),
        kind(scene.try_change(VM, &BOOT).await),
        kind(scene.try_change(VM, &unplug("vda")).await),
        kind(scene.try_change(VM, &power_off()).await),
        kind(scene.swap(VM, None, false).await),
        kind(host.ask_to_shut_down(VM, Method::Acpi).await),
        kind(host.open_serial_port(VM, false).await),
    ];
    assert_eq!(kinds, [Some(HostErrorKind::Unreachable); 13]);
    assert_eq!(host.locked_trays(VM, &live).await, None);
    assert!(!host.agent_answers(VM).await);

    // Files need no libvirt.
    scene
        .files_change(FileAction::MakeFolder(scene.folder_of("other")))
        .await;
    let log = host.read_console_log(&scene.log_of(VM), LogPart::ThisBoot).await;
    assert!(!log.unwrap().bytes.is_empty());

    scene.stage.libvirtd(Libvirtd::Start);
    expect_wakeup(&mut wakeups, None).await;
    assert_eq!(scene.live(VM).await.run, live.run);
    scene.changes(VM, power_off(), State::Off).await;

    scene.stage.libvirtd(Libvirtd::Freeze);
    let unanswered = host.state(VM).await;
    scene.stage.libvirtd(Libvirtd::Thaw);
    assert_eq!(kind(unanswered), Some(HostErrorKind::Unreachable));
    assert_eq!(scene.state(VM).await, State::Off);
}
