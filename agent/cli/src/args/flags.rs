//! The flags that several commands share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use hostler_api::v1;
use hostler_core::names::Digest;
use hostler_core::problem::Invalid;
use hostler_core::units::Span;

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Globals {
    /// Print the agent's reply as JSON; a stream has one object on each line
    #[arg(long, global = true)]
    pub json: bool,
    /// Show a dry run's steps, digests and passing verdicts, and the whole of each operation in the history
    #[arg(long, global = true)]
    pub verbose: bool,
    /// The agent: unix:///path or https://host:port [default: the socket of this user's agent, or the host's]
    #[arg(
        long,
        global = true,
        env = "HOSTLER_ENDPOINT",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub endpoint: Option<String>,
    /// The CA that issued the agent's certificate; the variable may hold the PEM itself
    #[arg(
        long,
        global = true,
        env = "HOSTLER_TLS_CA",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub tls_ca: Option<String>,
    /// This client's certificate; the variable may hold the PEM itself
    #[arg(
        long,
        global = true,
        env = "HOSTLER_TLS_CERT",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub tls_cert: Option<String>,
    /// This client's private key; the variable may hold the PEM itself
    #[arg(
        long,
        global = true,
        env = "HOSTLER_TLS_KEY",
        hide_env_values = true,
        value_name = "FILE"
    )]
    pub tls_key: Option<String>,
}

#[derive(Args)]
pub struct ClaimFlag {
    /// Act only on a workspace that was created or adopted with this same text; delete leaves any other alone
    #[arg(long, value_name = "TEXT")]
    claim: Option<String>,
}

impl ClaimFlag {
    /// A request's `claim`.
    pub fn field(&self) -> String {
        self.claim.clone().unwrap_or_default()
    }
}

pub const CHANGE_HEADING: &str = "Options of every change";
pub const SHUTDOWN_HEADING: &str = "Options for shutting a guest down";

#[derive(Args, Default)]
#[command(next_help_heading = CHANGE_HEADING)]
pub struct ChangeFlags {
    /// Show the plan and what policy says to it, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Refuse a plan that has another digest; --dry-run shows it with --verbose or --json
    #[arg(long, value_name = "DIGEST")]
    pub expect_plan: Option<Digest>,
    /// Refuse a plan that disturbs more than this [default: what the command implies]
    #[arg(long, value_name = "CLASS", ignore_case = true)]
    pub max_disruption: Option<Ceiling>,
    /// Makes a repeat safe: the same id waits for, or returns, the same operation [default: a random one]
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
    /// Print the operation's id as soon as it is running or queued, for `hostler wait` or `hostler cancel`
    #[arg(long)]
    pub no_wait: bool,
    /// Set this overridable rule aside for the one operation; may be repeated
    #[arg(long = "override", value_name = "RULE", requires = "reason")]
    pub overrides: Vec<String>,
    /// Why the rule is overridden, for the history
    #[arg(long, value_name = "TEXT", requires = "overrides")]
    pub reason: Option<String>,
}

impl ChangeFlags {
    pub fn chosen_request_id(&self) -> Option<&str> {
        self.request_id.as_deref().filter(|id| !id.is_empty())
    }

    /// A dry run is asked for its plan, which an id would not show.
    pub fn returns_early(&self) -> bool {
        self.no_wait && !self.dry_run
    }
}

#[derive(Args)]
#[command(next_help_heading = SHUTDOWN_HEADING)]
pub struct ShutdownFlags {
    /// Ask policy to cut the power at once
    #[arg(long, conflicts_with = "never_force")]
    pub force: bool,
    /// Never cut the power, whatever policy says
    #[arg(long)]
    pub never_force: bool,
    /// How long the guest may take to shut down, such as 90s or 10m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
}

impl ShutdownFlags {
    /// A request's `force`, `never_force` and `timeout`.
    pub fn fields(&self) -> (bool, bool, Option<pbjson_types::Duration>) {
        (self.force, self.never_force, self.timeout.map(|span| span.0.into()))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Ceiling {
    None,
    Live,
    Shutdown,
    Reimage,
    Destroy,
}

impl From<Ceiling> for v1::Disruption {
    fn from(ceiling: Ceiling) -> Self {
        match ceiling {
            Ceiling::None => Self::None,
            Ceiling::Live => Self::Live,
            Ceiling::Shutdown => Self::Shutdown,
            Ceiling::Reimage => Self::Reimage,
            Ceiling::Destroy => Self::Destroy,
        }
    }
}

/// Parses one of the core's keywords, and lets help and completion list them.
pub fn keyword<T>(all: &[T], word: fn(T) -> &'static str) -> impl TypedValueParser<Value = T>
where
    T: Copy + std::str::FromStr<Err = Invalid> + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(word)).try_map(|text| text.parse::<T>())
}

pub fn label_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
