//! What loads, what does not, and what the error says.

use std::fs;

use hostler_core::policy::{Answer, Decision, Hook};
use hostler_policy::{BundledSettings, PluginConfig};
use serde_json::json;

use crate::support::*;

fn error_for_file(bytes: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    try_load(&[config("scripted", json!({ "path": file.path() }))])
        .unwrap_err()
        .to_string()
}

#[test]
fn with_no_settings_the_bundled_policies_cover_every_hook_but_admit() {
    let set = try_load(&[]).unwrap();
    let plugins: Vec<_> = set
        .plugins()
        .into_iter()
        .map(|info| (info.name, info.hooks, info.bundled))
        .collect();
    assert_eq!(
        plugins,
        [
            ("shutdown".to_owned(), vec![Hook::Shutdown, Hook::Escalate], true),
            ("iso".to_owned(), vec![Hook::Iso], true),
            ("storage".to_owned(), vec![Hook::Storage], true),
        ]
    );
    assert!(set.has_hook(Hook::Escalate) && !set.has_hook(Hook::Admit));
}

#[test]
fn one_error_names_every_bad_plugin_and_why() {
    let plugins = [
        config("scripted", json!({ "name": "good" })),
        config("scripted", json!({ "name": "good" })),
        config("scripted", json!({ "name": "iso" })),
        config("scripted", json!({ "name": "two words" })),
        config(
            "scripted",
            json!({ "name": "absent", "path": "/nonexistent/plugin.wasm" }),
        ),
        config("scripted", json!({ "name": "folder", "path": repository() })),
        config("scripted", json!({ "name": "pinned", "sha256": "00" })),
        config("scripted", json!({ "name": "typo", "settings": { "admitt": {} } })),
        config("scripted", json!({ "name": "idle", "hooks": [] })),
        config("iso", json!({ "name": "narrow", "hooks": ["iso", "admit"] })),
    ];
    let bundled: BundledSettings = serde_json::from_value(json!({ "storage": { "min_free": "lots" } })).unwrap();
    let problems = runtime().load(&plugins, &[], &bundled).unwrap_err().problems;
    let expected = [
        ("`good`", "two plugins or rules have that name"),
        ("`iso`", "a bundled policy has that name"),
        ("`two words`", "a name is 1 to 64"),
        ("`absent` (/nonexistent/plugin.wasm)", "No such file"),
        ("`folder`", "not a regular file"),
        ("`pinned`", "the settings pin 00"),
        ("`typo`", "rejects its settings: unknown field `admitt`"),
        ("`idle`", "`hooks` is empty"),
        ("`narrow`", "lists admit, but it exports only iso"),
        ("bundled policy `storage`", "\"lots\" is not a size"),
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, (who, why)) in problems.iter().zip(expected) {
        assert_contains(problem, who);
        assert_contains(problem, why);
    }
}

#[test]
fn a_file_that_is_no_plugin_is_told_apart() {
    let plugin = fs::read(built("iso")).unwrap();
    assert_contains(error_for_file(b""), "not a WebAssembly file");
    assert_contains(error_for_file(b"\0asm\x01\0\0\0"), "core WebAssembly module");
    assert_contains(error_for_file(b"\0asm\x0d\0\x01\0"), "exports no hook");
    assert_contains(error_for_file(&plugin[..plugin.len() / 2]), "not a valid component");
    assert_contains(error_for_file(&vec![0; (64 << 20) + 1]), "larger than 64MiB");
    assert_contains(
        error_for_file(&patched(&plugin, "policy/iso@", "policy/usb@")),
        "`usb` cannot be used",
    );
    assert_contains(
        error_for_file(&patched(&plugin, "policy/context", "policy/network")),
        "policy/network",
    );
}

#[test]
fn a_hook_with_the_wrong_type_fails_at_load_not_at_its_first_call() {
    let plugin = patched(&fs::read(built("iso")).unwrap(), "force-tray", "force-open");
    assert_contains(error_for_file(&plugin), "force-open");
}

#[test]
fn another_version_is_named_beside_those_accepted() {
    let plugin = fs::read(built("iso")).unwrap();
    for version in ["@2.0.0", "@1.2.0"] {
        let error = error_for_file(&patched(&plugin, "@1.1.0", version));
        assert_contains(&error, &format!("built against hostler:policy{version}"));
        assert_contains(&error, "accepts 1.0.0 to 1.1.x");
    }
}

#[test]
fn a_pin_that_matches_loads_in_either_case() {
    let sha256 = load("scripted", json!({})).plugins()[0].sha256.to_uppercase();
    assert!(try_load(&[config("scripted", json!({ "sha256": sha256 }))]).is_ok());
}

#[test]
fn an_unknown_key_is_rejected() {
    let table = json!({ "name": "a", "path": "a.wasm", "on-error": "abstain" });
    assert_contains(serde_json::from_value::<PluginConfig>(table).unwrap_err(), "on_error");
}

#[test]
fn counts_survive_a_reload_while_the_name_and_the_digest_stay() {
    let runtime = runtime();
    let load = |plugin| runtime.load(&[plugin], &[], &BundledSettings::default());
    let counts = |set: &hostler_policy::PluginSet| {
        let info = &set.plugins()[0];
        (info.calls, info.refusals, info.errors)
    };
    let first = load(config("scripted", json!({}))).unwrap();
    for answer in ["allow", "allow", "allow", "refuse", "refuse", "trap"] {
        let facts = snapshot(json!({ "workspace": { "labels": { "scripted.admit": answer } } }));
        first.count(&[Decision::ask(&first, Hook::Admit, facts)]);
    }
    drop(first);
    load(config("scripted", json!({ "sha256": "00" }))).unwrap_err();
    assert_eq!(
        counts(&load(config("scripted", json!({ "mode": "monitor" }))).unwrap()),
        (6, 2, 1)
    );
    assert_eq!(
        counts(&load(config("iso", json!({ "name": "scripted" }))).unwrap()),
        (0, 0, 0)
    );
}

#[test]
fn a_reload_does_not_change_a_set_that_is_in_use() {
    let runtime = runtime();
    let load = |answer: &str| {
        let plugin = config("scripted", json!({ "settings": { "admit": { "answer": answer } } }));
        runtime.load(&[plugin], &[], &BundledSettings::default()).unwrap()
    };
    let (old, new) = (load("allow"), load("refuse"));
    assert_eq!(
        Decision::ask(&old, Hook::Admit, snapshot(json!({}))).verdict,
        Answer::Allow
    );
    assert_eq!(
        Decision::ask(&new, Hook::Admit, snapshot(json!({}))).verdict,
        Answer::Refuse
    );
}
