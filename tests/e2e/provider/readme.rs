//! The plan on the README's first screen.

use hostler_tests::{Guest, Lab};

use crate::pages::{README, blocks};
use crate::support::Host;
use crate::tofu::Tofu;

#[test]
fn the_readmes_configuration_plans_what_the_readme_shows() {
    let lab = Lab::session();
    let mirror = lab.mirror(Guest::boot_sector("one"));
    let host = Host::new(lab, &mirror.settings());
    let tofu = Tofu::provider(&host, &host.agent, "root");
    let configuration = &blocks(README, "hcl")[0];
    host.write("root/main.tf", configuration.replace("\"4GiB\"", "\"2GiB\""));
    tofu.apply().ok();

    host.write("root/main.tf", configuration);
    let plan = tofu.run("plan").ok();
    let mut printed = plan.stdout.lines();
    for shown in blocks(README, "text")[0].lines() {
        assert!(
            printed.any(|line| line == shown),
            "{shown:?} is not in its place in\n{plan:?}"
        );
    }
}
