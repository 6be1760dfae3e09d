//! `hostler events`: prints what happens on the host.
//!
//! Without `--after` it ends with its connection, which tells a script that the agent has gone. With it, the command
//! always knows the number of the last event, and goes on from there.

use std::time::Duration;

use hostler_api::v1;
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use crate::args::Globals;
use crate::connect::{Agent, reconnect_patience};
use crate::failure::{Exit, Failure};
use crate::output::{self, Page, Tone, words};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub async fn run(name: Option<&str>, after: Option<u64>, globals: &Globals) -> Result<(), Failure> {
    let mut watcher = Watcher {
        agent: Agent::find(globals)?,
        name,
        last_printed: after,
        resumes: after.is_some(),
        json: globals.json,
    };
    let mut stream = watcher.open().await?;
    loop {
        let failure = watcher.print_until_it_ends(stream).await;
        if failure.exit != Exit::Unreachable {
            return Err(failure);
        }
        if !watcher.resumes {
            return Err(watcher.with_way_on(failure));
        }
        stream = watcher.reopen(&failure).await?;
    }
}

type Events = Streaming<v1::WatchEventsResponse>;

struct Watcher<'a> {
    agent: Agent,
    name: Option<&'a str>,
    /// The sequence number to go on from.
    last_printed: Option<u64>,
    resumes: bool,
    json: bool,
}

impl Watcher<'_> {
    async fn open(&self) -> Result<Events, Failure> {
        let request = v1::WatchEventsRequest {
            name: self.name.unwrap_or_default().to_owned(),
            after_sequence: self.last_printed,
        };
        let mut client = self.agent.connect().await?;
        Ok(client.watch_events(request).await?.into_inner())
    }

    async fn reopen(&self, lost: &Failure) -> Result<Events, Failure> {
        let patience = reconnect_patience()?;
        output::warning(&format!("{}; trying again for {patience}", lost.message));
        let keep_trying = async {
            loop {
                sleep(RETRY_PAUSE).await;
                match self.open().await {
                    Err(failure) if failure.exit == Exit::Unreachable => {}
                    opened_or_refused => return opened_or_refused,
                }
            }
        };
        let reopened = timeout(patience.0, keep_trying).await;
        reopened.unwrap_or_else(|_| {
            let message = format!("the agent stayed out of reach for {patience}");
            Err(self.with_way_on(Failure::new(Exit::Unreachable, message)))
        })
    }

    async fn print_until_it_ends(&mut self, mut stream: Events) -> Failure {
        loop {
            let printed = match stream.message().await {
                Ok(Some(reply)) => self.print(&reply),
                Ok(None) => Err(Failure::new(
                    Exit::Unreachable,
                    "the agent ended the stream of events, as it does when it stops",
                )),
                Err(status) => Err(status.into()),
            };
            if let Err(failure) = printed {
                return failure;
            }
        }
    }

    fn print(&mut self, reply: &v1::WatchEventsResponse) -> Result<(), Failure> {
        let Some(event) = &reply.event else {
            return Ok(());
        };
        let has_number = event.sequence != 0;
        if self.resumes && !has_number {
            return Err(Failure::usage("the agent does not know --after; upgrade hostlerd"));
        }
        self.last_printed = has_number.then_some(event.sequence);
        if self.json {
            return output::json_line(reply);
        }
        let lead = format!("{} {:9}", words::time(event.time.as_ref()), event.kind);
        let tone = if event.kind == "lost" {
            Tone::Caution
        } else {
            Tone::Faint
        };
        let text = words::join(&[&event.workspace, &event.message], ": ");
        output::print(&Page::default().line(0, tone, &lead, &text).text)
    }

    /// Adds the command that goes on from the last event.
    fn with_way_on(&self, failure: Failure) -> Failure {
        let Some(sequence) = self.last_printed else {
            return failure;
        };
        let command = words::join(&["hostler events", self.name.unwrap_or_default()], " ");
        let message = format!("{}; go on with `{command} --after {sequence}`", failure.message);
        Failure::new(failure.exit, message)
    }
}
