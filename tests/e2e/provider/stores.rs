//! Images and ISOs, in one configuration with the workspace that uses them.

use hostler_tests::Guest;
use serde_json::json;
use sha2::{Digest, Sha512};

use super::{DEV, Dev};
use crate::support::{Host, media, sha256, word};
use crate::tofu::{Tofu, assert_fails_with};

#[test]
fn an_image_is_verified_by_a_sha512_or_a_list_and_put_back_if_somebody_replaces_it() {
    let host = Host::session();
    let server = host.http_server();
    let tofu = Tofu::provider(&host, &host.agent, "root");
    let sha512 = |text: &str| hex::encode(Sha512::digest(text));
    let converge_to = |text: &str| {
        tofu.plan();
        tofu.apply_saved().ok();
        tofu.plans_no_change();
        assert_eq!(
            host.run("image ls --json").ok().json()["images"][0]["sha256"],
            sha256(text)
        );
    };
    let list = server.serve("SHA512SUMS", format!("{}  two\n", sha512("two")));
    for (text, key, value) in [("one", "sha512", sha512("one")), ("two", "checksums", list)] {
        let image = json!({ "name": "base", "url": server.serve(text, text), key: value });
        tofu.configure(json!({ "resource": { "hostler_image": { "base": image } } }));
        converge_to(text);
    }
    host.write("theirs", "theirs");
    host.run("image put base theirs").ok();
    converge_to("two");
}

#[test]
fn a_workspace_follows_its_image_and_its_iso_from_their_creation_to_their_removal() {
    let host = Host::session();
    let arguments = json!({
        "image": "${hostler_image.base.name}",
        "cdroms": [{ "iso": "${hostler_iso.tools.name}" }],
        "max_disruption": "reimage",
    });
    let dev = Dev::new(&host, Guest::Deaf, arguments);
    let (image, iso) = (
        host.image_of(Guest::boot_sector("one")),
        word(host.iso("TOOLS", &[("version", "1")])),
    );
    let mut configuration = dev.configuration();
    configuration["resource"]["hostler_image"]["base"] = json!({ "name": "base", "file": image });
    configuration["resource"]["hostler_iso"]["tools"] = json!({ "name": "tools", "file": iso });
    let tofu = dev.tofu.configure(configuration.clone());

    host.run(&format!("image put base {image}")).ok();
    assert_fails_with(tofu.run("plan"), "an `import` block");
    host.run("image rm base").ok();
    tofu.plan()
        .output
        .says(r#"the image "base" gets a new file in this same apply"#);
    dev.converge();
    let qemu = host.qemu_pid("dev");

    host.copy_in(host.iso("TOOLS", &[("version", "2")]), &iso);
    let plan = tofu.plan();
    assert_eq!(
        plan.warnings(),
        [r#"The new ISO "tools" disturbs workspace "dev" (class live)"#]
    );
    assert_eq!(plan.actions(DEV), &json!(["no-op"]));
    dev.converge();
    assert!(media(&host.xml("dev"))[0].contains(&host.sha256(&iso)) && host.qemu_pid("dev") == qemu);

    host.copy_in(host.image(Guest::boot_sector("two")), &image);
    tofu.plan().output.says(r#"the class "reimage""#);
    dev.converge();
    assert!(host.console("dev").contains("marker: two"));

    host.run(&format!("iso put tools {}", word(host.iso("THEIRS", &[]))))
        .ok();
    assert_eq!(tofu.plan().changed("hostler_iso.tools"), ["sha256"]);

    // Less happens than was planned, since the workspace goes first.
    configuration["resource"]
        .as_object_mut()
        .unwrap()
        .remove("hostler_workspace");
    tofu.configure(configuration).plan();
    dev.converge();
    tofu.destroy().ok();
    assert_eq!(host.run("iso ls --json").ok().json()["isos"], json!([]));
    assert!(!host.run("image ls").ok().stdout.contains(&host.sha256(&image)[..12]));
}
