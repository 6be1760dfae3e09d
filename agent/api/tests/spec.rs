//! A spec means the same after its way through the message, in binary and in JSON.

use hostler_api::{spec_file_form, v1};
use hostler_core::spec::{Spec, read};
use prost::Message;
use serde_json::{Value, json};

fn assert_round_trips(file: Value) {
    let spec = read::from_value(file).unwrap();
    let message = v1::Spec::from(&spec);
    let binary = v1::Spec::decode(&*message.encode_to_vec()).unwrap();
    let json: v1::Spec = serde_json::from_value(json!(message)).unwrap();
    assert_eq!(read::from_value(spec_file_form(json!(message))).as_ref(), Ok(&spec));
    for received in [binary, json] {
        assert_eq!(Spec::try_from(&received).as_ref(), Ok(&spec));
    }
}

fn every_key() -> Value {
    read::document(include_bytes!("../../core/tests/every-key.toml"), None).unwrap()
}

#[test]
fn the_sample_has_every_key_of_a_spec() {
    let error = read::from_value(json!({"?": 1})).unwrap_err().to_string();
    let (_, keys) = error.split_once("the keys here are ").unwrap();
    let mut sample = every_key();
    // These exclude `image_sha256`, and have a test of their own.
    sample["image_sha512"] = json!("");
    sample["image_checksums"] = json!("");
    assert_eq!(
        Vec::from_iter(keys.split(", ").filter(|key| sample.get(key).is_none())),
        [""; 0]
    );
}

#[test]
fn a_spec_with_every_key_round_trips() {
    assert_round_trips(every_key());
    // These two exclude keys of the sample.
    assert_round_trips(json!({"storage": {"pool": "default"}, "cloud_init": {"user_data_base64": "H4sI"}}));
}

#[test]
fn each_way_to_verify_an_image_round_trips() {
    let image = "https://example.org/base.qcow2";
    assert_round_trips(json!({"image": image, "image_sha512": "ab".repeat(64)}));
    assert_round_trips(json!({"image": image, "image_checksums": "https://example.org/SHA512SUMS"}));
}

#[test]
fn an_empty_list_or_table_stays_apart_from_an_omitted_one() {
    assert_round_trips(json!({}));
    for key in ["networks", "cdroms", "shares", "ssh_keys"] {
        assert_round_trips(json!({key: []}));
    }
    for key in ["labels", "ready", "stop", "boot", "cloud_init"] {
        assert_round_trips(json!({key: {}}));
    }
}

#[test]
fn what_is_spelled_as_in_a_file_stays_as_it_is() {
    let odd = json!({"networks": [], "labels": {"items": "3", "teamName": "data"}});
    let two_spellings = json!({"root_size": "1GiB", "rootSize": "2GiB"});
    for file in [every_key(), odd, two_spellings, json!({"labels": {"items": "3"}})] {
        assert_eq!(spec_file_form(file.clone()), file);
    }
}
