//! The command line of the tools that run a plugin on this machine.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use hostler_core::policy::Hook;

use super::flags::label_pair;
use super::help::examples;

#[derive(Subcommand)]
pub enum Tool {
    /// Write a Rust project that holds a working policy and its test cases
    #[command(after_help = examples(&["hostler policy new hold"]))]
    New {
        /// An empty or new folder; the project is named after it
        dir: PathBuf,
    },
    /// Check that a file of rules or a plugin would load, and show what it has
    ///
    /// Exits with 2 and the reason if the agent would not load it.
    #[command(after_help = examples(&[
        "hostler policy check rules.toml",
        "hostler policy check hold.wasm --settings @hold.toml",
    ]))]
    Check(Plugin),
    Eval(Eval),
    Test(Test),
    Save(Save),
    Replay(Replay),
}

#[derive(Args)]
pub struct Plugin {
    /// A TOML, YAML or JSON file of rules, a plugin's file, or bundled:shutdown, bundled:iso or bundled:storage
    pub file: PathBuf,
    /// A plugin's settings: a JSON object, or @PATH of a JSON, TOML or YAML file
    #[arg(long, value_name = "JSON")]
    pub settings: Option<String>,
}

/// Ask rules or a plugin about one snapshot of facts
///
/// Exits with 0 whatever it answers, and with 1 if the call fails.
#[derive(Args)]
#[command(after_help = examples(&["hostler policy eval bundled:shutdown facts.json --hook escalate"]))]
pub struct Eval {
    #[command(flatten)]
    pub plugin: Plugin,
    /// A JSON, TOML or YAML file of facts, or - for standard input
    pub snapshot: PathBuf,
    /// The hook to ask, if the file has several
    #[arg(long)]
    pub hook: Option<Hook>,
}

/// Run the test cases of rules or of a plugin
///
/// Exits with 1 if any fails. The settings of a file or a case lie over those given here.
#[derive(Args)]
#[command(after_help = examples(&["hostler policy test rules.toml cases.yaml", "hostler policy test hold.wasm cases.yaml"]))]
pub struct Test {
    #[command(flatten)]
    pub plugin: Plugin,
    /// Files of cases, in YAML, JSON or TOML
    #[arg(required = true)]
    pub cases: Vec<PathBuf>,
}

/// Print the decisions of a past operation as a file of test cases
#[derive(Args)]
#[command(after_help = examples(&["hostler policy save build-42 --plugin hold > build-42.yaml"]))]
pub struct Save {
    /// The operation's id, or its request id
    pub id: String,
    /// Only the decisions at this hook
    #[arg(long)]
    pub hook: Option<Hook>,
    /// Only those in which this rule or plugin voted, expecting its vote and not the verdict
    #[arg(long, value_name = "NAME")]
    pub plugin: Option<String>,
}

/// List the recorded verdicts that rules or a plugin would change
///
/// Each takes the place of the one with its name, or else joins the others, whose recorded votes stand. Nothing on the
/// host changes. Exits with 0 if no verdict would change, and with 1 if any would.
#[derive(Args)]
#[command(after_help = examples(&[
    "hostler policy replay rules.toml",
    "hostler policy replay hold-v2.wasm --name hold --label env=prod",
    "hostler policy replay bundled:storage --settings @storage.toml",
]))]
pub struct Replay {
    #[command(flatten)]
    pub plugin: Plugin,
    /// A plugin's name in the agent's settings [default: the file's name]
    #[arg(long)]
    pub name: Option<String>,
    /// Ask it only at this hook; may be repeated
    #[arg(long = "hook", value_name = "HOOK")]
    pub hooks: Vec<Hook>,
    /// Scope it to workspaces whose name matches; may be repeated
    #[arg(long = "workspace", value_name = "PATTERN")]
    pub workspaces: Vec<String>,
    /// Scope it to workspaces with this label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label_pair)]
    pub labels: Vec<(String, String)>,
    /// Only this many of the newest operations [default: all]
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
}
