//! `hostler disk ls`.

use hostler_api::v1;

use crate::args::Globals;
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::table::{Cell, Table};
use crate::output::{self, words};

pub async fn list(name: Option<&str>, globals: &Globals) -> Result<(), Failure> {
    let name = name.unwrap_or_default().to_owned();
    let request = v1::ListDisksRequest { name };
    let reply = connect(globals).await?.list_disks(request).await?.into_inner();
    if globals.json {
        return output::json(&reply);
    }
    let header = ["WORKSPACE", "SERIAL", "STATE", "SIZE", "ALLOCATED", "SHARED", "PATH"];
    output::print(Table::new(header, reply.disks.iter().map(row)).uncut().render(0))?;
    for disk in reply.disks.iter().filter(|disk| !disk.problem.is_empty()) {
        output::warning(&format!("{} of {}: {}", disk.serial, disk.workspace, disk.problem));
    }
    Ok(())
}

fn row(disk: &v1::ManagedDisk) -> [Cell; 7] {
    let texts = [
        disk.workspace.clone(),
        disk.serial.clone(),
        disk.state.clone(),
        words::size(disk.size_bytes),
        words::size(disk.allocated_bytes),
        words::size(disk.shared_bytes),
        disk.path.clone(),
    ];
    texts.map(Cell::from)
}
