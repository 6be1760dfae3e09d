//! What the tests share: where the built plugins are, and short ways to load and ask them.

use std::path::{Path, PathBuf};

use hostler_core::facts::Facts;
use hostler_core::policy::{Hook, Policy, Vote};
use hostler_policy::{BundledSettings, LoadError, PluginConfig, PluginSet, Runtime};
use serde_json::{Value, json};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub fn built(name: &str) -> PathBuf {
    let path = repository().join(format!("target/plugins/{name}.wasm"));
    assert!(
        path.exists(),
        "{} is missing: run scripts/build-plugins",
        path.display()
    );
    path
}

/// All tests share one cache, so that each plugin is compiled about once.
pub fn runtime() -> Runtime {
    Runtime::new(Some(repository().join("target/plugins/cache/hostler/plugins"))).unwrap()
}

/// A `[[plugins]]` table for the built plugin `name`, with `keys` laid over it.
pub fn config(name: &str, keys: Value) -> PluginConfig {
    let mut table = json!({ "name": name, "path": built(name) });
    table.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    serde_json::from_value(table).unwrap()
}

pub fn try_load(plugins: &[PluginConfig]) -> Result<PluginSet, LoadError> {
    runtime().load(plugins, &[], &BundledSettings::default())
}

pub fn load(name: &str, keys: Value) -> PluginSet {
    try_load(&[config(name, keys)]).unwrap()
}

pub fn snapshot(facts: Value) -> Facts {
    serde_json::from_value(facts).unwrap()
}

/// The vote of the one user's plugin in `set`.
pub fn vote(set: &PluginSet, hook: Hook, facts: Value) -> Vote {
    let [vote] = set.votes(hook, &snapshot(facts), false).try_into().unwrap();
    vote
}

/// A copy of `bytes` with every `from` replaced by `to`, which has the same length.
pub fn patched(bytes: &[u8], from: &str, to: &str) -> Vec<u8> {
    let mut patched = bytes.to_vec();
    for (at, _) in bytes
        .windows(from.len())
        .enumerate()
        .filter(|(_, window)| *window == from.as_bytes())
    {
        patched[at..at + from.len()].copy_from_slice(to.as_bytes());
    }
    assert_ne!(patched, bytes, "{from} is not in the file");
    patched
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
