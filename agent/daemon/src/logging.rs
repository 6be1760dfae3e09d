//! The log: one line for each event, with its own fields and those of its spans as `key=value`.
//!
//! It goes to standard error or, when that leads to the journal, to journald's socket, which also keeps each field
//! apart.

use std::fmt::{Debug, Write};
use std::io::IsTerminal;

use hostler_core::text::printable;
use tracing::field::{Field, Value, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

/// The field in which `tracing` puts an event's text.
const MESSAGE: &str = "message";

pub fn start(filter: &str) {
    let filter = EnvFilter::new(filter);
    if !stderr_is_the_journal() {
        return log_to_stderr(filter);
    }
    match Journal::connect() {
        Ok(journal) => tracing_subscriber::registry().with(filter).with(journal).init(),
        // A container may have the stream and not the socket, which is no reason to leave its guests unserved.
        Err(error) => {
            log_to_stderr(filter);
            tracing::warn!("cannot reach journald's socket, so the log goes to standard error: {error}");
        }
    }
}

/// systemd names the stream by device and inode, since a process inherits the variable even if its output is redirected.
fn stderr_is_the_journal() -> bool {
    let Ok(stderr) = rustix::fs::fstat(std::io::stderr()) else {
        return false;
    };
    let identity = format!("{}:{}", stderr.st_dev, stderr.st_ino);
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| stream == identity)
}

fn log_to_stderr(filter: EnvFilter) {
    let colour_is_allowed = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour_is_allowed && std::io::stderr().is_terminal())
        .with_target(false)
        .init();
}

/// Hands each event to journald with the fields repeated in its message.
///
/// By default `journalctl` shows only the message, and a bare "began" would not say what began.
struct Journal(tracing_journald::Layer);

impl Journal {
    fn connect() -> std::io::Result<Self> {
        // The library's own mapping would show every ordinary line in bold, as a notice.
        let priorities = PriorityMappings {
            info: Priority::Informational,
            debug: Priority::Debug,
            ..PriorityMappings::new()
        };
        let layer = tracing_journald::layer()?
            .with_field_prefix(Some("HOSTLER".to_owned()))
            .with_priority_mappings(priorities);
        Ok(Self(layer))
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Journal {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id) {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().insert(fields);
        }
        self.0.on_new_span(attributes, id, context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
        self.0.on_record(id, values, context);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut own = Fields::default();
        event.record(&mut own);

        let mut all = Fields::default();
        for span in context
            .event_scope(event)
            .into_iter()
            .flat_map(|scope| scope.from_root())
        {
            if let Some(fields) = span.extensions().get::<Fields>() {
                all.extend(fields);
            }
        }
        all.extend(&own);
        own.set(MESSAGE, all.line());

        // An event cannot be changed, so journald gets a copy that has the longer message.
        let names = event.metadata().fields();
        let values: Vec<Option<&dyn Value>> = names
            .iter()
            .map(|field| own.get(field.name()).map(|text| text as &dyn Value))
            .collect();
        let values = names.value_set_all(&values);
        self.0.on_event(&Event::new(event.metadata(), &values), context);
    }
}

/// The names and values of a span or an event, in the order in which they were first given.
#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

impl Fields {
    fn get(&self, name: &str) -> Option<&String> {
        let found = self.0.iter().find(|(known, _)| *known == name);
        found.map(|(_, value)| value)
    }

    fn set(&mut self, name: &'static str, value: String) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name, value)),
        }
    }

    fn extend(&mut self, other: &Self) {
        for (name, value) in &other.0 {
            self.set(name, value.clone());
        }
    }

    /// The message, and then each other field as `key=value`.
    fn line(&self) -> String {
        let mut line = self.get(MESSAGE).cloned().unwrap_or_default();
        for (name, value) in self.0.iter().filter(|(name, _)| *name != MESSAGE) {
            write!(line, " {name}={value}").expect("a string takes any text");
        }
        // `journalctl` hides a message that has a control character.
        printable(&line)
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}
