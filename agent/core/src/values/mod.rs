//! Names, units, text and errors. They import nothing else of Hostler's.

pub mod invalid;
pub mod keywords;
pub mod limits;
pub mod names;
pub mod problem;
pub mod remedy;
pub mod text;
pub mod units;
