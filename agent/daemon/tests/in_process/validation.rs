//! A definition that libvirt would reject is refused before anything changes.

use hostler_core::operation::Status;
use hostler_core::request::{Disruption, Request};
use hostlerd::host::Moment;
use serde_json::json;

use crate::requests::start_with;
use crate::rig::{HEALTHY, Rig, assert_ended};

const TPM: &str = "tpm-crb";

#[tokio::test(start_paused = true)]
async fn a_guest_is_not_stopped_for_a_definition_that_libvirt_rejects() {
    for moment in [Moment::Define, Moment::Boot] {
        let rig = Rig::new().await;
        rig.create("dev", HEALTHY, json!({})).await;
        rig.host.libvirtd().reject(TPM, moment);
        let request = Request {
            ceiling: Some(Disruption::Shutdown),
            ..start_with("dev", json!({"tpm": true}))
        };
        let operation = rig.run(request).await;
        assert_ended(&operation, Status::Refused, "tpm-crb is not supported");
        assert!(operation.steps.iter().any(|step| step.kind.as_str() == "redefine"));
        assert_eq!(rig.host.guest("dev").counts().shutdown_requests, 0);
        assert_eq!(rig.record("dev").spec.tpm, Some(false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_workspace_that_could_not_boot_is_not_created() {
    let rig = Rig::new().await;
    rig.host.libvirtd().reject(TPM, Moment::Boot);
    let operation = rig.run(start_with("dev", json!({"image": HEALTHY, "tpm": true}))).await;
    assert_ended(&operation, Status::Refused, "could not boot");
    assert!(rig.journal().record("dev").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_doubt_about_the_boot_that_is_not_new_holds_up_no_change() {
    let rig = Rig::new().await;
    rig.create("dev", HEALTHY, json!({"tpm": true})).await;
    rig.host.libvirtd().reject(TPM, Moment::Boot);
    rig.must(start_with("dev", json!({"cpus": 3}))).await;
    assert_eq!(rig.record("dev").spec.cpus, Some(3));
}
