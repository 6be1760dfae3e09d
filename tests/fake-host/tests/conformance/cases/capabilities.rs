//! What the host can do, and how large it is.

use std::sync::Arc;

use hostler_core::capabilities::{Feature, NetworkKind, SecurityDriver, Version};

use crate::scene::{Scene, eventually};
use crate::stage::Libvirtd;

pub async fn the_host_says_what_it_can_do_and_reads_that_again_after_an_outage(scene: &Scene) {
    let host = &scene.host;
    let first = host.capabilities().await.unwrap();
    assert!(first.libvirt >= Version::new(7, 0));
    assert!(first.qemu.as_ref().unwrap().version.is_some());
    assert_eq!(first.security_driver, SecurityDriver::None);
    assert!(first.system.unwrap().has_dynamic_ownership);
    assert_eq!(first.objection_to_agent_user(), None);
    assert!(first.firmware.is_some());
    for feature in [
        Feature::Uefi,
        Feature::SecureBoot,
        Feature::Tpm,
        Feature::NineP,
        Feature::Virtiofs,
    ] {
        assert_eq!(first.lack_of(feature), None);
    }

    assert!(Arc::ptr_eq(&first, &host.capabilities().await.unwrap()));
    let fresh = host.fresh_capabilities().await.unwrap();
    assert!(fresh == first && !Arc::ptr_eq(&fresh, &first));

    let nat = host.network("default").await.unwrap().unwrap();
    assert_eq!((nat.kind, nat.own_tags.len()), (NetworkKind::Untagged, 0));
    assert_eq!(host.network("absent").await.unwrap(), None);
    assert!(host.save_blockers("absent").await.is_empty());

    let usage = host.usage().await.unwrap();
    assert!(usage.cpus > 0 && usage.busy_cpus <= f64::from(usage.cpus));
    assert!(usage.used_memory.0 > 0 && usage.used_memory < usage.memory);
    let space = host.space(&host.config().state_dir).await.unwrap();
    assert!(space.free.0 > 0 && space.used.0 + space.free.0 <= space.total.0);

    scene.stage.libvirtd(Libvirtd::Stop);
    scene.stage.libvirtd(Libvirtd::Start);
    eventually("the capabilities have been read again", async || {
        let current = host.capabilities().await;
        current.is_ok_and(|current| !Arc::ptr_eq(&current, &fresh))
    })
    .await;
}
