//! The gates that need only the repository's files.

mod imports;
mod released;
