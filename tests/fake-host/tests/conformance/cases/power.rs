//! Defining a domain, and changing its power from each state.

use hostler_core::domain::{Edit, Part, Pause, State};
use hostler_core::plan::DomainAction::{self, Boot, Define, Hibernate, Redefine, Resume, Undefine};
use hostler_core::policy::Method;
use hostler_core::power::Cause;
use hostler_core::units::Size;
use hostler_fake_host::READY;
use hostlerd::host::{LogPart, TpmState};

use crate::scene::{BOOT, Scene, assert_fails, disk, eventually, expect_wakeup, power_off, undefine, uuid_of};
use crate::stage::System;

const VM: &str = "vm";

pub async fn definitions_and_power_change_as_the_state_allows(scene: &Scene) {
    when_absent(scene).await;
    when_off(scene).await;
    when_running(scene).await;
    when_paused(scene).await;
    when_saved(scene).await;
    the_power_button_ends_the_guest(scene).await;
    a_transient_domain_vanishes_with_its_guest(scene).await;
    a_guest_that_cannot_open_its_disk_stays_off(scene).await;
    undefining_keeps_the_tpm_only_if_asked(scene).await;
}

pub async fn each_state_has_its_cause(scene: &Scene) {
    let comes_to = async |state, cause| {
        eventually("the state changes", async || scene.state(VM).await == state).await;
        let sighting = scene.host.sighting(VM).await.unwrap();
        assert_eq!((sighting.state, sighting.cause), (state, cause));
        let live = scene.host.running(VM).await.unwrap();
        assert_eq!(sighting.run, live.and_then(|live| live.run));
    };
    comes_to(State::Absent, Cause::Unknown).await;
    scene.define(VM, System::BootSector, "").await;
    comes_to(State::Off, Cause::Unknown).await;
    scene.boot(VM).await;
    comes_to(State::Running, Cause::Booted).await;
    scene.stage.pause(VM);
    comes_to(State::Paused, Cause::User).await;
    scene.try_change(VM, &Resume).await.unwrap();
    comes_to(State::Running, Cause::Unpaused).await;
    scene.try_change(VM, &Hibernate).await.unwrap();
    comes_to(State::Saved, Cause::Saved).await;
    scene.boot(VM).await;
    comes_to(State::Running, Cause::Restored).await;
    scene.host.ask_to_shut_down(VM, Method::Acpi).await.unwrap();
    comes_to(State::Off, Cause::Shutdown).await;
    scene.boot(VM).await;
    scene.try_change(VM, &power_off()).await.unwrap();
    comes_to(State::Off, Cause::Destroyed).await;
    scene.boot(VM).await;
    scene.stage.kill_qemu(VM);
    comes_to(State::Off, Cause::Crashed).await;
}

fn set_cpus(count: u32) -> DomainAction {
    Redefine(vec![Edit::new(Part::all("vcpu"), [format!("<vcpu>{count}</vcpu>")])])
}

async fn log(scene: &Scene, part: LogPart) -> String {
    let text = scene.host.read_console_log(&scene.log_of(VM), part).await.unwrap();
    String::from_utf8(text.bytes).unwrap()
}

async fn hears_no_request_to_shut_down(scene: &Scene) {
    for method in [Method::Acpi, Method::Agent] {
        assert_fails(scene.host.ask_to_shut_down(VM, method).await);
    }
}

async fn when_absent(scene: &Scene) {
    assert_eq!(scene.host.state(VM).await.unwrap(), (State::Absent, None));
    assert!(scene.host.domain(VM).await.unwrap().is_none());
    assert!(scene.host.running(VM).await.unwrap().is_none());
    assert_eq!(log(scene, LogPart::ThisBoot).await, "");
    for action in [BOOT, Resume, Hibernate, set_cpus(2)] {
        scene.refuses(VM, action).await;
    }
    for action in [power_off(), undefine(VM)] {
        scene.accepts(VM, action).await;
    }
    hears_no_request_to_shut_down(scene).await;
}

async fn when_off(scene: &Scene) {
    let root = scene.define(VM, System::BootSector, "").await;
    let domain = scene.domain(VM).await;
    assert!(domain.is_persistent && !domain.autostart && domain.live.is_none());
    assert_eq!((domain.persistent.uuid, domain.snapshots), (uuid_of(VM), 0));
    assert!(scene.host.running(VM).await.unwrap().is_none());

    let with_other_uuid = scene.xml(VM, &root, "").replace(&uuid_of(VM), &uuid_of("other"));
    let with_target_twice = scene.xml(VM, &root, &disk("vda", "virtio", &scene.path("second.raw")));
    for xml in [with_other_uuid, with_target_twice, "<domain".to_owned()] {
        scene.refuses(VM, Define { xml }).await;
    }
    for action in [Resume, Hibernate] {
        scene.refuses(VM, action).await;
    }
    scene.accepts(VM, Undefine { uuid: uuid_of("other") }).await;
    scene.accepts(VM, power_off()).await;
    hears_no_request_to_shut_down(scene).await;
    assert_fails(scene.host.open_serial_port(VM, false).await);
}

async fn when_running(scene: &Scene) {
    let mut wakeups = scene.host.wakeups();
    scene.boot(VM).await;
    expect_wakeup(&mut wakeups, Some(VM)).await;
    let live = scene.live(VM).await;
    assert!(live.run.is_some() && !live.agent_connected);

    let root = scene.file_in(VM, "vda").await;
    let other_root = Some(scene.path("other.raw"));
    scene.accepts(VM, Boot { root }).await;
    scene.refuses(VM, Boot { root: other_root }).await;
    scene.accepts(VM, Resume).await;
    scene.refuses(VM, undefine(VM)).await;
    assert_fails(scene.host.ask_to_shut_down(VM, Method::Agent).await);
    assert_eq!(scene.live(VM).await.run, live.run, "it is the same QEMU process");

    scene.accepts(VM, set_cpus(2)).await;
    let domain = scene.domain(VM).await;
    assert_eq!((domain.persistent.cpus, domain.current().cpus), (2, 1));
    let persistent = scene.host.persistent(VM).await.unwrap().unwrap();
    assert_eq!(persistent.xml(), domain.persistent.xml());
    assert!(scene.host.persistent("absent").await.unwrap().is_none());
    let listed = scene.host.list().await.unwrap().remove(0);
    assert_eq!((&*listed.name, listed.state), (VM, State::Running));
    assert_eq!(*listed.uuid, *scene.domain(VM).await.persistent.uuid);
    assert_eq!((listed.cpus, listed.memory), (1, Size::mib(256)));
}

async fn when_paused(scene: &Scene) {
    let run = scene.live(VM).await.run;
    for action in [Resume, BOOT] {
        scene.stage.pause(VM);
        assert_eq!(scene.host.state(VM).await.unwrap(), (State::Paused, Some(Pause::User)));
        scene.changes(VM, action, State::Running).await;
        assert_eq!(scene.live(VM).await.run, run, "it was resumed, and not booted again");
    }
    scene.stage.pause(VM);
    assert_eq!(scene.domain(VM).await.pause, Some(Pause::User));
    assert_eq!(scene.host.list().await.unwrap()[0].state, State::Paused);
    scene.refuses(VM, undefine(VM)).await;
    hears_no_request_to_shut_down(scene).await;
}

/// The guest is paused when this begins.
async fn when_saved(scene: &Scene) {
    let run = scene.live(VM).await.run;
    scene.changes(VM, Hibernate, State::Saved).await;
    assert!(scene.host.running(VM).await.unwrap().is_none());
    let image = scene.domain(VM).await.live.unwrap();
    assert_eq!((image.cpus, image.run), (1, None));
    let listed = scene.host.list().await.unwrap().remove(0);
    assert_eq!((listed.state, listed.cpus), (State::Saved, 2));
    for action in [Resume, undefine(VM)] {
        scene.refuses(VM, action).await;
    }
    hears_no_request_to_shut_down(scene).await;

    // A restore goes on with the old devices and the same boot.
    scene.changes(VM, BOOT, State::Running).await;
    let live = scene.live(VM).await;
    assert_eq!(live.cpus, 1);
    assert_ne!(live.run, run);
    assert!(log(scene, LogPart::ThisBoot).await.contains(READY));
    assert_eq!(log(scene, LogPart::PreviousBoot).await, "");

    scene.changes(VM, Hibernate, State::Saved).await;
    scene.changes(VM, power_off(), State::Off).await;
    scene.boot(VM).await;
    assert_eq!(scene.live(VM).await.cpus, 2);
    assert!(log(scene, LogPart::PreviousBoot).await.contains(READY));
    assert_eq!(log(scene, LogPart::ThisBoot).await.matches(READY).count(), 1);
}

async fn the_power_button_ends_the_guest(scene: &Scene) {
    let log_file = scene.log_of(VM);
    let so_far = scene.host.read_console_log(&log_file, LogPart::ThisBoot).await.unwrap();
    assert!(log(scene, LogPart::Since(0)).await.contains(READY));
    assert!(!log(scene, LogPart::Since(so_far.end)).await.contains(READY));

    let mut wakeups = scene.host.wakeups();
    scene.host.ask_to_shut_down(VM, Method::Acpi).await.unwrap();
    expect_wakeup(&mut wakeups, Some(VM)).await;
    eventually("the guest is off", async || scene.state(VM).await == State::Off).await;
    scene.changes(VM, undefine(VM), State::Absent).await;
}

async fn a_transient_domain_vanishes_with_its_guest(scene: &Scene) {
    scene.define(VM, System::BootSector, "").await;
    scene.changes(VM, BOOT, State::Running).await;
    scene.stage.undefine(VM);
    assert!(!scene.domain(VM).await.is_persistent);
    scene.refuses(VM, Hibernate).await;
    scene.stage.pause(VM);
    scene.changes(VM, power_off(), State::Absent).await;
}

async fn a_guest_that_cannot_open_its_disk_stays_off(scene: &Scene) {
    let root = scene.define("first", System::BootSector, "").await;
    scene.define_on("second", &root, "").await;
    scene.changes("first", BOOT, State::Running).await;
    scene.refuses("second", BOOT).await;

    scene.changes("first", Hibernate, State::Saved).await;
    scene.stage.lose(&root);
    scene.refuses("first", BOOT).await;
    scene.refuses("second", BOOT).await;
}

async fn undefining_keeps_the_tpm_only_if_asked(scene: &Scene) {
    let tpm = "<tpm model='tpm-tis'><backend type='emulator' version='2.0'/></tpm>";
    let root = scene.define(VM, System::BootSector, tpm).await;
    scene.changes(VM, BOOT, State::Running).await;
    scene.changes(VM, power_off(), State::Off).await;
    let action = undefine(VM);
    scene.host.change_domain(VM, &action, TpmState::Keep).await.unwrap();
    assert!(scene.stage.has_tpm_state(&uuid_of(VM)));

    scene.define_on(VM, &root, tpm).await;
    scene.host.change_domain(VM, &action, TpmState::Delete).await.unwrap();
    assert!(!scene.stage.has_tpm_state(&uuid_of(VM)));
}
