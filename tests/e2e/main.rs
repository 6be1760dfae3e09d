//! The end-to-end tests: real binaries, a real libvirtd and real guests. Each module covers one subject.

mod adopt;
mod cli;
mod disks;
mod drift;
mod examples;
mod grpc;
mod hooks;
mod host_rules;
mod images;
mod isos;
mod lab;
mod lifecycle;
mod machine;
mod power;
mod rebuild;
mod secrets;
mod storage;
mod support;
mod terraform;
