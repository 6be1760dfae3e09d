//! `cpu_shares`. Pins, quotas and the rest of the tuning stay.

use super::support::number_at;
use crate::difference::NONE;
use crate::domain::element::Element;

pub fn summary(domain: &Element) -> String {
    number_at(domain, "cputune/shares").map_or(NONE.to_owned(), |shares| shares.to_string())
}

pub fn apply(domain: &mut Element, shares: u32) {
    domain.ensure("cputune").ensure("shares").set_text(shares);
}
