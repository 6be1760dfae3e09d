//! `hostler policy new`, `check`, `eval` and `test`, which need neither an agent nor libvirt.

use std::env;
use std::path::{Path, PathBuf};

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Vote};
use hostler_core::problem::Invalid;
use hostler_core::spec::read::{self, Syntax};
use hostler_core::units::Size;
use hostler_policy::offline::{self, Candidate, Cases, Outcome};
use hostler_policy::{LoadError, PluginConfig, Runtime};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::args::Globals;
use crate::args::policy_tools::{Eval, Plugin, Test};
use crate::failure::{Exit, Failure};
use crate::input::limited;
use crate::output::{self, Page, Tone, words};

const LARGEST_FILE: Size = Size::mib(64);

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Self::usage(error.to_string())
    }
}

/// A compiled plugin, and the settings from the command line.
pub struct Opened {
    pub runtime: Runtime,
    pub candidate: Candidate,
    pub config: PluginConfig,
}

pub fn open(plugin: &Plugin) -> Result<Opened, Failure> {
    let settings = plugin
        .settings
        .as_deref()
        .map(settings)
        .transpose()?
        .unwrap_or_default();
    let runtime = Runtime::new(cache_folder())?;
    let candidate = Candidate::open(&runtime, &plugin.file)?;
    Ok(Opened {
        runtime,
        candidate,
        config: PluginConfig {
            settings,
            ..PluginConfig::default()
        },
    })
}

fn cache_folder() -> Option<PathBuf> {
    let absolute = |variable| {
        env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    Some(
        absolute("XDG_CACHE_HOME")
            .or_else(|| Some(absolute("HOME")?.join(".cache")))?
            .join("hostler/plugins"),
    )
}

fn settings(flag: &str) -> Result<Map<String, Value>, Invalid> {
    let parse = |bytes: &[u8], syntax| read::typed(read::document(bytes, syntax)?);
    match flag.strip_prefix('@') {
        Some(path) => parse_file(path.as_ref(), parse),
        None => parse(flag.as_bytes(), Some(Syntax::Json)).map_err(|why| why.at("--settings")),
    }
}

fn parse_file<T>(path: &Path, parse: impl Fn(&[u8], Option<Syntax>) -> Result<T, Invalid>) -> Result<T, Invalid> {
    let bytes = match path.to_str() {
        Some("-") => limited::read_all(std::io::stdin(), LARGEST_FILE),
        _ => limited::read_file(path, LARGEST_FILE),
    };
    let syntax = path
        .extension()
        .and_then(|extension| Syntax::from_extension(extension.to_str()?));
    (bytes.map_err(|error| Invalid::new(format!("cannot read it: {error}"))))
        .and_then(|bytes| parse(&bytes, syntax))
        .map_err(|why| why.at(&path.to_string_lossy()))
}

/// Runs plugin code on a thread of its own, since a plugin's WASI calls must not block the async runtime's.
pub fn off_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Prints a result. A `failure` sets the exit code even if the reader has gone.
pub fn report(json: &impl Serialize, page: Page, failure: Option<String>, globals: &Globals) -> Result<(), Failure> {
    let printed = if globals.json {
        output::json(json)
    } else {
        output::print(page.text)
    };
    failure.map_or(printed, |why| Err(Failure::new(Exit::Failed, why)))
}

/// An answer with what it carries, in a few words.
pub fn answer(answer: &Answer) -> String {
    match answer {
        Answer::Graceful(graceful) => {
            let methods: Vec<&str> = graceful.methods.iter().map(|method| method.as_str()).collect();
            let resend = graceful
                .resend
                .map_or("once".to_owned(), |resend| format!("every {resend}"));
            format!(
                "graceful ({}, {resend}, for {})",
                methods.join(" then "),
                graceful.timeout
            )
        }
        Answer::Wait { timeout } => format!("wait ({timeout})"),
        _ => answer.name().to_owned(),
    }
}

pub fn new(dir: &Path, globals: &Globals) -> Result<(), Failure> {
    let project = offline::new_project(dir)?;
    let mut page = Page::default();
    page.line(
        0,
        Tone::Good,
        "created",
        &format!("the policy `{}`; to build and test it:", project.name),
    );
    for command in [
        &format!("cd {}", words::shell_quoted(&dir.to_string_lossy())),
        "rustup target add wasm32-unknown-unknown",
        "cargo build --release",
        &format!("hostler policy test {} cases.yaml", project.plugin),
    ] {
        page.line(1, Tone::Plain, command, "");
    }
    report(&project, page, None, globals)
}

pub fn check(plugin: &Plugin, globals: &Globals) -> Result<(), Failure> {
    let Opened { candidate, config, .. } = open(plugin)?;
    candidate.configure(config)?;
    let description = candidate.describe();
    let hooks: Vec<&str> = description.hooks.iter().map(|hook| hook.as_str()).collect();
    let mut page = Page::default();
    if !description.rules.is_empty() {
        for rule in &description.rules {
            let overridable = if rule.overridable { ", overridable" } else { "" };
            page.line(
                0,
                Tone::Good,
                "ok  ",
                &format!("{} ({}{overridable})", rule.name, rule.hook),
            );
        }
        return report(&description, page, None, globals);
    }
    page.field(0, "hooks:   ", &hooks.join(", "));
    page.field(0, "version: ", &format!("hostler:policy@{}", description.version));
    page.field(0, "sha256:  ", &description.sha256);
    page.field(
        0,
        "settings:",
        if description.validates_settings {
            "accepted"
        } else {
            "not validated by it"
        },
    );
    report(&description, page, None, globals)
}

pub fn eval(args: &Eval, globals: &Globals) -> Result<(), Failure> {
    let snapshot: Facts = parse_file(&args.snapshot, |bytes, syntax| {
        read::typed(read::document(bytes, syntax)?)
    })?;
    let Opened { candidate, config, .. } = open(&args.plugin)?;
    let hook = candidate.hook(args.hook).map_err(|why| why.at("--hook"))?;
    let plugin = candidate.configure(config)?;
    let vote = off_runtime(|| plugin.vote(hook, &snapshot));

    let mut page = Page::default();
    let tone = if vote.answer.caution(hook) == Some(0) {
        Tone::Bad
    } else {
        Tone::Good
    };
    page.line(0, tone, &format!("{}:", answer(&vote.answer)), &vote.reason);
    if let Answer::Fail { findings } = &vote.answer {
        findings
            .iter()
            .for_each(|finding| page.field(1, &format!("{}:", finding.code), &finding.to_string()));
    }
    for warning in &vote.warnings {
        page.line(1, Tone::Caution, "warning:", warning);
    }
    logs(&mut page, &vote);
    report(&vote, page, vote.failed.then(|| vote.reason.clone()), globals)
}

pub fn test(args: &Test, globals: &Globals) -> Result<(), Failure> {
    let files: Vec<Cases> = args
        .cases
        .iter()
        .map(|path| parse_file(path, Cases::parse))
        .collect::<Result<_, _>>()?;
    let Opened { candidate, config, .. } = open(&args.plugin)?;
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (path, cases) in args.cases.iter().zip(files) {
        let run = off_runtime(|| cases.run(&candidate, &config.settings));
        outcomes.extend(run.map_err(|why| why.at(&path.to_string_lossy()))?);
    }

    let mut page = Page::default();
    let mut failed = 0;
    for outcome in &outcomes {
        if outcome.mismatches.is_empty() {
            page.line(0, Tone::Good, "ok  ", &outcome.name);
        } else {
            failed += 1;
            page.line(0, Tone::Bad, "FAIL", &outcome.name);
            outcome
                .mismatches
                .iter()
                .for_each(|mismatch| page.field(1, "", mismatch));
            outcome.vote.iter().for_each(|vote| logs(&mut page, vote));
        }
    }
    let passed = outcomes.len() - failed;
    page.line(0, Tone::Strong, &format!("{passed} passed, {failed} failed"), "");
    let failure = (failed > 0).then(|| format!("{failed} of {} cases failed", outcomes.len()));
    report(
        &json!({ "passed": passed, "failed": failed, "cases": outcomes }),
        page,
        failure,
        globals,
    )
}

fn logs(page: &mut Page, vote: &Vote) {
    vote.logs.iter().for_each(|line| page.field(1, "log:", line));
}
