//! Converts specs. The message has the keys and values of a spec file, so both directions go through JSON and the
//! core's one reader does all the checking.

use std::collections::BTreeSet;

use hostler_core::problem::Invalid;
use hostler_core::spec::{DiskSpec, Spec, read};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::v1;

/// The keys that the message wraps in `items`, because an empty one differs from an omitted one.
const WRAPPED: [&str; 5] = ["labels", "networks", "cdroms", "shares", "ssh_keys"];

fn snake_case(key: &str) -> String {
    key.chars()
        .flat_map(|c| {
            c.is_ascii_uppercase()
                .then_some('_')
                .into_iter()
                .chain([c.to_ascii_lowercase()])
        })
        .collect()
}

/// Turns the JSON of a `Spec` message into a spec file's. What is spelled as in a file already stays as it is.
pub fn spec_file_form(value: Value) -> Value {
    match value {
        Value::Object(table) => Value::Object(table_in_file_form(table)),
        Value::Array(items) => items.into_iter().map(spec_file_form).collect(),
        other => other,
    }
}

fn table_in_file_form(table: Map<String, Value>) -> Map<String, Value> {
    let given_keys: BTreeSet<String> = table.keys().cloned().collect();
    let mut converted = Map::new();
    for (key, value) in table {
        let is_wrapped = WRAPPED.contains(&snake_case(&key).as_str());
        // A message has an empty list for one that is omitted.
        if value.is_null() || (!is_wrapped && value.as_array().is_some_and(Vec::is_empty)) {
            continue;
        }
        let value = if is_wrapped { unwrapped(value) } else { value };
        // The keys of the labels are the user's own.
        let value = if key == "labels" { value } else { spec_file_form(value) };
        // Of two spellings of one key, the message's is left for the reader to reject.
        let file_key = Some(snake_case(&key)).filter(|file_key| !given_keys.contains(file_key));
        converted.insert(file_key.unwrap_or(key), value);
    }
    converted
}

fn unwrapped(mut value: Value) -> Value {
    let has_one_key = value.as_object().is_some_and(|table| table.len() == 1);
    match value.get_mut("items") {
        Some(items) if has_one_key && (items.is_array() || items.is_object()) => items.take(),
        _ => value,
    }
}

fn file_form(message: &impl Serialize) -> Result<Value, Invalid> {
    serde_json::to_value(message)
        .map(spec_file_form)
        .map_err(|error| Invalid::new(error.to_string()))
}

fn message_form<T: DeserializeOwned>(table: &impl Serialize) -> T {
    let mut value = serde_json::to_value(table).expect("a spec is plain data");
    for key in WRAPPED {
        if let Some(items) = value.get_mut(key) {
            *items = json!({ "items": items.take() });
        }
    }
    serde_json::from_value(value).expect("the message has every key of the spec")
}

impl TryFrom<&v1::Spec> for Spec {
    type Error = Invalid;

    fn try_from(message: &v1::Spec) -> Result<Self, Invalid> {
        read::from_value(file_form(message)?)
    }
}

impl From<&Spec> for v1::Spec {
    fn from(spec: &Spec) -> Self {
        message_form(spec)
    }
}

impl TryFrom<&v1::DiskSpec> for DiskSpec {
    type Error = Invalid;

    fn try_from(message: &v1::DiskSpec) -> Result<Self, Invalid> {
        let disk: Self = read::typed(file_form(message)?)?;
        disk.check()?;
        Ok(disk)
    }
}
