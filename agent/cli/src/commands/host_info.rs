//! `hostler host info`.

use hostler_api::v1;

use crate::args::Globals;
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::table::{Cell, Table};
use crate::output::{self, Page, Tone, words};

pub async fn run(globals: &Globals) -> Result<(), Failure> {
    let request = v1::GetHostRequest {};
    let reply = connect(globals).await?.get_host(request).await?.into_inner();
    if globals.json {
        return output::json(&reply);
    }
    let host = reply.host.unwrap_or_default();
    output::print(page(&host).text)?;
    for path in &host.unknown_paths {
        output::warning(&format!(
            "{path} is missing or could not be inspected, and is not counted"
        ));
    }
    Ok(())
}

fn page(host: &v1::Host) -> Page {
    let capabilities = host.capabilities.clone().unwrap_or_default();
    let daemon = if capabilities.session { "session" } else { "system" };
    let mut page = Page::default();
    page.heading(&host.hostname);
    page.field(1, "agent:", &host.agent_version);
    page.field(1, "libvirt:", &format!("{} ({daemon})", capabilities.libvirt_version));
    page.field(1, "QEMU:", &capabilities.qemu_version);
    page.field(1, "accelerator:", &capabilities.accelerator);
    page.field(1, "security driver:", &capabilities.security_driver);

    let features = capabilities.features.iter().map(feature);
    page.section("Features", &Table::new(["NAME", "AVAILABLE", "WHY NOT"], features));
    let resources = [
        cpus(host.cpus.unwrap_or_default()),
        memory(host.memory.unwrap_or_default()),
    ];
    let header = ["RESOURCE", "TOTAL", "ALLOTTED", "ACTIVE", "USED"];
    page.section("Capacity", &Table::new(header, resources));
    let header = ["MOUNT", "TOTAL", "ALLOTTED", "ALLOCATED", "USED", "FREE"];
    page.section("Storage", &Table::new(header, host.storage.iter().map(storage)));
    page
}

fn feature(feature: &v1::HostFeature) -> [Cell; 3] {
    let (tone, answer) = if feature.available {
        (Tone::Plain, "yes")
    } else {
        (Tone::Caution, "no")
    };
    [
        (&feature.name).into(),
        (tone, answer.to_owned()).into(),
        (&feature.cause).into(),
    ]
}

fn cpus(cpus: v1::HostCpus) -> [Cell; 5] {
    let texts = [
        "cpus".to_owned(),
        cpus.total.to_string(),
        cpus.allotted.to_string(),
        cpus.allotted_active.to_string(),
        cpus.used.map(|used| format!("{used:.1}")).unwrap_or_default(),
    ];
    texts.map(Cell::from)
}

fn memory(memory: v1::HostMemory) -> [Cell; 5] {
    let texts = [
        "memory".to_owned(),
        words::size(Some(memory.total_bytes)),
        words::size(Some(memory.allotted_bytes)),
        words::size(Some(memory.allotted_active_bytes)),
        words::size(memory.used_bytes),
    ];
    texts.map(Cell::from)
}

fn storage(storage: &v1::HostStorage) -> [Cell; 6] {
    let texts = [
        storage.mount.clone(),
        words::size(Some(storage.total_bytes)),
        words::size(Some(storage.allotted_bytes)),
        words::size(Some(storage.allocated_bytes)),
        words::size(storage.used_bytes),
        words::size(storage.free_bytes),
    ];
    texts.map(Cell::from)
}
