//! Lays a test's own TOML over the lab's defaults.

use toml::{Table, Value};

/// Tables merge key by key, at any depth. Every other value, an array included, is replaced.
#[track_caller]
pub(crate) fn merged(mut defaults: Table, extra: &str) -> String {
    match extra.parse() {
        Ok(extra) => merge(&mut defaults, extra),
        Err(error) => panic!("the test's TOML does not parse: {error}"),
    }
    defaults.to_string()
}

fn merge(base: &mut Table, extra: Table) {
    for (key, value) in extra {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(extra)) => merge(base, extra),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}
