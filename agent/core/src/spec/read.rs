//! Reads a spec as people and tools write it. No error quotes the text of a file, which may hold user-data.

use base64::Engine;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Spec, lookalikes};
use crate::limits;
use crate::problem::Invalid;
use crate::text::{self, printable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Toml,
    Yaml,
    Json,
}

impl Syntax {
    pub fn from_extension(extension: &str) -> Option<Self> {
        match extension.to_ascii_lowercase().as_str() {
            "toml" => Some(Self::Toml),
            "yaml" | "yml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            _ => None,
        }
    }

    /// Goes by the first line that says anything.
    fn guess(text: &str) -> Self {
        let line = text
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty() && !line.starts_with('#'));
        match line.and_then(|line| line.chars().find(|c| "{[=:".contains(*c))) {
            Some('{') => Self::Json,
            Some('[' | '=') | None if line.is_none_or(|line| !line.starts_with("---")) => Self::Toml,
            _ => Self::Yaml,
        }
    }
}

/// What only the client can do: read the files that a spec names, relative to the spec.
pub trait Files {
    fn read(&self, path: &str) -> Result<Vec<u8>, Invalid>;

    /// Converts Butane to Ignition. `path` is the file that the text came from, if any.
    fn butane(&self, text: &[u8], path: Option<&str>) -> Result<String, Invalid>;
}

/// Reads and checks a spec file.
pub fn from_bytes(bytes: &[u8], syntax: Option<Syntax>, files: &dyn Files) -> Result<Spec, Invalid> {
    limits::size("the spec", bytes.len() as u64, limits::MESSAGE)?;
    let marks = bytes.iter().filter(|byte| b"\n\r,[{".contains(byte)).count();
    limits::count(
        "the spec's lines, commas and brackets (a `*_file` key's file does not count)",
        marks,
        limits::SPEC_MARKS,
    )?;
    let mut value = document(bytes, syntax)?;
    drop_nulls(&mut value);
    inline_files(&mut value, files)?;
    // To YAML, a no-break space is a letter. So the text parses, and has keys and values that nobody meant.
    from_value(value).map_err(|invalid| {
        let text = with_line_feeds(bytes).unwrap_or_default();
        match lookalikes::in_structure(&text) {
            Some(cause) => Invalid::new(format!("{invalid} ({cause})")),
            None => invalid,
        }
    })
}

fn with_line_feeds(bytes: &[u8]) -> Result<String, Invalid> {
    Ok(text::decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Checks a spec whose files have been read.
pub fn from_value(mut value: Value) -> Result<Spec, Invalid> {
    coerce(&mut value, "");
    let stray = stray_list(&value, "");
    let spec: Spec = typed(value)?;
    if let Some(key) = stray {
        return Err(Invalid::new("expected a table, not a list").at(&key));
    }
    spec.check()?;
    Ok(spec)
}

/// Parses TOML, YAML or JSON in UTF-8 or, with a byte-order mark, UTF-16. An empty file is an empty table.
pub fn document(bytes: &[u8], syntax: Option<Syntax>) -> Result<Value, Invalid> {
    let text = with_line_feeds(bytes)?;
    let syntax = syntax.unwrap_or_else(|| Syntax::guess(&text));
    let broken = |name: &str, line: usize, why: &str| {
        let tab = lookalikes::tab_in_yaml(&text, line).filter(|_| syntax == Syntax::Yaml);
        let lookalike = lookalikes::in_line(&text, line).or_else(|| lookalikes::in_structure(&text));
        let message = format!("line {line} is not valid {name}: {}", printable(why));
        Invalid::new(match (tab, lookalike) {
            (Some(tab), _) => tab,
            (None, Some(cause)) => format!("{message} ({cause})"),
            (None, None) => message,
        })
    };
    // YAML's tree is the one that rejects a repeated key, so JSON is read into it too.
    let tree: serde_yaml_ng::Value = match syntax {
        _ if text.trim().is_empty() => serde_yaml_ng::Value::Null,
        Syntax::Toml => toml::from_str(&text).map_err(|error: toml::de::Error| {
            let before = text
                .get(..error.span().map_or(0, |span| span.start))
                .unwrap_or_default();
            broken("TOML", before.matches('\n').count() + 1, error.message())
        })?,
        Syntax::Json => {
            serde_json::from_str(&text).map_err(|error| broken("JSON", error.line(), &error.to_string()))?
        }
        Syntax::Yaml => serde_yaml_ng::from_str(&text)
            .and_then(|mut tree: serde_yaml_ng::Value| tree.apply_merge().map(|()| tree))
            .map_err(|error| {
                // An error about a value begins with its key, and quotes the value.
                let why = Some(error.to_string()).filter(|why| !is_sensitive(why));
                let why = why
                    .as_deref()
                    .unwrap_or("write text for the guest as one string, such as a `|` block");
                broken("YAML", error.location().map_or(1, |at| at.line()), why)
            })?,
    };
    match serde_json::to_value(tree) {
        Ok(Value::Null) => Ok(Value::Object(Map::new())),
        Ok(table @ Value::Object(_)) => Ok(table),
        _ => {
            let cause = lookalikes::in_structure(&text);
            Err(Invalid::new(
                cause.as_deref().unwrap_or("the file is not a table of keys and values"),
            ))
        }
    }
}

/// Deserializes `value`. An error names the key, and for an unknown key the nearest known one.
pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (key, message) = (error.path().to_string(), error.inner().to_string());
        let message = match explain_unknown_key(&message) {
            Some(explained) => explained,
            None if is_sensitive(&key) && message.starts_with("invalid type") => {
                format!("expected {}", message.rsplit("expected ").next().unwrap_or_default())
            }
            None => (message.replace("expected u32", "expected a whole number"))
                .replace("expected u16", "expected a whole number up to 65535"),
        };
        Invalid::new(printable(&if key == "." {
            message
        } else {
            format!("{key}: {message}")
        }))
    })
}

/// serde reports an unknown key only as text: "unknown field `a`, expected one of `b`, `c`".
pub fn explain_unknown_key(message: &str) -> Option<String> {
    let (unknown, expected) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
    let mut known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    for (key, companions) in CLIENT_KEYS {
        if known.contains(key) {
            known.extend(*companions);
        }
    }
    Some(match text::nearest(unknown, known.iter().copied()) {
        Some(nearest) => format!("unknown key; did you mean `{nearest}`?"),
        None => format!("unknown key; the keys here are {}", known.join(", ")),
    })
}

/// The keys that [`inline_files`] consumes, by a key of the table that they belong to.
const CLIENT_KEYS: &[(&str, &[&str])] = &[
    (
        "user_data",
        &["user_data_file", "network_config_file", "meta_data_file"],
    ),
    ("flavor", &["config_file", "butane", "butane_file"]),
];

const LISTS: [&str; 6] = ["networks", "cdroms", "shares", "disks", "ssh_keys", "boot.order"];

/// The key of a list where a spec has none. serde would take it for a table, and fill the keys in order.
fn stray_list(value: &Value, key: &str) -> Option<String> {
    match value {
        Value::Object(table) => table
            .iter()
            .find_map(|(inner, value)| stray_list(value, format!("{key}.{inner}").trim_start_matches('.'))),
        Value::Array(items) if LISTS.contains(&key) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| stray_list(item, &format!("{key}[{index}]"))),
        Value::Array(_) => Some(key.to_owned()),
        _ => None,
    }
}

/// Whether `key` is or lies in a table that holds text for the guest, or may hold a private key by mistake.
fn is_sensitive(key: &str) -> bool {
    ["cloud_init", "ignition", "ssh_keys"]
        .iter()
        .any(|table| key.starts_with(table))
}

/// Terraform's `jsonencode` writes an attribute that is not set as null.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(table) => {
            table.retain(|_, value| !value.is_null());
            table.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

/// Terraform turns the values of a mixed map into strings, and YAML turns bare strings into numbers and booleans.
fn coerce(value: &mut Value, key: &str) {
    const TOML_DATE: &str = "$__toml_private_datetime";
    const NUMBERS: &[&str] = &["cpus", "vlan", "mtu", "tcp_port", "keep", "cpu_shares", "iops"];
    const BOOLEANS: &[&str] = &[
        "address",
        "secure_boot",
        "tpm",
        "autostart",
        "before_rebuild",
        "agent",
        "cloud_init",
        "read_only",
        "discard",
        "isolated",
        "keep_owner",
        "user",
    ];
    const TEXTS: &[&str] = &[
        "serial",
        "iso",
        "tag",
        "image",
        "network",
        "labels",
        "bandwidth",
        "inbound",
        "outbound",
    ];
    let replacement = match &mut *value {
        // This is how the TOML parser hands over a bare date.
        Value::Object(table) if table.contains_key(TOML_DATE) => table.remove(TOML_DATE),
        Value::Object(table) => {
            table
                .iter_mut()
                .for_each(|(inner, value)| coerce(value, if key == "labels" { key } else { inner }));
            None
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| coerce(item, ""));
            None
        }
        Value::String(text) if key == "ssh_keys" => Some(vec![text.clone()].into()),
        Value::String(text) if NUMBERS.contains(&key) => text.trim().parse::<u32>().ok().map(Value::from),
        // Some tools have only floating-point numbers.
        Value::Number(number) if NUMBERS.contains(&key) => number
            .to_string()
            .strip_suffix(".0")
            .and_then(|whole| whole.parse::<u32>().ok())
            .map(Value::from),
        Value::String(text) if BOOLEANS.contains(&key) => match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true.into()),
            "false" | "no" | "off" => Some(false.into()),
            _ => None,
        },
        // A fraction stays an error: `1.10` would become "1.1".
        Value::Number(number) if TEXTS.contains(&key) && !number.is_f64() => Some(number.to_string().into()),
        Value::Bool(flag) if TEXTS.contains(&key) => Some(flag.to_string().into()),
        _ => None,
    };
    if let Some(replacement) = replacement {
        *value = replacement;
    }
}

fn inline_files(spec: &mut Value, files: &dyn Files) -> Result<(), Invalid> {
    if let Some(Value::Object(table)) = spec.get_mut("cloud_init") {
        for key in ["user_data", "network_config", "meta_data"] {
            inline_cloud_init(table, key, files).map_err(|error| error.at(&format!("cloud_init.{key}_file")))?;
        }
    }
    if let Some(Value::Object(table)) = spec.get_mut("ignition") {
        inline_ignition(table, files).map_err(|error| error.at("ignition"))?;
    }
    Ok(())
}

fn take_text(table: &mut Map<String, Value>, key: &str) -> Result<Option<String>, Invalid> {
    match table.remove(key) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(Invalid::new(format!("`{key}` must be a string"))),
    }
}

fn inline_cloud_init(table: &mut Map<String, Value>, key: &str, files: &dyn Files) -> Result<(), Invalid> {
    let Some(path) = take_text(table, &format!("{key}_file"))? else {
        return Ok(());
    };
    let bytes = files.read(&path)?;
    // User-data reaches the guest byte for byte, since it may be compressed.
    let (name, text) = if key == "user_data" {
        match String::from_utf8(bytes) {
            Ok(text) => (key, text),
            Err(binary) => (
                "user_data_base64",
                base64::engine::general_purpose::STANDARD.encode(binary.as_bytes()),
            ),
        }
    } else {
        (key, text::decode(&bytes)?)
    };
    match table.insert(name.to_owned(), text.into()) {
        Some(_) => Err(Invalid::new(format!("`{name}` is given too"))),
        None => Ok(()),
    }
}

fn inline_ignition(table: &mut Map<String, Value>, files: &dyn Files) -> Result<(), Invalid> {
    let sources = ["config", "config_file", "butane", "butane_file"];
    if sources.iter().filter(|key| table.contains_key(**key)).count() > 1 {
        return Err(Invalid::new(format!("give only one of {}", sources.join(", "))));
    }
    let config = if let Some(path) = take_text(table, "config_file")? {
        text::decode(&files.read(&path)?)?
    } else if let Some(path) = take_text(table, "butane_file")? {
        files.butane(&files.read(&path)?, Some(&path))?
    } else if let Some(text) = take_text(table, "butane")? {
        files.butane(text.as_bytes(), None)?
    } else {
        return Ok(());
    };
    table.insert("config".to_owned(), config.into());
    Ok(())
}
