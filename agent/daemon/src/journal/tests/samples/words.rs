//! Short ways to write sample values.

use std::fmt::Debug;
use std::str::FromStr;

use hostler_core::names::{Digest, Sensitive};

pub fn value<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn some<T: FromStr<Err: Debug>>(text: &str) -> Option<T> {
    Some(value(text))
}

/// One of the words, going round. They are spelled out, since a keyword's `ALL` grows and the golden data does not.
pub fn nth<T: FromStr<Err: Debug>>(words: &str, number: usize) -> T {
    value(words.split_whitespace().cycle().nth(number).unwrap())
}

pub fn even(number: usize) -> bool {
    number.is_multiple_of(2)
}

pub fn digest(seed: &str) -> Digest {
    Digest::of(seed)
}

pub fn sensitive(text: &str) -> Sensitive {
    Sensitive::new(text)
}
