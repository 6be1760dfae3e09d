//! What a plan shows, and that the apply does just that.

use hostler_tests::Guest;
use serde_json::{Value, json};

use super::{DEV, Dev, disk};
use crate::support::{Host, column};
use crate::tofu::{Plan, assert_fails_with};

const NO_WARNINGS: [&str; 0] = [];

#[track_caller]
fn assert_shows(plan: &Plan, changed: &[&str], class: &str) {
    assert_eq!(plan.changed(DEV), changed, "{:?}", plan.output);
    assert_eq!(
        (plan.actions(DEV), &plan.after(DEV)["disruption"]),
        (&json!(["update"]), &json!(class))
    );
}

#[test]
fn each_change_shows_its_own_attribute_and_class_and_only_a_shutdown_or_more_warns() {
    let host = Host::session();
    let mut dev = Dev::applied(&host, Guest::boot_sector("one"), json!({}));
    let qemu = host.qemu_pid("dev");

    let plan = dev.set(json!({ "disks": [disk("home")] })).plan();
    assert_shows(&plan, &["disks"], "live");
    assert_eq!(
        plan.after(DEV)["effects"],
        json!(["create disk home: 8MiB", "attach disk home: 8MiB"])
    );
    assert_eq!(
        (plan.warnings(), host.has_disk("dev", "home")),
        (NO_WARNINGS.into(), [false, false])
    );
    dev.converge();
    assert_eq!(
        dev.tofu.resource(DEV)["device_paths"],
        json!({ "home": "/dev/disk/by-id/virtio-home" })
    );

    let plan = dev.set(json!({ "memory": "65536KiB" })).plan();
    assert_shows(&plan, &["memory"], "none");
    assert_eq!(
        plan.after(DEV)["effects"],
        json!(["set memory: 48MiB -> 64MiB, at the next cold boot"])
    );
    assert_eq!(plan.warnings(), NO_WARNINGS);
    dev.converge();
    let state = dev.tofu.resource(DEV);
    assert_eq!(
        (&state["memory"], &state["pending"]),
        (
            &json!("65536KiB"),
            &json!({ "memory": "applies at the next cold boot" })
        )
    );
    assert_eq!(
        (host.qemu_pid("dev"), host.has_disk("dev", "home")),
        (qemu, [true, true])
    );
    dev.set(json!({ "memory": "64MiB" })).plans_no_change();

    let plan = dev
        .set(json!({ "memory": "80MiB", "max_disruption": "shutdown" }))
        .plan();
    assert_shows(&plan, &["max_disruption", "memory"], "shutdown");
    assert_eq!(
        plan.warnings(),
        [r#"The guest of workspace "dev" will go down (class shutdown)"#]
    );
    plan.output
        .says("power: running -> off")
        .says("shutdown: graceful [shutdown]");
    dev.converge();
    assert!(host.xml("dev").contains(">81920</memory>"));

    let plan = dev
        .set(json!({ "image": host.image(Guest::boot_sector("two")), "max_disruption": "reimage" }))
        .plan();
    assert_shows(&plan, &["image", "max_disruption"], "reimage");
    assert_eq!(
        plan.warnings(),
        [r#"The root disk of workspace "dev" will be replaced (class reimage)"#]
    );
    dev.converge();
    assert!(host.console("dev").contains("marker: two"));
}

#[test]
fn a_bad_value_or_a_refusal_fails_the_plan_with_the_reason_and_so_does_that_of_a_destroy() {
    let host = Host::scripted();
    let mut dev = Dev::new(&host, Guest::boot_sector("one"), json!({ "memory": "lots" }));
    assert_fails_with(dev.tofu.run("plan"), r#"memory: "lots" is not a size"#);
    assert_fails_with(
        dev.set(json!({ "memory": "48MiB", "cpus": -1 })).run("plan"),
        "out of range",
    );
    dev.set(json!({ "cpus": 1 })).apply().ok();

    assert_fails_with(
        dev.set(json!({ "memory": "lots" })).run("plan"),
        r#"memory: "lots" is not a size"#,
    );
    let capped = json!({ "memory": "48MiB", "running": false, "max_disruption": "live" });
    assert_fails_with(dev.set(capped).run("plan"), r#"set max_disruption = "shutdown""#);

    host.run("label dev scripted.admit=refuse").ok();
    let refused = json!({ "cpus": 2, "running": null, "max_disruption": null });
    assert_fails_with(dev.set(refused).run("plan"), "the script says refuse");
    dev.set(json!({ "cpus": 1 })).plans_no_change();
    assert_fails_with(dev.tofu.run("plan -destroy"), "the script says refuse");
    assert_eq!(host.state("dev"), "running");
}

#[test]
fn a_rules_warning_is_in_the_plan_of_a_create_an_update_and_a_destroy() {
    let rule = "[[rules]]\nname = 'nag'\nwhen = 'true'\nanswer = 'warn'\nreason = 'mind the step'";
    let host = Host::new(hostler_tests::Lab::session(), rule);
    let mut dev = Dev::new(&host, Guest::boot_sector("one"), json!({}));
    let warning = "policy `nag` for `dev`: mind the step";
    dev.tofu.run("plan").ok().says(warning);
    dev.tofu.apply().ok();
    dev.tofu.run("plan").ok().never_says(warning);
    dev.set(json!({ "labels": { "team": "data" } }))
        .run("plan")
        .ok()
        .says(warning);
    dev.tofu.run("plan -destroy").ok().says(warning);
}

#[test]
fn the_next_plan_shows_just_what_was_changed_by_hand() {
    let host = Host::session();
    let arguments = json!({ "memory": "49152KiB", "disks": [disk("home"), disk("logs")] });
    let dev = Dev::applied(&host, Guest::boot_sector("one"), arguments);
    host.write("more.toml", "cpus = 2");
    host.run("attach-disk dev --serial theirs --size 1MiB").ok();
    host.run("label dev set=by-hand").ok();
    dev.tofu.plans_no_change();

    for (by_hand, attribute, class, effect) in [
        ("virsh destroy dev", "running", "live", "power: off -> running"),
        (
            "virsh setmaxmem dev 96MiB --config",
            "memory",
            "none",
            "set memory: 96MiB -> 48MiB",
        ),
        (
            "hostler update dev --spec more.toml",
            "cpus",
            "none",
            "set cpus: 2 -> 1",
        ),
        (
            "virsh detach-disk dev vdb --config",
            "disks",
            "none",
            "attach disk home: 8MiB",
        ),
    ] {
        host.sh(&format!("HOSTLER_ENDPOINT={} {by_hand}", host.agent.endpoint()))
            .ok();
        let plan = dev.tofu.plan();
        assert_shows(&plan, &[attribute], class);
        assert_eq!(plan.after(DEV)["effects"], json!([effect]));
        dev.converge();
    }
    assert_eq!(host.has_disk("dev", "theirs"), [true, true]);

    host.sh("virsh destroy dev; virsh undefine dev").ok();
    let plan = dev.tofu.plan();
    assert_shows(&plan, &["running"], "live");
    plan.output.says("create the domain");
    dev.converge();

    host.run("delete dev --keep-disks").ok();
    assert_eq!(dev.tofu.plan().actions(DEV), &json!(["create"]));
}

#[test]
fn what_leaves_the_configuration_is_unset_detached_or_deleted() {
    let host = Host::session();
    let arguments = json!({ "memory": "256MiB", "ready": { "agent": true }, "labels": { "team": "data" }, "disks": [disk("home")] });
    let mut dev = Dev::applied(&host, Guest::linux("one"), arguments);
    let (qemu, home) = (host.qemu_pid("dev"), host.disk_file("dev", "home"));

    let plan = dev.set(json!({ "labels": null, "disks": null })).plan();
    assert_shows(&plan, &["disks", "labels"], "live");
    dev.converge();
    assert_eq!(
        (host.has_disk("dev", "home"), &host.get("dev")["labels"]),
        ([false, false], &json!({}))
    );
    assert_eq!(host.qemu_pid("dev"), qemu);

    dev.set(json!({ "running": false })).apply().ok();
    let history = host.run("history dev --json").ok().json();
    assert_eq!(column(&history["operations"], "verb"), ["stop", "start", "start"]);

    let plan = dev.tofu.configure(json!({})).plan();
    assert_eq!(plan.warnings(), [r#"Workspace "dev" will be deleted (class destroy)"#]);
    dev.converge();
    assert!(host.domains().is_empty() && host.reach(home).exists());
}

#[test]
fn ignored_arguments_stay_free_text_is_not_repeated_and_a_disk_that_cannot_shrink_says_so() {
    let host = Host::session();
    let arguments = json!({ "running": false, "disks": [disk("home")], "lifecycle": { "ignore_changes": ["image", "rebuild_key"] } });
    let mut dev = Dev::applied(&host, Guest::boot_sector("one"), arguments);

    let plan = dev
        .set(json!({
            "image": host.image(Guest::boot_sector("two")),
            "rebuild_key": "ignored",
            "running": true,
            "labels": { "password": "${sensitive(\"hunter\")}2" },
            "disks": [{ "serial": "home", "size": "4MiB" }],
        }))
        .plan();
    assert_shows(&plan, &["disks", "labels", "running"], "live");
    plan.output
        .never_says("hunter2")
        .says("8MiB -> 4MiB, which stays pending: a disk is never shrunk");
    dev.converge();
    assert!(host.console("dev").contains("marker: one"));
}

#[test]
fn a_saved_plan_is_refused_if_more_would_happen() {
    let host = Host::scripted();
    let arguments = json!({ "max_disruption": "shutdown", "disks_on_destroy": "delete" });
    let mut dev = Dev::applied(&host, Guest::boot_sector("one"), arguments);
    let qemu = host.qemu_pid("dev");

    assert_shows(
        &dev.set(json!({ "labels": { "team": "data" } })).plan(),
        &["labels"],
        "none",
    );
    // With this pending, the same request would restart the guest.
    host.write("pending.toml", "graphics = 'vnc'");
    host.run("update dev --spec pending.toml").ok();
    assert_fails_with(dev.tofu.apply_saved(), "the plan no longer holds");

    // The workspace is as it was, and policy would now cut its power.
    dev.tofu.plan();
    host.run("label dev scripted.shutdown=force").ok();
    dev.tofu.apply_saved().exits(1).says("inconsistent final plan");
    host.run("label dev scripted.shutdown-").ok();

    dev.tofu.configure(json!({})).plan();
    host.run("attach-disk dev --serial late --size 1MiB").ok();
    assert_fails_with(dev.tofu.apply_saved(), "The plan did not show: delete disk late");
    assert_eq!((host.qemu_pid("dev"), &host.get("dev")["labels"]), (qemu, &json!({})));
}

#[test]
fn with_an_unknown_input_the_plan_says_so_and_the_ceiling_guards_the_apply() {
    let host = Host::session();
    let mut dev = Dev::applied(&host, Guest::boot_sector("one"), json!({}));
    let qemu = host.qemu_pid("dev");
    let mut with_late = |changes: Value| {
        dev.set(changes);
        let mut configuration = dev.configuration();
        configuration["resource"]["terraform_data"]["late"] = json!({ "input": "64MiB" });
        configuration
    };
    let mistaken = with_late(json!({ "memory": "${terraform_data.late.output}", "root_size": "lots" }));
    let sound = with_late(json!({ "root_size": null }));

    assert_fails_with(dev.tofu.configure(mistaken).run("plan"), "is not a size");
    let plan = dev.tofu.configure(sound).plan();
    assert_eq!(plan.warnings(), [r#"The plan for workspace "dev" is not complete"#]);
    plan.output
        .says("memory is known only after")
        .says(r#"the class "live""#);
    dev.converge();
    assert_eq!(host.qemu_pid("dev"), qemu);
    assert!(host.saved_xml("dev").contains(">65536</memory>"));
}

#[test]
fn a_fixed_key_replaces_the_workspace_only_under_a_ceiling_of_destroy() {
    let host = Host::session();
    let mut dev = Dev::applied(&host, Guest::boot_sector("one"), json!({}));
    let uuid = host.uuid("dev");

    assert_fails_with(
        dev.set(json!({ "name": "other" })).run("plan"),
        "name cannot change after creation",
    );
    let older = json!({ "name": "dev", "machine": "pc" });
    assert_fails_with(dev.set(older).run("plan"), "machine cannot change after creation");
    let plan = dev.set(json!({ "max_disruption": "destroy" })).plan();
    assert_eq!(plan.actions(DEV), &json!(["delete", "create"]));
    plan.output.says("will be deleted (class destroy)");
    dev.converge();
    assert_ne!(host.uuid("dev"), uuid);

    let mut configuration = dev.configuration();
    configuration["resource"]["terraform_data"]["late"] = json!({ "input": "q35" });
    configuration["resource"]["hostler_workspace"]["dev"]["machine"] = "${terraform_data.late.output}".into();
    assert_eq!(
        dev.tofu.configure(configuration).plan().actions(DEV),
        &json!(["delete", "create"])
    );
    dev.converge();
}

#[test]
fn an_address_is_there_when_the_apply_ends_and_the_data_sources_agree_with_the_host() {
    let host = Host::system();
    // Its guest agent answers well before it has an address.
    let arguments = json!({ "memory": "256MiB", "networks": null, "ready": { "agent": true, "address": true } });
    let dev = Dev::new(&host, Guest::linux("one"), arguments);
    let mut configuration = dev.configuration();
    configuration["data"] = json!({
        "hostler_workspace": { "dev": { "name": "${hostler_workspace.dev.name}" } },
        "hostler_host": { "this": {} },
    });
    dev.tofu.configure(configuration).apply().ok();

    let (resource, read) = (dev.tofu.resource(DEV), dev.tofu.resource("data.hostler_workspace.dev"));
    let address = resource["addresses"][0].as_str().unwrap();
    assert!(host.guest_sh("dev", "ip address").contains(&format!("inet {address}/")));
    assert_eq!(
        (&read["addresses"][0], &read["uuid"]),
        (&json!(address), &json!(host.uuid("dev")))
    );
    assert_eq!(
        (&read["spec"]["machine"], &read["state"]),
        (&json!("q35"), &json!("running"))
    );
    let this = dev.tofu.resource("data.hostler_host.this");
    let info = host.run("host info --json").ok().json();
    assert_eq!(
        (&this["cpus"], &this["accelerator"]),
        (&info["host"]["cpus"]["total"], &json!("tcg"))
    );
}
