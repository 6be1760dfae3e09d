//! The streaming calls. Each stream is pulled by its reader, so a slow one holds up nothing but itself.

use std::io;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hostler_api::{timestamp, v1};
use hostler_core::limits;
use hostler_core::names::{Digest, Name};
use hostler_core::problem::{Invalid, Problem, Reason};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::{Status, Streaming};

use super::{Service, Stream, error, parse_name};
use crate::access::Caller;
use crate::errors::with_causes;
use crate::host::{HostError, HostErrorKind, LogPart, LogText, Scratch};
use crate::operations::{Event, Found};

const CHUNK: usize = 256 << 10;

/// Reads the chunks of an upload on a blocking thread.
struct Chunks {
    channel: mpsc::Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl io::Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            match if count > 0 { None } else { self.channel.blocking_recv() } {
                Some(chunk) => self.current = io::Cursor::new(chunk),
                None => return Ok(count),
            }
        }
    }
}

impl Service {
    /// Ends `stream` with an error when the agent ends, so that a reader knows that there would have been more.
    fn while_serving<T: Send + 'static>(
        &self,
        stream: impl futures_util::Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Stream<T> {
        let ending = self.ending.clone();
        let farewell = stream::once(async move {
            ending
                .is_cancelled()
                .then(|| Err(Status::unavailable("the agent is shutting down")))
        });
        stream
            .take_until(self.ending.clone().cancelled_owned())
            .chain(farewell.filter_map(std::future::ready))
            .boxed()
    }

    pub(super) async fn receive(
        &self,
        mut messages: Streaming<v1::UploadRequest>,
    ) -> Result<v1::UploadResponse, Status> {
        let first = messages.message().await?.unwrap_or_default();
        let digest: Digest = first
            .sha256
            .parse()
            .map_err(|invalid: Invalid| error(invalid.at("sha256")))?;
        limits::size(
            "the upload (limits.file_size)",
            first.size_bytes,
            self.agent.settings.limits.file_size,
        )
        .map_err(error)?;
        self.agent.host.clear_scratch(Scratch::OldUploads).await;
        let (sender, channel) = mpsc::channel(1);
        let forward = async move {
            let (mut next, mut left) = (Some(first.data), first.size_bytes);
            while let Some(data) = next {
                left = left
                    .checked_sub(data.len() as u64)
                    .ok_or_else(|| error(Invalid::new("the upload is longer than its size_bytes")))?;
                if sender.send(data).await.is_err() {
                    break;
                }
                next = messages.message().await?.map(|message| message.data);
            }
            Ok::<(), Status>(())
        };
        // What was cut short has another digest, and is discarded.
        let store = self.agent.host.receive_upload(
            digest.clone(),
            Box::new(Chunks {
                channel,
                current: io::Cursor::default(),
            }),
        );
        let (forwarded, stored) = self.until_ending(async { tokio::join!(forward, store) }).await?;
        forwarded.and(stored.map_err(error))?;
        Ok(v1::UploadResponse {
            sha256: digest.to_string(),
        })
    }

    pub(super) fn watch(&self, found: Found) -> Stream<v1::WatchOperationResponse> {
        let states = match found {
            Found::Past(operation) => stream::iter([*operation]).boxed(),
            Found::Live(handle) => WatchStream::new(handle.state.subscribe()).boxed(),
        };
        self.while_serving(stream::unfold(Some(states), |states| async move {
            let mut states = states?;
            let operation = states.next().await?;
            let response = v1::WatchOperationResponse {
                operation: Some(v1::Operation::new(&operation, false)),
            };
            Some((Ok(response), operation.ended.is_none().then_some(states)))
        }))
    }

    pub(super) fn events(&self, only: Option<Name>, caller: Caller) -> Stream<v1::WatchEventsResponse> {
        self.while_serving(stream::unfold(
            (self.agent.events(), only, caller),
            |(mut events, only, caller)| async move {
                let event = loop {
                    match events.recv().await {
                        Ok(event) if only.is_none() || event.workspace == only => {
                            if caller.may("events", event.workspace.as_deref()) || !caller.may("events", None) {
                                break event;
                            }
                        }
                        Ok(_) => {}
                        Err(RecvError::Lagged(count)) => {
                            let message = format!("{count} events were lost, because they were not read in time");
                            break Event {
                                time: crate::clock::now(),
                                kind: "lost",
                                workspace: None,
                                operation_id: String::new(),
                                message,
                            };
                        }
                        Err(RecvError::Closed) => return None,
                    }
                };
                let Event {
                    time,
                    kind,
                    workspace,
                    operation_id,
                    message,
                } = event;
                let workspace = workspace.as_deref().unwrap_or_default().to_owned();
                let event = Some(v1::Event {
                    time: Some(timestamp(time)),
                    kind: kind.to_owned(),
                    workspace,
                    operation_id,
                    message,
                });
                let item = caller
                    .check("events", None)
                    .map(|()| v1::WatchEventsResponse { event })
                    .map_err(error);
                Some((item, (events, only, caller)))
            },
        ))
    }

    pub(super) async fn join_console(
        &self,
        caller: Caller,
        mut keys: Streaming<v1::ConsoleRequest>,
    ) -> Result<Stream<v1::ConsoleResponse>, Status> {
        let first = keys.message().await?.unwrap_or_default();
        let name = parse_name(&first.name)?;
        caller.check("console", Some(&name)).map_err(error)?;
        let state = self
            .agent
            .workspace(name.clone(), &caller)
            .await
            .map_err(error)?
            .1
            .state();
        if !state.is_active() {
            return Err(error(Problem::wrong_state(format!(
                "`{name}` is {state}; start it first, or see `hostler logs {name}`"
            ))));
        }
        let port = self
            .agent
            .host
            .open_serial_port(&name, first.take_over)
            .await
            .map_err(|why| match why.kind() {
                HostErrorKind::Failed => error(Problem::wrong_state(format!(
                    "{why}; if somebody else has the console, pass --take-over"
                ))),
                _ => error(why),
            })?;
        tracing::info!(workspace = %name, %caller, "joined the serial console");
        let allowed = move || caller.check("console", Some(&name)).map_err(error);
        let (input, may_type) = (port.input, allowed.clone());
        tokio::spawn(async move {
            let mut data = first.data;
            while may_type().is_ok() && input.send(data).await.is_ok() {
                let Ok(Some(next)) = keys.message().await else { return };
                data = next.data;
            }
        });
        Ok(self.while_serving(
            ReceiverStream::new(port.output).map(move |data| allowed().map(|()| v1::ConsoleResponse { data })),
        ))
    }

    pub(super) async fn logs(
        &self,
        name: Name,
        caller: Caller,
        request: &v1::ReadLogsRequest,
    ) -> Result<Stream<v1::ReadLogsResponse>, Status> {
        let v1::ReadLogsRequest { follow, previous, .. } = *request;
        if follow && previous {
            return Err(error(Invalid::new("the previous boot's log cannot be followed")));
        }
        let (_, seen) = self.agent.workspace(name.clone(), &caller).await.map_err(error)?;
        let log = seen
            .domain
            .as_ref()
            .and_then(|domain| domain.current().console_log.clone());
        let log = log.ok_or_else(|| {
            error(Problem::wrong_state(format!(
                "`{name}` has no serial console that is logged to a file"
            )))
        })?;
        let unreadable = |why: HostError| error(Problem::new(Reason::Internal, with_causes(&why)));
        let part = if previous {
            LogPart::PreviousBoot
        } else {
            LogPart::ThisBoot
        };
        let host = self.agent.host.clone();
        let LogText {
            bytes: all,
            end: offset,
        } = host.read_console_log(&log, part).await.map_err(unreadable)?;
        let so_far: Vec<_> = all
            .chunks(CHUNK)
            .map(|data| Ok(v1::ReadLogsResponse { data: data.to_vec() }))
            .collect();
        let more = stream::unfold(
            (offset, log, name, caller, host),
            move |(mut offset, log, name, caller, host)| async move {
                let data = loop {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    match host.read_console_log(&log, LogPart::Since(offset)).await {
                        Ok(LogText { bytes: data, end }) => {
                            offset = end;
                            if !data.is_empty() {
                                break caller.check("logs", Some(&name)).map(|()| data).map_err(error);
                            }
                        }
                        Err(why) => break Err(unreadable(why)),
                    }
                };
                Some((
                    data.map(|data| v1::ReadLogsResponse { data }),
                    (offset, log, name, caller, host),
                ))
            },
        );
        Ok(self.while_serving(stream::iter(so_far).chain(more.take(if follow { usize::MAX } else { 0 }))))
    }
}
