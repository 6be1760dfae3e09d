//! Tests of the journal, on databases in temporary folders.

mod damage;
mod digest_key;
mod files;
mod golden;
mod peers;
mod samples;
mod support;
mod writing;
