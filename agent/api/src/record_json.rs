//! The text of a decision's `record_json`.
//!
//! The first release's client refuses a `snapshot` with a fact that it does not know, and ignores other keys beside it.
//! So each later fact travels in `later_facts`, under the JSON pointer of its place in the snapshot.
//!
//! [`decode`] is as strict about `later_facts`. Once a client with it is released, newer facts need a further key.

use hostler_core::policy::Decision;
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Map, Value};

const SNAPSHOT: &str = "snapshot";
const LATER_FACTS: &str = "later_facts";

pub fn encode(decision: &Decision) -> String {
    let mut record = serde_json::to_value(decision).expect("a decision is plain data");
    let mut later = Map::new();
    move_later_facts(&mut record[SNAPSHOT], SNAPSHOT, "", &mut later);
    record[LATER_FACTS] = Value::Object(later);
    record.to_string()
}

pub fn decode(text: &str) -> serde_json::Result<Decision> {
    let mut record: Map<String, Value> = serde_json::from_str(text)?;
    let later = match record.remove(LATER_FACTS) {
        Some(later) => Map::deserialize(later)?,
        None => Map::new(),
    };
    for (pointer, fact) in later {
        let place = record.get_mut(SNAPSHOT).and_then(|it| place_of(it, &pointer));
        let Some((parent, name)) = place else {
            return Err(serde_json::Error::custom(format!("no fact can be at {pointer}")));
        };
        parent.insert(name.to_owned(), fact);
    }
    serde_json::from_value(Value::Object(record))
}

/// The object that holds the fact at `pointer`, and the fact's name.
fn place_of<'a>(snapshot: &'a mut Value, pointer: &'a str) -> Option<(&'a mut Map<String, Value>, &'a str)> {
    let (parent, name) = pointer.rsplit_once('/')?;
    Some((snapshot.pointer_mut(parent)?.as_object_mut()?, name))
}

/// `value` is the fact `name`, or one of its items, and lies at `pointer`.
fn move_later_facts(value: &mut Value, name: &str, pointer: &str, later: &mut Map<String, Value>) {
    let Some(known) = first_facts_in(name) else {
        return;
    };
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                move_later_facts(item, name, &format!("{pointer}/{index}"), later);
            }
        }
        Value::Object(facts) => {
            for (name, mut fact) in std::mem::take(facts) {
                let pointer = format!("{pointer}/{name}");
                if known.split(' ').any(|known| known == name) {
                    move_later_facts(&mut fact, &name, &pointer, later);
                    facts.insert(name, fact);
                } else {
                    later.insert(pointer, fact);
                }
            }
        }
        _ => {}
    }
}

/// The facts that the first release has inside the fact `name`, or `None` if that is a plain value. These lists never grow.
fn first_facts_in(name: &str) -> Option<&'static str> {
    Some(match name {
        SNAPSHOT => "request workspace attempt iso disk plan host",
        "request" => {
            "verb caller time max_disruption force never_force hibernate timeout_ms eject purpose undoing recovering"
        }
        "workspace" | "workspaces" => {
            "name state adopted labels cpus memory has_acpi has_agent_channel agent_connected stop_timeout_ms \
             stop_force disks"
        }
        "attempt" => "methods elapsed_ms deadlines",
        "iso" => "name event ejecting tray_locked booted_from",
        "disk" | "disks" => {
            "role serial path format read_only survives to_be_created first_attach expected_fs_type expected_fs_uuid \
             expected_size expected_mount known_fs_uuid known_mount exists kind size allocated mount free filesystems \
             other_users reachable blocked_by problem"
        }
        "filesystems" => "partition fs_type uuid label",
        "plan" => "disruption steps workspace",
        "steps" => "kind summary disruption",
        "host" => "name workspaces",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record_with(snapshot: Value) -> Value {
        json!({ "hook": "admit", "snapshot": snapshot, "votes": [], "verdict": { "answer": "allow" }, "reason": "" })
    }

    #[test]
    fn later_facts_stay_out_of_the_snapshot_and_return_to_their_places() {
        let workspace = json!({
            "labels": { "spec": "a label" },
            "disks": [{ "serial": "home", "last_backup": 7 }],
            "spec": { "image": "debian" },
        });
        let facts = json!({ "plan": { "effects": [] }, "host": { "cpus": 2, "workspaces": [workspace] } });
        let decision = Decision::deserialize(record_with(facts)).unwrap();
        let text = encode(&decision);

        let first_workspace = json!({ "labels": { "spec": "a label" }, "disks": [{ "serial": "home" }] });
        assert_eq!(
            serde_json::from_str::<Value>(&text).unwrap()["snapshot"],
            json!({ "plan": {}, "host": { "workspaces": [first_workspace] } })
        );
        assert_eq!(decode(&text).unwrap(), decision);
    }

    #[test]
    fn a_record_of_the_first_release_is_read_and_a_fact_without_a_place_is_refused() {
        let mut record = record_with(json!({ "host": { "name": "kvm1" } }));
        let host = decode(&record.to_string()).unwrap().snapshot.host.unwrap();
        assert_eq!(host.name.as_deref(), Some("kvm1"));

        record["later_facts"] = json!({ "/plan/effects": [] });
        let error = decode(&record.to_string()).unwrap_err();
        assert_eq!(error.to_string(), "no fact can be at /plan/effects");
    }
}
