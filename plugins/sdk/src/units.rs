//! Sizes and durations for settings and messages, written as everywhere else in Hostler.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

/// A number of bytes: `"16MiB"`, `"1.5G"`. Every unit is binary. It prints exactly, in the largest unit that fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A number of milliseconds: `"500ms"`, `"90s"`, `"1h30m"`, `"7d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub u64);

const SIZE_UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPAN_UNITS: [(&str, u64); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(count * 1000)
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }
}

/// Adds up a text of numbers, each followed by a unit that `scale` knows.
fn total(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let mut rest = text.trim();
    let mut sum = 0u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u64 = [whole, fraction].concat().parse().ok()?;
        let scaled = u128::from(digits) * u128::from(scale(&unit.trim().to_ascii_lowercase())?);
        sum = sum.checked_add(
            scaled
                .div_ceil(10u128.checked_pow(fraction.len() as u32)?)
                .try_into()
                .ok()?,
        )?;
        if tail.is_empty() {
            return Some(sum);
        }
        rest = tail;
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let scale = |unit: &str| match unit.as_bytes() {
            b"b" => Some(1),
            [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => b"kmgtp"
                .iter()
                .position(|known| known == prefix)
                .map(|index| 1024 << (10 * index)),
            _ => None,
        };
        total(text, scale)
            .map(Self)
            .ok_or_else(|| format!("\"{text}\" is not a size such as \"512MiB\""))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let scale = |unit: &str| {
            SPAN_UNITS
                .iter()
                .find(|(known, _)| *known == unit)
                .map(|(_, millis)| *millis)
        };
        total(text, scale)
            .map(Self)
            .ok_or_else(|| format!("\"{text}\" is not a duration such as \"90s\" or \"1h30m\""))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = if self.0 == 0 {
            0
        } else {
            (self.0.trailing_zeros() as usize / 10).min(SIZE_UNITS.len() - 1)
        };
        write!(f, "{}{}", self.0 >> (10 * power), SIZE_UNITS[power])
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SPAN_UNITS
            .iter()
            .find(|(_, millis)| self.0 != 0 && self.0.is_multiple_of(*millis))
        {
            Some((unit, millis)) => write!(f, "{}{unit}", self.0 / millis),
            None => f.write_str("0s"),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
