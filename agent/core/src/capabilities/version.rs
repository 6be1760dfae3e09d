//! The version of libvirt or of QEMU.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    major: u32,
    minor: u32,
    micro: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, micro: 0 }
    }

    /// libvirt gives a version as one number, with three digits for each part.
    pub fn from_number(number: u32) -> Self {
        Self {
            major: number / 1_000_000,
            minor: number / 1000 % 1000,
            micro: number % 1000,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.micro)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers_and_not_as_text() {
        assert_eq!(Version::from_number(8_010_002).to_string(), "8.10.2");
        assert!(Version::from_number(8_010_000) > Version::new(8, 9));
        assert!(Version::from_number(9_000_000) < Version::new(11, 0));
    }
}
