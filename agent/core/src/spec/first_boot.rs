//! What cloud-init and Ignition are given: the caller's own text, with the workspace's name and SSH keys beside it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::image::ImageSource;
use super::ssh_key::SshKey;
use super::tables::{CloudInit, Flavor, Ignition, Spec};
use crate::names::Sensitive;
use crate::problem::Invalid;
use crate::text;

/// Where NoCloud's meta-data lists the keys of the image's default user.
const PUBLIC_KEYS: &str = "public-keys";
/// The default user of every image that runs Ignition.
const IGNITION_USER: &str = "core";

impl Spec {
    pub fn declared_ssh_keys(&self) -> &[SshKey] {
        self.ssh_keys.as_deref().unwrap_or_default()
    }

    /// The spec's own table. Without one, an image that is known to run Ignition gets an empty config for its keys.
    pub fn ignition_for_new_root(&self) -> Option<Ignition> {
        if self.ignition.is_some() || self.declared_ssh_keys().is_empty() {
            return self.ignition.clone();
        }
        let Some(ImageSource::Stored(name)) = &self.image else {
            return None;
        };
        let families = [("flatcar", Flavor::Flatcar), ("fedora-coreos", Flavor::Coreos)];
        let (_, flavor) = families.into_iter().find(|(family, _)| name.starts_with(family))?;
        Some(Ignition {
            config: Sensitive::new(Ignition::EMPTY_CONFIG),
            flavor: Some(flavor),
        })
    }
}

impl CloudInit {
    /// The user-data, byte for byte as the caller gave it, unless it is text with a byte-order mark. cloud-init would
    /// ignore that, so it becomes UTF-8 without one.
    pub fn user_data_bytes(&self) -> Result<Vec<u8>, Invalid> {
        let bytes = match (&self.user_data, &self.user_data_base64) {
            (Some(_), Some(_)) => return Err(Invalid::new("give only one of `user_data` and `user_data_base64`")),
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded.reveal().split_whitespace().collect::<String>())
                .map_err(|_| Invalid::new("`user_data_base64` is not base64"))?,
            (text, None) => text.as_ref().map(|text| text.reveal().into()).unwrap_or_default(),
        };
        Ok(text::decode(&bytes).map_or(bytes, String::into_bytes))
    }

    /// The seed's `meta-data`: the caller's, with the host name if it has none, with `instance_id` if given, and with
    /// `keys` after any that it lists.
    pub fn meta_data_for(&self, hostname: &str, instance_id: Option<&str>, keys: &[SshKey]) -> Result<String, Invalid> {
        let not_a_table = || Invalid::new("`meta_data` is not a YAML or JSON table");
        let text = self
            .meta_data
            .as_ref()
            .map_or("", Sensitive::reveal)
            .trim_start_matches('\u{feff}');
        let mut table = match serde_yaml_ng::from_str(text).map_err(|_| not_a_table())? {
            Value::Null => Map::new(),
            Value::Object(table) => table,
            _ => return Err(not_a_table()),
        };
        table.extend(instance_id.map(|id| ("instance-id".into(), id.into())));
        table.entry("local-hostname").or_insert_with(|| hostname.into());
        if !keys.is_empty() {
            let mut listed = table.get(PUBLIC_KEYS).map(lines_in).unwrap_or_default();
            add_keys(&mut listed, keys);
            table.insert(PUBLIC_KEYS.into(), listed.into());
        }
        serde_yaml_ng::to_string(&table).map_err(|_| not_a_table())
    }
}

/// cloud-init takes `public-keys` as text, as a list, or as a table of either.
fn lines_in(value: &Value) -> Vec<Value> {
    match value {
        Value::String(text) => text.lines().map(Value::from).collect(),
        Value::Array(items) => items.iter().flat_map(lines_in).collect(),
        Value::Object(table) => table.values().flat_map(lines_in).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    }
}

/// Ignition rejects a config that lists a key twice.
fn add_keys(listed: &mut Vec<Value>, keys: &[SshKey]) {
    for key in keys {
        let line = Value::from(key.to_string());
        if !listed.contains(&line) {
            listed.push(line);
        }
    }
}

impl Ignition {
    /// Stands in for the caller's config where there are only keys to give. Records hold its digest.
    pub const EMPTY_CONFIG: &str = r#"{"ignition":{"version":"3.0.0"}}"#;

    /// The config, with `keys` among those of the user `core`. With no keys it stays byte for byte as it is.
    pub fn config_with(&self, keys: &[SshKey]) -> Result<Sensitive, Invalid> {
        if keys.is_empty() {
            return Ok(self.config.clone());
        }
        let malformed = || Invalid::new("ssh_keys: the Ignition config's `passwd.users` is not a list of users");
        let mut config: Value = serde_json::from_str(self.config.reveal()).map_err(|_| malformed())?;
        if config["ignition"]["config"]["replace"]["source"].is_string() {
            return Err(Invalid::new(
                "ssh_keys: Ignition would drop them, since its config replaces itself with another; \
                 write `merge` in place of `replace` there, or put the keys in that other config",
            ));
        }
        add_keys(authorized_keys_in(&mut config).ok_or_else(malformed)?, keys);
        Ok(Sensitive::new(config.to_string()))
    }
}

/// The default user's list, which is made if it is missing. `None` if something else is in its place.
fn authorized_keys_in(config: &mut Value) -> Option<&mut Vec<Value>> {
    let passwd = member(config, "passwd", json!({}))?;
    let users = member(passwd, "users", json!([]))?.as_array_mut()?;
    let is_default_user = |user: &Value| user["name"] == IGNITION_USER;
    if !users.iter().any(is_default_user) {
        users.push(json!({ "name": IGNITION_USER }));
    }
    let user = users.iter_mut().find(|user| is_default_user(user))?;
    member(user, "sshAuthorizedKeys", json!([]))?.as_array_mut()
}

/// The value of `key` in `table`, which becomes `empty` if it is missing or null.
fn member<'a>(table: &'a mut Value, key: &str, empty: Value) -> Option<&'a mut Value> {
    let value = table.as_object_mut()?.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j me: \"here\" #1";

    fn keys() -> [SshKey; 1] {
        [KEY.parse().unwrap()]
    }

    fn config_with_key(config: Value) -> Result<Value, Invalid> {
        let ignition = Ignition {
            config: Sensitive::new(config.to_string()),
            flavor: None,
        };
        Ok(serde_json::from_str(ignition.config_with(&keys())?.reveal()).unwrap())
    }

    #[test]
    fn the_keys_follow_those_that_the_meta_data_lists_in_any_form() {
        for (own, expected) in [
            ("", json!([KEY])),
            ("public-keys: \"a\\nb\"", json!(["a", "b", KEY])),
            ("public-keys: [a]", json!(["a", KEY])),
            ("public-keys: {one: a, two: [b]}", json!(["a", "b", KEY])),
        ] {
            let cloud_init = CloudInit {
                meta_data: Some(Sensitive::new(own)),
                ..CloudInit::default()
            };
            let text = cloud_init.meta_data_for("dev", None, &keys()).unwrap();
            let meta_data: Value = serde_yaml_ng::from_str(&text).unwrap();
            assert_eq!(meta_data[PUBLIC_KEYS], expected, "{own}");
        }
    }

    #[test]
    fn ignition_gets_each_key_once_and_keeps_all_else() {
        let with_users = |users: Value| json!({ "storage": { "files": [] }, "passwd": { "users": users } });
        let core = |keys: Value| json!({ "name": "core", "sshAuthorizedKeys": keys });
        let other = json!({ "name": "other" });
        for (before, after) in [
            (Value::Null, json!([core(json!([KEY]))])),
            (json!([other]), json!([other, core(json!([KEY]))])),
            (json!([core(json!(["own"]))]), json!([core(json!(["own", KEY]))])),
            (json!([core(json!([KEY]))]), json!([core(json!([KEY]))])),
        ] {
            assert_eq!(config_with_key(with_users(before)), Ok(with_users(after)));
        }
    }

    #[test]
    fn a_config_in_which_the_keys_would_be_lost_is_refused() {
        let replaced = json!({ "ignition": { "config": { "replace": { "source": "data:,{}" } } } });
        assert!(config_with_key(replaced).unwrap_err().to_string().contains("`merge`"));
        assert!(config_with_key(json!({ "passwd": { "users": "core" } })).is_err());
    }
}
