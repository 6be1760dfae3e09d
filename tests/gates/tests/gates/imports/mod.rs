//! No module of the core, the client or the agent is part of an import cycle.

mod graph;
mod source;

use std::fs;

use hostler_gates::repository;

#[track_caller]
fn assert_no_cycle(root_file: &str) {
    let cycles = graph::cycles(&repository().join(root_file));
    assert!(
        cycles.is_empty(),
        "these imports form cycles; move what both sides need into a module of its own:\n{}",
        cycles.join("\n")
    );
}

#[test]
fn the_core_has_no_import_cycle() {
    assert_no_cycle("agent/core/src/lib.rs");
}

#[test]
fn the_client_has_no_import_cycle() {
    assert_no_cycle("agent/cli/src/main.rs");
}

#[test]
fn the_agent_has_no_import_cycle() {
    assert_no_cycle("agent/daemon/src/lib.rs");
}

/// The imports that are part of a cycle in a crate of one file, each as `a -> b`.
fn cycles_in(source: &str) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    let lines = graph::cycles(file.path());
    let without_example = |line: &String| line.split_once(" (").unwrap().0.to_owned();
    lines.iter().map(without_example).collect()
}

#[test]
fn a_cycle_is_found_through_a_use_a_path_a_macro_and_a_grandchild() {
    let source = r#"
        mod a { use crate::b::{B, other}; pub struct A; }
        mod b { pub struct B; pub fn other() { crate::c::run() } }
        mod c { pub fn run() {} mod inner { fn show() { println!("{:?}", crate::a::A) } } }
        mod outside { use crate::a::A; }"#;
    assert_eq!(cycles_in(source), ["a -> b", "b -> c", "c -> a"]);
}

#[test]
fn a_child_may_not_import_from_a_parent_that_imports_it() {
    let source = "
        mod parent {
            pub struct Shared;
            pub use self::child::Child;
            mod child { use super::Shared; pub struct Child; }
        }";
    assert_eq!(
        cycles_in(source),
        ["parent -> parent::child", "parent::child -> parent"]
    );
}

#[test]
fn a_siblings_item_that_the_parent_passes_on_and_a_test_module_are_no_cycle() {
    let source = "
        pub use self::{first::*, second::Second};
        mod first { pub struct First; #[cfg(test)] mod tests { use crate::Second; } }
        mod second { use super::First; pub struct Second; }";
    assert_eq!(cycles_in(source), [""; 0]);
}
