//! The agent's settings: a TOML file, `HOSTLERD_*` variables over it, and defaults for everything.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use hostler_core::capabilities::Accelerator;
use hostler_core::names::{HostPath, Line};
use hostler_core::observed::HostConfig;
use hostler_core::spec::{Nic, read};
use hostler_core::units::{Size, Span};
use hostler_policy::{BundledSettings, PluginConfig, RuleEntry};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::ClientRule;
use crate::host::real::RealHostOptions;
use crate::journal::Retention;
use crate::known_images::ImageSettings;

/// Every mistake that was found.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct SettingsError(pub Vec<String>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    state_dir: Option<HostPath>,
    pub adopt: Vec<String>,
    pub libvirt: Libvirt,
    pub listen: Listen,
    pub tls: Option<Tls>,
    pub clients: Vec<ClientRule>,
    pub storage: Storage,
    pub images: ImageSettings,
    pub history: History,
    pub limits: Limits,
    pub supervisor: Supervision,
    pub plugins: Vec<PluginConfig>,
    pub rules: Vec<RuleEntry>,
    pub bundled: BundledSettings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Libvirt {
    uri: Option<Line>,
    pub accelerator: Accelerator,
    /// `auto`, `none` or a network's name.
    pub default_network: Option<Line>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Listen {
    unix: Option<HostPath>,
    unix_mode: Option<String>,
    pub unix_group: Option<Line>,
    pub tcp: Option<SocketAddr>,
    /// Where Prometheus metrics are served. They have no authentication, so it is a loopback address.
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Tls {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Storage {
    allowed_paths: Option<Vec<HostPath>>,
    pub kept_roots: usize,
    pub probe_timeout: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct History {
    pub operations: u64,
    pub size: Size,
    pub request_id_lifetime: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    /// Of an upload or a download, and of an image once it is decompressed.
    pub file_size: Size,
    /// Operations that run or wait, for one workspace.
    pub queue_depth: usize,
    /// On each listener.
    pub connections: usize,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Supervision {
    /// How often in a row a crashed guest is restarted.
    pub restarts: u32,
    /// Before the first restart. It doubles with each further one.
    pub restart_pause: Span,
    /// A guest that has run for this long begins a new count of restarts.
    pub stable_after: Span,
    /// How long after the host's boot a workspace that does not start is tried again.
    pub boot_patience: Span,
    /// How long the host's shutdown waits for a guest that can be neither stopped nor hibernated.
    pub shutdown_grace: Span,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            restarts: 5,
            restart_pause: Span::seconds(5),
            stable_after: Span::seconds(600),
            boot_patience: Span::seconds(600),
            shutdown_grace: Span::seconds(120),
        }
    }
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            allowed_paths: None,
            kept_roots: 1,
            probe_timeout: Span::seconds(10),
        }
    }
}

impl Default for History {
    fn default() -> Self {
        Self {
            operations: 100_000,
            size: Size::mib(1024),
            request_id_lifetime: Span::seconds(7 * 24 * 3600),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_size: Size(2 << 40),
            queue_depth: 64,
            connections: 512,
        }
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn variable(name: &str) -> Option<HostPath> {
    std::env::var(name).ok()?.parse().ok()
}

fn fixed(path: &str) -> HostPath {
    path.parse().expect("the default is an absolute path")
}

/// An unprivileged user's home. Without one, the defaults that need it fail with a path that says why.
fn home() -> HostPath {
    variable("HOME").unwrap_or_else(|| fixed("/HOME-is-not-set"))
}

fn user_state_dir() -> HostPath {
    variable("XDG_STATE_HOME")
        .unwrap_or_else(|| home().join(".local/state"))
        .join("hostler")
}

/// A parser's message in the words of the file: without its drawing of the line, and without Rust's type names.
fn one_line(message: &str) -> String {
    let is_drawing = |line: &&str| {
        line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit())
            .starts_with('|')
    };
    let lines: Vec<&str> = message.trim().lines().filter(|line| !is_drawing(line)).collect();
    let whole = "expected a whole number, without quotes";
    lines
        .join(": ")
        .replace("expected usize", whole)
        .replace("expected u32", whole)
        .replace("expected u64", whole)
}

impl Settings {
    /// The file that root's agent reads when none is named, if it exists.
    pub fn default_file() -> Option<PathBuf> {
        Some(PathBuf::from("/etc/hostler/hostlerd.toml")).filter(|file| is_root() && file.exists())
    }

    /// Reads `file`, if one is given, and the environment.
    pub fn load(file: Option<&Path>) -> Result<Self, SettingsError> {
        let in_file = |why: String| SettingsError(vec![format!("{}: {why}", file.unwrap_or(Path::new("")).display())]);
        let bytes = file
            .map(std::fs::read)
            .transpose()
            .map_err(|error| in_file(error.to_string()))?
            .unwrap_or_default();
        let text = hostler_core::text::decode(&bytes).map_err(|error| in_file(error.to_string()))?;
        let variables =
            std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        let mut settings = Self::parse(&text, variables)?;
        let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
        let tls = settings
            .tls
            .iter_mut()
            .flat_map(|tls| [&mut tls.ca, &mut tls.cert, &mut tls.key]);
        let plugins = settings.plugins.iter_mut().map(|plugin| &mut plugin.path);
        let rule_files = settings.rules.iter_mut().filter_map(|entry| match entry {
            RuleEntry::File(named) => Some(&mut named.file),
            RuleEntry::Inline(_) => None,
        });
        for path in tls.chain(plugins).chain(rule_files) {
            *path = folder.join(&*path);
        }
        Ok(settings)
    }

    fn parse(text: &str, variables: impl Iterator<Item = (String, String)>) -> Result<Self, SettingsError> {
        // These two are the command's own options.
        let variables = variables.filter(|(key, _)| !matches!(&**key, "HOSTLERD_CONFIG" | "HOSTLERD_LOG"));
        let environment = config::Environment::with_prefix("HOSTLERD")
            .source(Some(variables.collect()))
            .prefix_separator("_")
            .separator("__")
            .ignore_empty(true)
            .try_parsing(true)
            .list_separator(",")
            .with_list_parse_key("adopt")
            .with_list_parse_key("images.disabled")
            .with_list_parse_key("storage.allowed_paths");
        let file = config::File::from_str(
            &text.replace("\r\n", "\n").replace('\r', "\n"),
            config::FileFormat::Toml,
        );
        let merged = config::Config::builder()
            .add_source(file)
            .add_source(environment)
            .build()
            .and_then(config::Config::try_deserialize);
        let mut tree: Value = merged.map_err(|error| SettingsError(vec![one_line(&error.to_string())]))?;
        // A mode is digits that stand for octal, whether or not it was quoted.
        if let Some(mode) = tree.pointer_mut("/listen/unix_mode").filter(|mode| mode.is_number()) {
            *mode = mode.to_string().into();
        }

        // Each key is read alone first, since a reader stops at its first mistake.
        let pieces = tree
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|(key, value)| match value {
                Value::Object(table) if key != "tls" && !table.is_empty() => table
                    .iter()
                    .map(|(inner, value)| json!({ key: { inner: value } }))
                    .collect(),
                _ => vec![json!({ key: value })],
            });
        let mut mistakes: Vec<String> = pieces
            .filter_map(|piece| read::typed::<Self>(piece).err())
            .map(|it| one_line(&it.to_string()))
            .collect();
        mistakes.dedup();
        match read::typed::<Self>(tree) {
            Ok(settings) => Some(settings.mistakes())
                .filter(|found| !found.is_empty())
                .map_or(Ok(settings), |found| Err(SettingsError(found))),
            Err(error) if mistakes.is_empty() => Err(SettingsError(vec![error.to_string()])),
            Err(_) => Err(SettingsError(mistakes)),
        }
    }

    fn mistakes(&self) -> Vec<String> {
        let rules = [
            (
                self.listen.tcp.is_some() && self.tls.is_none(),
                "listen.tcp needs a [tls] table: TCP is served only with mutual TLS; `hostler certs` makes the files",
            ),
            (
                self.listen.tcp.is_none() && self.tls.is_some(),
                "[tls] has no effect without listen.tcp",
            ),
            (
                self.unix_mode().is_none(),
                "listen.unix_mode: write three octal digits in quotes, such as \"0660\"",
            ),
            (
                self.listen.metrics.is_some_and(|address| !address.ip().is_loopback()),
                "listen.metrics: use a loopback address, such as \"127.0.0.1:9742\"",
            ),
            (self.history.operations == 0, "history.operations: keep at least 1"),
            (
                self.limits.queue_depth == 0 || self.limits.connections == 0,
                "limits: queue_depth and connections are at least 1",
            ),
            (
                self.storage.probe_timeout.0.is_zero(),
                "storage.probe_timeout: it cannot be 0s",
            ),
            (
                self.supervisor.restart_pause.0.is_zero(),
                "supervisor.restart_pause: it cannot be 0s",
            ),
        ];
        let broken = rules
            .into_iter()
            .filter(|(broken, _)| *broken)
            .map(|(_, message)| message.to_owned());
        broken
            .chain(self.images.mistakes())
            .chain(self.clients.iter().flat_map(ClientRule::mistakes))
            .collect()
    }

    pub fn retention(&self) -> Retention {
        Retention {
            operations: self.history.operations,
            size: self.history.size,
            request_ids: self.history.request_id_lifetime,
        }
    }

    pub fn state_dir(&self) -> HostPath {
        self.state_dir.clone().unwrap_or_else(|| {
            if is_root() {
                fixed("/var/lib/hostler")
            } else {
                user_state_dir()
            }
        })
    }

    pub fn uri(&self) -> &str {
        self.libvirt
            .uri
            .as_deref()
            .unwrap_or(if is_root() { "qemu:///system" } else { "qemu:///session" })
    }

    /// Where the client looks by itself.
    pub fn socket(&self) -> HostPath {
        let folder = || match variable("XDG_RUNTIME_DIR") {
            _ if is_root() => fixed("/run/hostler"),
            Some(runtime) => runtime.join("hostler"),
            None => user_state_dir(),
        };
        self.listen
            .unix
            .clone()
            .unwrap_or_else(|| folder().join("hostler.sock"))
    }

    pub fn unix_mode(&self) -> Option<u32> {
        let default = if self.listen.unix_group.is_some() { "660" } else { "600" };
        // A mode that shuts the owner out is most likely a decimal number, as `0o660` becomes.
        u32::from_str_radix(self.listen.unix_mode.as_deref().unwrap_or(default), 8)
            .ok()
            .filter(|mode| (0o600..=0o777).contains(mode))
    }

    pub fn allowed_paths(&self) -> Vec<HostPath> {
        self.storage.allowed_paths.clone().unwrap_or_else(|| {
            vec![if is_root() {
                fixed("/var/lib/libvirt/images")
            } else {
                home()
            }]
        })
    }

    /// What a new workspace gets if its spec has no `networks`, given libvirt's.
    pub fn default_nic(&self, networks: Option<&BTreeMap<String, bool>>) -> Option<Nic> {
        let on = |network: &str| {
            Some(Nic {
                network: network.parse().ok(),
                ..Nic::default()
            })
        };
        match self.libvirt.default_network.as_deref().unwrap_or("auto") {
            "none" => None,
            "auto" if networks.is_some_and(|all| all.contains_key("default")) => on("default"),
            // A session has no networks, and QEMU's own NAT at least lets the guest out.
            "auto" if self.uri().contains("/session") => Some(Nic {
                user: Some(true),
                ..Nic::default()
            }),
            "auto" => on("default"),
            name => on(name),
        }
    }

    /// The host as these settings describe it. Blocks, briefly.
    pub fn host_options(&self) -> RealHostOptions {
        let config = HostConfig {
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            state_dir: self.state_dir(),
            allowed_paths: self.allowed_paths(),
            adopt: self.adopt.clone(),
            kept_roots: self.storage.kept_roots,
            accelerator: self.libvirt.accelerator,
            tpm_folder: crate::host::real::tpm_folder(self.uri()),
        };
        RealHostOptions {
            config,
            uri: self.uri().to_owned(),
            probe_timeout: self.storage.probe_timeout.0,
            largest_file: self.limits.file_size,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
        Settings::parse(
            text,
            variables
                .iter()
                .map(|(key, value)| ((*key).to_owned(), (*value).to_owned())),
        )
    }

    #[test]
    fn variables_go_over_the_file() {
        let variables = [
            ("HOSTLERD_STORAGE__ALLOWED_PATHS", "/a,/b"),
            ("HOSTLERD_STORAGE__KEPT_ROOTS", "3"),
            ("HOSTLERD_LISTEN__UNIX_MODE", "0660"),
            ("HOSTLERD_LOG", "debug"),
            ("HOSTLER_ENDPOINT", "unix:///x"),
        ];
        let settings = parse("state_dir = '/s'\n[storage]\nkept_roots = 2", &variables).unwrap();
        assert_eq!(
            (
                &*settings.state_dir(),
                settings.storage.kept_roots,
                settings.unix_mode()
            ),
            ("/s", 3, Some(0o660))
        );
        assert_eq!(settings.allowed_paths(), [fixed("/a"), fixed("/b")]);
    }

    #[test]
    fn all_mistakes_are_reported_together_with_the_nearest_key() {
        let error = parse(
            "state_dir = 'relative'\n[storage]\nallowed_path = []\nprobe_timeout = 5",
            &[],
        )
        .unwrap_err();
        assert_eq!(error.0.len(), 3, "{error}");
        for part in ["absolute path", "did you mean `allowed_paths`", "\"5s\""] {
            assert!(error.to_string().contains(part), "{part}: {error}");
        }
    }

    #[test]
    fn a_mistake_is_one_line_that_says_where_and_what() {
        let syntax = parse("adopt = []\n```", &[]).unwrap_err().to_string();
        assert!(syntax.contains("line 2") && !syntax.contains(['\n', '|']), "{syntax}");
        let quoted = parse("storage.kept_roots = '2'", &[]).unwrap_err().to_string();
        assert!(quoted.ends_with("a whole number, without quotes"), "{quoted}");
    }

    #[test]
    fn tcp_is_never_served_without_tls() {
        assert!(
            parse("[listen]\ntcp = '127.0.0.1:7420'", &[])
                .unwrap_err()
                .to_string()
                .contains("mutual TLS")
        );
    }

    #[test]
    fn metrics_stay_on_loopback() {
        assert!(parse("[listen]\nmetrics = '[::1]:9742'", &[]).is_ok());
        assert!(
            parse("[listen]\nmetrics = '0.0.0.0:9742'", &[])
                .unwrap_err()
                .to_string()
                .contains("loopback")
        );
    }

    #[test]
    fn a_plugins_settings_reach_it_as_written() {
        let text = "[[plugins]]\nname = 'a'\npath = '/a.wasm'\nlabels = { 'Team.x' = 'B' }\nsettings = { maxAge = 2, 'a.b' = '1' }";
        let plugin = parse(text, &[]).unwrap().plugins.remove(0);
        assert_eq!(Value::Object(plugin.settings), json!({ "maxAge": 2, "a.b": "1" }));
        assert_eq!(plugin.labels["Team.x"], "B");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_file_is_read_or_rejected_with_a_reason(
            lines in proptest::collection::vec(
                r#"\[\[?(storage|listen|tls|clients|plugins|limits|x)\]\]?|(state_dir|adopt|unix_mode|tcp|kept_roots|name|file_size|\PC{0,4}) = (-?[0-9]{1,22}|"\PC{0,8}"|\[\]|\{\}|true)"#,
                0..6,
            ),
        ) {
            match parse(&lines.join("\n"), &[]) {
                Ok(settings) => prop_assert!(settings.unix_mode().is_some() && (settings.listen.tcp.is_none() || settings.tls.is_some())),
                Err(error) => prop_assert!(!error.to_string().is_empty()),
            }
        }
    }
}
