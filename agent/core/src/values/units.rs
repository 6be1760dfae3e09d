//! Sizes and durations as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::invalid::Invalid;
pub(crate) use super::keywords::{keywords, serde_as_text};

/// A number of bytes. Every unit is binary: `G`, `GB` and `GiB` all mean 2^30.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// The next multiple of `unit` bytes.
    pub fn rounded_up(self, unit: u64) -> Self {
        Self(self.0.div_ceil(unit) * unit)
    }

    /// To three digits or so, for display. [`fmt::Display`] is exact.
    pub fn approximate(self) -> String {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let number = format!("{:.2}", self.0 as f64 / (1u64 << (10 * power)) as f64);
        format!("{}{}", number.trim_end_matches('0').trim_end_matches('.'), UNITS[power])
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bad = |why: &str| Invalid::new(format!("{text:?} is not a size: {why}"));
        let trimmed = text.trim();
        let (number, unit) = trimmed.split_at(trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len()));
        let number = number.trim_end();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = Some(format!("{whole}{fraction}"))
            .filter(|digits| digits.len() <= 20 && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .and_then(|digits| digits.parse().ok())
            .ok_or_else(|| bad("write a number and a unit, such as \"512MiB\" or \"1.5GiB\""))?;
        let power = match unit.to_ascii_lowercase().as_str() {
            "" => {
                return Err(bad(&format!(
                    "it has no unit; write \"{number}MiB\", \"{number}GiB\" or \"{number}B\""
                )));
            }
            "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            "p" | "pb" | "pi" | "pib" => 5,
            _ => return Err(bad("the units are B, KiB, MiB, GiB, TiB and PiB")),
        };
        let bytes = (digits << (10 * power)).div_ceil(10u128.pow(fraction.len() as u32));
        u64::try_from(bytes)
            .ok()
            .filter(|&bytes| bytes <= 1 << 60)
            .map(Self)
            .ok_or_else(|| bad("it is too large"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = if self.0 == 0 {
            0
        } else {
            (self.0.trailing_zeros() as usize / 10).min(UNITS.len() - 1)
        };
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power])
    }
}

/// A length of time of at most a year, to the millisecond: `90s`, `5m`, `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const MAX: Self = Self::seconds(365 * 24 * 3600);

    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }

    pub const fn millis(count: u64) -> Self {
        Self(Duration::from_millis(count))
    }

    pub fn as_millis(self) -> u64 {
        self.0.as_millis().try_into().unwrap_or(u64::MAX)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bad = |why: &str| Invalid::new(format!("{text:?} is not a duration: {why}"));
        let word = text.trim().to_ascii_lowercase();
        if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return Err(bad(&format!("it has no unit; write \"{word}s\" or \"{word}m\"")));
        }
        let duration = word
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .map_err(|_| bad("write a number and a unit, such as \"90s\", \"5m\" or \"1h30m\""))?;
        let millis = u64::try_from(duration.as_millis()).map_err(|_| bad("it is negative"))?;
        Some(Self::millis(millis))
            .filter(|span| *span <= Self::MAX)
            .ok_or_else(|| bad("it is longer than a year"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_millis() {
            0 => f.write_str("0s"),
            millis if millis % 3_600_000 == 0 => write!(f, "{}h", millis / 3_600_000),
            millis if millis % 60_000 == 0 => write!(f, "{}m", millis / 60_000),
            millis if millis % 1000 == 0 => write!(f, "{}s", millis / 1000),
            millis => write!(f, "{millis}ms"),
        }
    }
}

/// Stores quantities as text. A bare number is read as text too, so that it gets the message about its missing unit.
macro_rules! serde_as_quantity {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match serde_json::Value::deserialize(deserializer)? {
                    serde_json::Value::String(text) => text.parse(),
                    other => other.to_string().parse(),
                }
                .map_err(de::Error::custom)
            }
        }
    )*};
}

serde_as_quantity!(Size, Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_unit_is_binary() {
        for text in ["8G", "8GB", "8GiB", "8 gb", "8Gi", " 8192 MiB ", "8.0g", "8\u{a0}GiB"] {
            assert_eq!(text.parse(), Ok(Size(8 << 30)), "{text}");
        }
        assert_eq!("1.25TiB".parse(), Ok(Size(1280 << 30)));
    }

    #[test]
    fn a_quantity_without_a_unit_names_the_fix() {
        assert!("8096".parse::<Size>().unwrap_err().to_string().contains("\"8096MiB\""));
        assert!("30".parse::<Span>().unwrap_err().to_string().contains("\"30s\""));
    }

    #[test]
    fn nonsense_is_rejected() {
        for text in [
            "",
            "G",
            "-1G",
            "+1G",
            "1,5G",
            "1.2.3G",
            "1e3G",
            "99999999999P",
            "8 gigs",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        for text in ["", "-5s", "soon", "2 years", "400d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn quantities_print_as_they_are_read() {
        for text in ["0B", "1000B", "1536MiB", "400GiB"] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), text);
        }
        for text in ["0s", "250ms", "90s", "5m", "48h"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
        assert_eq!(Size(1280 << 30).approximate(), "1.25TiB");
        assert_eq!(Size(100).approximate(), "100B");
    }
}
