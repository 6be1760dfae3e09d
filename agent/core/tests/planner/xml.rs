//! Domain XML: text stays text, edits leave the rest alone, and damaged input is an error.

use hostler_core::domain::setting::Setting;
use hostler_core::domain::{Definition, Edit, Part};
use hostler_core::names::HostPath;
use hostler_core::spec::{Format, read};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use crate::for_all;

const FOREIGN: &str = "<domain type='kvm' xmlns:x='urn:x'>\n  <!-- <disk/> é -->\n  <vcpu cpuset='1-3'>2</vcpu>\n  \
    <metadata><x:note a=\"/>\"><![CDATA[</devices>]]></x:note></metadata>\n  <os><type>hvm</type></os>\n  <devices>\n    \
    <disk type='file' device='disk'><driver type='raw'/><source file='/a'/><target dev='vda'/></disk>\n  </devices>\n</domain>";

/// One line that tries to be markup.
fn hostile() -> impl Strategy<Value = String> {
    let markup = select(
        &[
            "'",
            "\"",
            "<",
            ">",
            "&",
            "&amp;",
            "&#10;",
            "]]>",
            "<!--",
            "'/><disk a='",
            "</os>",
            " ",
        ][..],
    );
    vec(prop_oneof![3 => markup.prop_map(str::to_owned), 1 => "[^\\pC/.]"], 1..8).prop_map(|parts| parts.concat())
}

fn element_names(definition: &Definition) -> Vec<String> {
    let document = roxmltree::Document::parse(definition.xml()).unwrap();
    document
        .descendants()
        .filter(|node| node.is_element())
        .map(|node| node.tag_name().name().to_owned())
        .collect()
}

/// Puts `text` into a disk's path, a share, the kernel's path and command line, and a network's name.
fn edits_with(text: &str, before: &Definition) -> (HostPath, Vec<Edit>) {
    let path: HostPath = format!("/srv/{text}").parse().unwrap();
    let spec = json!({
        "boot": {"kernel": path, "cmdline": text},
        "networks": [{"network": text}],
        "shares": [{"path": path, "tag": "src", "driver": "9p"}],
    });
    let spec = read::from_value(spec).unwrap();
    let mut edits: Vec<Edit> = Setting::ALL
        .iter()
        .flat_map(|setting| setting.edits(&spec, before).unwrap())
        .collect();
    edits.push(Edit::new(
        Part::drive("vda"),
        [before.drive_with_file("vda", Some((&path, Format::Qcow2))).unwrap()],
    ));
    (path, edits)
}

#[test]
fn hostile_text_reads_back_as_it_was_and_adds_no_element() {
    let before = Definition::parse(FOREIGN).unwrap();
    let harmless = element_names(&before.edited(&edits_with("a", &before).1).unwrap());
    for_all(150, hostile(), |text| {
        let (path, edits) = edits_with(&text, &before);
        let after = before.edited(&edits).unwrap();
        assert_eq!(element_names(&after), harmless);
        assert_eq!(
            (after.drives[0].path.as_ref(), &after.interfaces[0].source),
            (Some(&path), &text)
        );
        assert_eq!(after.settings().unwrap()[&Setting::Boot], format!("disk {path} {text}"));
        assert_eq!(after.settings().unwrap()[&Setting::Shares], format!("{path} as src 9p"));
    });
}

#[test]
fn edits_are_safe_to_repeat_and_their_inverse_restores_every_byte() {
    let before = Definition::parse(FOREIGN).unwrap();
    for_all(50, hostile(), |text| {
        let (_, edits) = edits_with(&text, &before);
        let after = before.edited(&edits).unwrap();
        assert_eq!(after.edited(&edits).unwrap().xml(), after.xml());
        assert_eq!(after.edited(&before.inverse(&edits).unwrap()).unwrap().xml(), FOREIGN);
    });
}

#[test]
fn whatever_damaged_xml_is_accepted_can_be_edited() {
    let spec =
        read::from_value(json!({"memory": "1G", "tpm": true, "boot": {}, "networks": [{"user": true}]})).unwrap();
    let accepted = std::cell::Cell::new(0);
    for_all(
        1000,
        (any::<Index>(), 0..12usize, "[a-z0-9<>/'&é ]{0,3}"),
        |(at, cut, new)| {
            let mut text: Vec<char> = FOREIGN.chars().collect();
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + cut), new.chars());
            let Ok(definition) = Definition::parse(&String::from_iter(text)) else {
                return;
            };
            accepted.set(accepted.get() + 1);
            for setting in Setting::ALL {
                definition.edited(&setting.edits(&spec, &definition).unwrap()).unwrap();
            }
        },
    );
    assert!(accepted.get() > 20);
}

#[test]
fn an_entity_declaration_is_refused() {
    assert!(Definition::parse("<!DOCTYPE d [<!ENTITY a 'b'>]><domain><uuid>&a;</uuid></domain>").is_err());
}
