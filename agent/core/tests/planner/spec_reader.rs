//! The spec reader: any bytes are safe, every syntax and spelling means the same, and errors help without leaking.

use hostler_core::problem::Invalid;
use hostler_core::spec::Spec;
use hostler_core::spec::read::{self, Files, Syntax};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use serde_json::{Value, json};

use crate::for_all;

const EVERY_KEY: &str = include_str!("../every-key.toml");

struct NoFiles;

impl Files for NoFiles {
    fn read(&self, path: &str) -> Result<Vec<u8>, Invalid> {
        Err(Invalid::new(format!("there is no file {path:?}")))
    }

    fn butane(&self, _: &[u8], _: Option<&str>) -> Result<String, Invalid> {
        Err(Invalid::new("butane is not installed"))
    }
}

fn read(text: impl AsRef<[u8]>) -> Result<Spec, Invalid> {
    read::from_bytes(text.as_ref(), None, &NoFiles)
}

fn error(text: &str) -> String {
    read(text).unwrap_err().to_string()
}

fn written(spec: &Spec) -> [(Syntax, String); 3] {
    [
        (Syntax::Toml, toml::to_string(spec).unwrap()),
        (Syntax::Yaml, serde_yaml_ng::to_string(spec).unwrap()),
        (Syntax::Json, serde_json::to_string_pretty(spec).unwrap()),
    ]
}

/// Some of the keys, with free text wherever a spec takes it.
fn spec() -> impl Strategy<Value = Spec> {
    let keys = Vec::from_iter(json!(read(EVERY_KEY).unwrap()).as_object().cloned().unwrap());
    let lookalikes = select(&["true", "no", "~", "null", "1.10", "0x10", "2026-01-01", " a: b #"][..]);
    let line = prop_oneof!["\\PC{0,12}", lookalikes.prop_map(str::to_owned)];
    (
        subsequence(keys.clone(), 0..=keys.len()),
        line,
        "(?s).{0,40}",
        1..1u64 << 50,
        0..1u64 << 34,
    )
        .prop_filter_map("some keys need others", |(keys, line, text, bytes, millis)| {
            let mut value: Value = keys.into_iter().collect();
            value["labels"] = json!({"note": line});
            value["cloud_init"] = json!({"user_data": text});
            value["root_size"] = format!("{bytes}B").into();
            value["stop"] = json!({"timeout": format!("{millis}ms")});
            read::from_value(value).ok()
        })
}

#[test]
fn a_spec_round_trips_through_every_syntax_named_or_guessed() {
    for_all(100, spec(), |spec| {
        for (syntax, text) in written(&spec) {
            assert_eq!(
                read::from_bytes(text.as_bytes(), Some(syntax), &NoFiles).as_ref(),
                Ok(&spec),
                "{text}"
            );
            assert_eq!(read(&text).as_ref(), Ok(&spec), "{text}");
        }
    });
}

#[test]
fn a_byte_order_mark_crlf_and_utf16_change_nothing() {
    for_all(30, spec(), |spec| {
        for (_, text) in written(&spec) {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(read(&windows).as_ref(), Ok(&spec), "{text}");
            assert_eq!(
                read(Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes))).as_ref(),
                Ok(&spec)
            );
        }
    });
}

#[test]
fn damaged_input_never_panics_and_its_error_is_one_printable_line() {
    let samples = written(&read(EVERY_KEY).unwrap()).map(|(_, text)| text.into_bytes());
    let byte = prop_oneof![select(&b"\"'{}[]:=,#&*!|>-\n\t\\\x1b 9"[..]), any::<u8>()];
    let damage = vec((any::<Index>(), 0..6usize, vec(byte, 0..4)), 1..4);
    for_all(600, (select(samples.to_vec()), damage), |(mut bytes, damage)| {
        for (at, cut, new) in damage {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + cut), new);
        }
        if let Err(error) = read(&bytes) {
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    });
}

#[test]
fn deep_nesting_is_an_error_not_a_crash() {
    for start in ["a = ", "a: ", "{\"a\": "] {
        assert!(read(format!("{start}{}", "[".repeat(2000))).is_err());
    }
}

#[test]
fn sizes_and_keywords_are_read_in_any_spelling() {
    let expected = read("memory = '8GiB'\nfirmware = 'uefi'\nstop.force = 'after-timeout'");
    let spellings = (
        select(&["8G", "8GB", "8GiB", "8 gb", "8192 mib"][..]),
        "(?i-u)uefi",
        "(?i-u)after[-_]timeout",
    );
    for_all(50, spellings, |(memory, firmware, force)| {
        let spec = read(json!({"memory": memory, "firmware": firmware, "stop": {"force": force}}).to_string());
        assert_eq!(spec.unwrap(), expected.clone().unwrap());
    });
}

#[test]
fn the_nulls_and_strings_that_jsonencode_writes_mean_what_they_should() {
    let encoded = json!({
        "cpus": "2", "tpm": "true", "memory": null, "networks": null, "labels": {"a": 1, "b": null},
        "disks": [{"serial": "home", "size": "1G", "path": null, "expect": null}, null],
    });
    let plain = "cpus = 2\ntpm = true\nlabels.a = '1'\ndisks = [{ serial = 'home', size = '1G' }]";
    assert_eq!(read(encoded.to_string()).unwrap(), read(plain).unwrap());
}

#[test]
fn a_whole_number_with_a_point_and_a_bare_date_mean_what_they_say() {
    assert_eq!(
        read("cpus = 4.0\nlabels.until = 2027-01-31").unwrap(),
        read("cpus = 4\nlabels.until = '2027-01-31'").unwrap()
    );
    assert!(error("cpus = 1.5").ends_with("expected a whole number"));
}

#[test]
fn an_unknown_key_suggests_the_nearest() {
    assert_eq!(error("memroy = '1G'"), "memroy: unknown key; did you mean `memory`?");
    assert_eq!(
        error("disks = [{ serial = 'a', sise = '1G' }]"),
        "disks[0].sise: unknown key; did you mean `size`?"
    );
    assert!(error("ready.cloud_init_errors = 'fail'").contains("needs `cloud_init = true`"));
    assert!(error("cloud_init.user_data_fil = 'a'").contains("`user_data_file`"));
}

#[test]
fn memory_without_a_unit_names_the_key_the_cause_and_the_fix() {
    let message = error("memory = 8096");
    assert!(
        ["memory", "no unit", "\"8096MiB\""]
            .iter()
            .all(|part| message.contains(part)),
        "{message}"
    );
}

#[test]
fn a_list_does_not_pass_for_a_table() {
    for (text, key) in [
        ("stop = ['5m']", "stop"),
        ("ready = []", "ready"),
        ("networks = [['default']]", "networks[0]"),
    ] {
        assert!(error(text).starts_with(&format!("{key}: ")), "{text}");
    }
}

#[test]
fn no_error_quotes_user_data() {
    for text in [
        "cloud_init = 'hunter2'",
        "user_data = 'hunter2'",
        "[cloud_init]\nuser_data = \"hunter2",
        "[cloud_init]\nuser_data = hunter2",
        "[cloud_init]\nuser_data = ['hunter2']",
        "[cloud_init]\nuser_data_base64 = 'hunter2!'",
        "[cloud_init]\nmeta_data = '[hunter2'",
        "[ignition]\nconfig = 'hunter2'",
        "cloud_init:\n  user_data:\n    password: hunter2",
        "cloud_init:\n  user_data: a: hunter2",
        "cloud_init:\n  user_data: !!int hunter2",
        "cloud_init:\n  user_data:\n    hunter2: a\n    hunter2: b",
        "{\"cloud_init\": {\"user_data\": \"hunter2\n\"}}",
    ] {
        assert!(!error(text).contains("hunter2"), "{}", error(text));
    }
}

#[test]
fn a_spec_of_countless_tiny_entries_is_refused_before_it_is_parsed() {
    assert!(error(&format!("{{\"cdroms\": [{}", "{},".repeat(300_000))).contains("over the limit of 500000"));
}

#[test]
fn a_private_key_is_never_quoted_wherever_it_is_put_in_ssh_keys() {
    let private = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----";
    for keys in [json!(private), json!([private])] {
        let message = error(&json!({ "ssh_keys": keys }).to_string());
        assert!(message.starts_with("ssh_keys[0]: this is a private key"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
    for text in [
        format!("ssh_keys = [\"{private}\"]"),
        format!("ssh_keys:\n- {private}"),
        json!({ "ssh_keys": [{ "key": private }] }).to_string(),
        json!({ "ssh_key": private }).to_string(),
    ] {
        assert!(!error(&text).contains("hunter2"), "{}", error(&text));
    }
}

#[test]
fn a_no_break_space_and_a_tab_in_yaml_are_named_with_their_line() {
    for text in [
        "cpus = 2\nmemory\u{a0}= '1G'",
        "cpus = 2\ntpm =\u{a0}true",
        "cpus = 2\ntpm = true\u{a0}",
        "{\"cpus\": 2,\n\u{a0}\"tpm\": true}",
        "ready:\n\u{a0}\u{a0}agent: true",
        "cpus: 2\ntpm:\u{a0}true",
        "cpus: 2\ntpm:\u{a0}true\nmemory: 1G",
        "networks:\n-\u{a0}user: true",
        "# one key\ncpus:\u{a0}2",
    ] {
        assert!(error(text).contains("line 2 has a no-break space"), "{}", error(text));
    }
    for text in [
        "ready:\n\tagent: true",
        "cpus: 2\n\tmemory: 1G",
        "networks:\n\t- user: true",
    ] {
        assert!(error(text).contains("line 2 is indented with a tab"), "{}", error(text));
    }
    assert!(error("image = \u{201c}debian\u{201d}").contains("line 1 has a typographic quotation mark"));
    assert!(error("```toml\ncpus = 2\n```").contains("line 1 is the fence of a Markdown code block"));
    assert!(!error("labels.a = 'b\u{a0}c'\nmemroy = 1").contains("no-break"));
    assert!(read("labels.a = 'b\u{a0}c'\n\ttpm = true").is_ok());
}
