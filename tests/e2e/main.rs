//! The end-to-end tests: real binaries, a real libvirtd and real guests. Each module covers one subject.

mod cli;
mod examples;
mod lab;
mod secrets;
mod terraform;
