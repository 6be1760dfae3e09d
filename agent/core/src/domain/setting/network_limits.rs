//! `network_limits`, which hold for each NIC by itself. A limit that stays the same keeps its peak and its burst.

use super::support::{each_alike, has_defaults, wanted_limit};
use crate::domain::element::{Element, element};
use crate::spec::{NetworkLimits, Rate, Spec};

const INBOUND: &str = "inbound";
const OUTBOUND: &str = "outbound";

pub fn summary(domain: &Element) -> String {
    each_alike(domain.all("devices/interface").into_iter().map(limits_in_words))
}

fn limits_in_words(interface: &Element) -> Vec<String> {
    let in_words = |direction| {
        let kib = average(interface.first("bandwidth")?, direction)?;
        Some(format!("{direction} {}", Rate::from_kib(kib)))
    };
    [INBOUND, OUTBOUND].into_iter().filter_map(in_words).collect()
}

fn average(bandwidth: &Element, direction: &str) -> Option<u64> {
    bandwidth.first(direction)?.number("average").filter(|kib| *kib > 0)
}

pub fn apply(domain: &mut Element, limits: &NetworkLimits, spec: &Spec) {
    for interface in domain.all_mut("devices/interface") {
        for (direction, rate) in [(INBOUND, limits.inbound), (OUTBOUND, limits.outbound)] {
            if let Some(kib) = wanted_limit(rate.map(Rate::kib), has_defaults(spec)) {
                set_average(interface.ensure("bandwidth"), direction, kib);
            }
        }
        interface.remove_where(|child| *child == element("bandwidth"));
    }
}

fn set_average(bandwidth: &mut Element, direction: &str, kib: u64) {
    if average(bandwidth, direction).unwrap_or(0) == kib {
        return;
    }
    if kib == 0 {
        bandwidth.remove(&[direction]);
        return;
    }
    let limit = bandwidth.ensure(direction);
    limit.set("average", kib);
    limit.unset(&["peak", "burst"]);
}
