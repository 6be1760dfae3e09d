//! Converts specs. The message has the keys and values of a spec file, so both directions go through JSON and the
//! core's one reader does all the checking.

use hostler_core::problem::Invalid;
use hostler_core::spec::{DiskSpec, Spec, read};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::v1;

/// The keys that the message wraps in `items`, because an empty one differs from an omitted one.
const WRAPPED: [&str; 4] = ["labels", "networks", "cdroms", "shares"];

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

/// Turns a message's JSON into a spec file's.
fn unwrap_message(value: Value) -> Value {
    match value {
        Value::Object(table) => (table.into_iter())
            .filter(|(_, value)| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()))
            .map(|(key, mut value)| match key.as_str() {
                "labels" => (key, value["items"].take()),
                _ if WRAPPED.contains(&key.as_str()) => (key, unwrap_message(value["items"].take())),
                _ => (snake_case(&key), unwrap_message(value)),
            })
            .collect(),
        Value::Array(items) => items.into_iter().map(unwrap_message).collect(),
        other => other,
    }
}

fn file_form(message: &impl Serialize) -> Result<Value, Invalid> {
    serde_json::to_value(message)
        .map(unwrap_message)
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
