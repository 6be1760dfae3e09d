//! Tests of the journal, on databases in temporary folders.

mod damage;
mod files;
mod golden;
mod samples;
mod support;
mod writing;
