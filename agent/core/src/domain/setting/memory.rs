//! `memory`, and the NUMA cells that it is the sum of. libvirt gives every size in KiB.

use super::support::number_at;
use crate::domain::element::Element;
use crate::units::Size;

const KIB_IN_A_MIB: u64 = 1024;

pub fn summary(domain: &Element) -> String {
    Size(whole_mib(total(domain)).saturating_mul(1024)).to_string()
}

fn total(domain: &Element) -> u64 {
    number_at(domain, "memory").unwrap_or(0)
}

/// libvirt rounds up in the same way when it starts a guest.
fn whole_mib(kib: u64) -> u64 {
    kib.div_ceil(KIB_IN_A_MIB).saturating_mul(KIB_IN_A_MIB)
}

pub fn apply(domain: &mut Element, memory: Size) {
    let kib = whole_mib(memory.0.div_ceil(1024));
    if whole_mib(total(domain)) == kib {
        return;
    }
    for name in ["memory", "currentMemory"] {
        let amount = domain.ensure(name);
        amount.set("unit", "KiB");
        amount.set_text(kib);
    }
    // Memory modules count towards the total, and keep their sizes.
    let modules = domain.all("devices/memory").into_iter();
    let in_modules: u64 = modules.filter_map(|module| number_at(module, "target/size")).sum();
    let pages = domain.all("memoryBacking/hugepages/page").into_iter();
    let grain = pages
        .filter_map(|page| page.number("size"))
        .fold(KIB_IN_A_MIB, u64::max);
    spread_over_cells(domain.all_mut("cpu/numa/cell"), kib.saturating_sub(in_modules), grain);
}

/// Where there are cells, libvirt goes by their sum and ignores `<memory>`. Each keeps its share, in whole `grain`s, and
/// the last takes what is left over.
fn spread_over_cells(cells: Vec<&mut Element>, kib: u64, grain: u64) {
    let size_of = |cell: &Element| u128::from(cell.number("memory").unwrap_or(0));
    let mut old_left: u128 = cells.iter().map(|cell| size_of(cell)).sum();
    let mut left = u128::from(kib);
    for cell in cells {
        let old = size_of(cell);
        let new = if old == old_left {
            left
        } else {
            let share = left * old / old_left;
            share - share % u128::from(grain)
        };
        cell.set("memory", new);
        cell.set("unit", "KiB");
        old_left -= old;
        left -= new;
    }
}
