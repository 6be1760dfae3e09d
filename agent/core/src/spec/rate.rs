//! A number of bytes in each second, as people write it.

use std::fmt;
use std::str::FromStr;

use crate::problem::Invalid;
use crate::units::{Size, serde_as_text};

/// `100MiB/s`, which may be written without the `/s`. It is a whole number of KiB, and 0 stands for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(pub Size);

impl Rate {
    pub fn from_kib(kib: u64) -> Self {
        Self(Size(kib.saturating_mul(1024)))
    }

    pub fn bytes(self) -> u64 {
        self.0.0
    }

    pub fn kib(self) -> u64 {
        self.bytes() / 1024
    }
}

impl FromStr for Rate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let amount = text.trim().trim_end_matches("/s");
        if amount == "0" {
            return Ok(Self(Size(0)));
        }
        // A size may be written `100Mb` or `100M`. Of a network, those mean bits to most people.
        let has_unit = amount.ends_with(char::is_alphabetic);
        if has_unit && !amount.ends_with('B') {
            return Err(Invalid::new(format!(
                "{text:?} is not a rate in bytes: write one such as \"12MiB/s\", which is about 100 Mbit/s"
            )));
        }
        let size: Size = amount.parse()?;
        Ok(Self(size.rounded_up(1024)))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/s", self.0)
    }
}

serde_as_text!(Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_with_or_without_its_second_and_prints_as_it_is_read() {
        for text in ["12MiB/s", "12MiB", " 12 MB/s", "12288KiB/s"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), "12MiB/s");
        }
        for text in ["0", "0B/s"] {
            assert_eq!(text.parse::<Rate>().unwrap().bytes(), 0);
        }
    }

    #[test]
    fn what_may_mean_bits_is_never_taken_for_bytes() {
        for text in ["100Mb", "100Mb/s", "100Mbps", "100mbit", "100M"] {
            let message = text.parse::<Rate>().unwrap_err().to_string();
            assert!(message.contains("not a rate in bytes"), "{message}");
        }
        assert!("100".parse::<Rate>().unwrap_err().to_string().contains("no unit"));
    }
}
