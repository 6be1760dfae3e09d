//! The `[[rules]]` tables, in the agent's settings and in the files that they name.
//!
//! Each rule becomes a plugin of its own: the bundled component `rules`, with the rule as its settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hostler_core::policy::{Hook, Method};
use hostler_core::problem::Invalid;
use hostler_core::spec::read::{self, Syntax};
use hostler_core::units::{Size, Span};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::{Mode, OnError, PluginConfig};
use crate::files;

pub(crate) const COMPONENT: &[u8] = include_bytes!("../../../plugins/built/rules.wasm");
const LARGEST_FILE: Size = Size::mib(1);
/// Each rule costs every operation a call.
pub(crate) const MOST_RULES: usize = 1000;

type Table = Map<String, Value>;

/// One `[[rules]]` table of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Table")]
pub enum RuleEntry {
    File(RuleFile),
    /// It is read when the rules are loaded, so that a mistake in it does not keep the other settings from a reload.
    Inline(Table),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleFile {
    pub file: PathBuf,
    /// With `monitor`, none of the file's rules is enforced.
    #[serde(default)]
    pub mode: Mode,
}

impl TryFrom<Table> for RuleEntry {
    type Error = Invalid;

    fn try_from(table: Table) -> Result<Self, Invalid> {
        if table.contains_key("file") {
            read::typed(table.into()).map(Self::File)
        } else {
            Ok(Self::Inline(table))
        }
    }
}

/// A rule whose keys have been read. The plugin has yet to judge its condition.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    pub name: String,
    #[serde(default = "admit")]
    pub hook: Hook,
    when: String,
    answer: String,
    reason: String,
    timeout: Option<Span>,
    methods: Option<Vec<Method>>,
    /// A duration, or `never`.
    resend: Option<String>,
    #[serde(default)]
    pub overridable: bool,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    on_error: OnError,
    #[serde(default)]
    workspaces: Vec<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// `None` if the settings hold it.
    #[serde(skip)]
    file: Option<PathBuf>,
}

fn admit() -> Hook {
    Hook::Admit
}

/// What a file of rules holds.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    rules: Vec<Table>,
}

/// Every rule of the entries, or else what is wrong with it, in their order.
pub(crate) fn of_entries(entries: &[RuleEntry]) -> Vec<Result<Rule, String>> {
    let mut rules = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        match entry {
            RuleEntry::Inline(table) => rules.push(Rule::read(table, index, None)),
            RuleEntry::File(RuleFile { file, mode }) => {
                for mut rule in of_file(file) {
                    if let (Ok(rule), Mode::Monitor) = (&mut rule, mode) {
                        rule.mode = Mode::Monitor;
                    }
                    rules.push(rule);
                }
            }
        }
    }
    rules
}

pub(crate) fn of_file(path: &Path) -> Vec<Result<Rule, String>> {
    match tables_in(path) {
        Ok(tables) => {
            let numbered = tables.iter().enumerate();
            numbered
                .map(|(index, table)| Rule::read(table, index, Some(path)))
                .collect()
        }
        Err(why) => vec![Err(format!("the rules in {}: {why}", path.display()))],
    }
}

/// `None` for a name that is not that of a TOML, YAML or JSON file.
pub(crate) fn syntax_of(path: &Path) -> Option<Syntax> {
    Syntax::from_extension(path.extension()?.to_str()?)
}

/// A file without rules is an error, since it may have been cut short, and nothing would then be refused.
fn tables_in(path: &Path) -> Result<Vec<Table>, Invalid> {
    let bytes = files::read(path, LARGEST_FILE).map_err(Invalid::new)?;
    let document = read::document(&bytes, syntax_of(path))?;
    if document == json!({}) {
        return Err(Invalid::new(
            "it has no [[rules]]; for a file with none, write `rules = []`",
        ));
    }
    let mut keys = document.as_object().into_iter().flat_map(Map::keys);
    if let Some(other) = keys.find(|key| *key != "rules") {
        return Err(Invalid::new(format!(
            "it has the key {other:?}, and a file of rules has only [[rules]]; `hostlerd check` checks those in the settings"
        )));
    }
    if document["rules"].is_object() {
        return Err(Invalid::new(
            "`rules` is a list; in TOML, begin each rule with [[rules]]",
        ));
    }
    Ok(read::typed::<Contents>(document)?.rules)
}

impl Rule {
    fn read(table: &Table, index: usize, file: Option<&Path>) -> Result<Self, String> {
        let name = match table.get("name").and_then(Value::as_str) {
            Some(name) => format!("`{name}`"),
            None => format!("number {}", index + 1),
        };
        let rule = read::typed::<Self>(table.clone().into()).map_err(|why| blame(&name, file, &why.to_string()))?;
        let rule = Self {
            file: file.map(Path::to_owned),
            ..rule
        };
        rule.check_answer().map_err(|why| rule.blame(&why))?;
        Ok(rule)
    }

    fn check_answer(&self) -> Result<(), String> {
        let Self { hook, answer, .. } = self;
        let has_it = |hook: &&Hook| answers_at(**hook).contains(&answer.as_str());
        if answer == "warn" || has_it(&hook) {
            return Ok(());
        }
        let answers = answers_at(*hook).join(", ");
        let mut why = format!("answer: the hook {hook} has no answer {answer:?}, only {answers} and warn");
        if let Some(other) = Hook::ALL.iter().find(has_it) {
            why += &format!("; the hook {other} has it");
        }
        Err(why)
    }

    /// Names the rule and its file before `why`.
    pub fn blame(&self, why: &str) -> String {
        blame(&format!("`{}`", self.name), self.file.as_deref(), why)
    }

    /// The rule as a `[[plugins]]` table.
    pub fn as_plugin(&self) -> PluginConfig {
        let settings = [
            ("hook", json!(self.hook)),
            ("when", json!(self.when)),
            ("answer", json!(self.answer)),
            // A reason may be written over several lines, and is shown on one.
            (
                "reason",
                json!(Vec::from_iter(self.reason.split_whitespace()).join(" ")),
            ),
            ("timeout", json!(self.timeout)),
            ("methods", json!(self.methods)),
            ("resend", json!(self.resend)),
        ];
        PluginConfig {
            name: self.name.clone(),
            path: self.file.clone().unwrap_or_default(),
            hooks: Some(vec![self.hook]),
            sha256: None,
            mode: self.mode,
            on_error: self.on_error,
            settings: settings
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
            workspaces: self.workspaces.clone(),
            labels: self.labels.clone(),
        }
    }
}

fn blame(rule: &str, file: Option<&Path>, why: &str) -> String {
    match file {
        Some(file) => format!("rule {rule} ({}): {why}", file.display()),
        None => format!("rule {rule}: {why}"),
    }
}

fn answers_at(hook: Hook) -> &'static [&'static str] {
    match hook {
        Hook::Shutdown => &["refuse", "hibernate", "graceful", "force", "abstain"],
        Hook::Escalate => &["give-up", "wait", "force", "abstain"],
        Hook::Iso => &["refuse", "next-boot", "live", "force-tray", "restart", "abstain"],
        Hook::Storage => &["fail", "pass"],
        Hook::Admit => &["refuse", "allow"],
    }
}
