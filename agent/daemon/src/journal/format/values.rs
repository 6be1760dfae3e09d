//! Values that are stored as one string.
//!
//! What the agent accepted must load. So a limit on input does not apply here to a value that the agent may have
//! derived from that input: a path that it joined, or a size that it rounded or measured.

use std::collections::BTreeMap;

use hostler_core::{backup, domain, names, spec, units};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::convert::Stored;

/// Declares a stored string, with the function that writes it and the one that reads it.
macro_rules! stored_text {
    ($(#[$meta:meta])* $name:ident for $core:ty, $write:expr, $read:expr) => {
        $(#[$meta])*
        pub struct $name($core);

        impl Stored for $name {
            type Core = $core;

            fn store(value: &$core) -> Self {
                Self(<$core>::clone(value))
            }

            fn load(self) -> $core {
                self.0
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&$write(&self.0))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                let value: Option<$core> = $read(text.as_str());
                value.map(Self).ok_or_else(|| de::Error::custom(concat!("not a stored ", stringify!($name))))
            }
        }

        #[cfg(test)]
        impl super::coverage::Sample for $name {
            fn cover(&self, _: &str, _: &mut super::coverage::Coverage) {}
        }
    };
}

stored_text!(Name for names::Name, ToString::to_string, checked);
stored_text!(PlainName for names::PlainName, ToString::to_string, checked);
stored_text!(Serial for names::Serial, ToString::to_string, checked);
stored_text!(DriveName for names::DriveName, ToString::to_string, checked);
stored_text!(Digest for names::Digest, ToString::to_string, checked);
stored_text!(Sha512 for names::Sha512, ToString::to_string, checked);
stored_text!(LoginName for names::LoginName, ToString::to_string, checked);
stored_text!(Mac for names::Mac, ToString::to_string, checked);
stored_text!(Line for names::Line, ToString::to_string, checked);
stored_text!(Url for spec::Url, ToString::to_string, checked);
stored_text!(SshKey for spec::SshKey, ToString::to_string, checked);
stored_text!(Rate for spec::Rate, write_rate, read_rate);
stored_text!(SpecKey for spec::SpecKey, ToString::to_string, checked);
stored_text!(Setting for domain::setting::Setting, ToString::to_string, checked);
// A manifest has a stored format of its own.
stored_text!(Manifest for backup::Manifest, backup::Manifest::to_json, read_manifest);
stored_text!(HostPath for names::HostPath, ToString::to_string, read_path);
stored_text!(ImageSource for spec::ImageSource, write_image, read_image);
stored_text!(Sensitive for names::Sensitive, names::Sensitive::reveal, read_sensitive);
stored_text!(Size for units::Size, write_size, read_size);
stored_text!(Span for units::Span, write_span, read_span);
stored_text!(#[derive(PartialEq, Eq, PartialOrd, Ord)] LabelKey for names::LabelKey, ToString::to_string, checked);
stored_text!(#[derive(PartialEq, Eq, PartialOrd, Ord)] SecretName for names::SecretName, ToString::to_string, checked);

pub type Labels = BTreeMap<LabelKey, Line>;

fn checked<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn read_manifest(text: &str) -> Option<backup::Manifest> {
    backup::Manifest::parse(text).ok()
}

fn read_path(text: &str) -> Option<names::HostPath> {
    names::HostPath::restore(text)
}

fn read_sensitive(text: &str) -> Option<names::Sensitive> {
    Some(names::Sensitive::new(text))
}

fn write_image(source: &spec::ImageSource) -> String {
    match source {
        spec::ImageSource::Path(path) => path.to_string(),
        spec::ImageSource::Stored(name) => name.to_string(),
        spec::ImageSource::Url(url) => url.to_string(),
    }
}

fn read_image(text: &str) -> Option<spec::ImageSource> {
    read_path(text).map(spec::ImageSource::Path).or_else(|| checked(text))
}

/// The units of a quantity, the smallest first, each with its worth in the smallest.
type Units = &'static [(&'static str, u64)];

const BYTES: Units = &[
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("PiB", 1 << 50),
];
const MILLISECONDS: Units = &[("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];

/// Writes the amount in the largest unit that divides it. Fingerprints depend on this spelling.
fn write_quantity(amount: u64, units: Units, zero: &str) -> String {
    let fitting = units.iter().rfind(|(_, worth)| amount.is_multiple_of(*worth));
    match fitting {
        Some((unit, worth)) if amount > 0 => format!("{}{unit}", amount / worth),
        _ => zero.to_owned(),
    }
}

fn read_quantity(text: &str, units: Units) -> Option<u64> {
    let (number, given_unit) = text.split_at(text.find(char::is_alphabetic)?);
    let (_, worth) = units.iter().find(|(unit, _)| *unit == given_unit)?;
    number.parse::<u64>().ok()?.checked_mul(*worth)
}

fn write_size(size: &units::Size) -> String {
    write_quantity(size.0, BYTES, "0B")
}

fn read_size(text: &str) -> Option<units::Size> {
    read_quantity(text, BYTES).map(units::Size)
}

fn write_rate(rate: &spec::Rate) -> String {
    write_size(&rate.0)
}

fn read_rate(text: &str) -> Option<spec::Rate> {
    read_size(text).map(spec::Rate)
}

fn write_span(span: &units::Span) -> String {
    write_quantity(span.as_millis(), MILLISECONDS, "0s")
}

fn read_span(text: &str) -> Option<units::Span> {
    read_quantity(text, MILLISECONDS).map(units::Span::millis)
}
