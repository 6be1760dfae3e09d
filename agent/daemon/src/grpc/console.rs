//! A guest's serial console: joining it, and reading its log.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hostler_api::v1;
use hostler_core::names::{HostPath, Name};
use hostler_core::problem::{Invalid, Problem, Reason};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::reply::{Stream, error};
use crate::access::{Caller, Permit};
use crate::errors::with_causes;
use crate::host::{Host, LogPart, LogText, SerialPort};
use crate::operations::Session;
use crate::operations::views::Views;

/// The most of a log that one message holds.
const CHUNK: usize = 256 << 10;
/// How often a log that is followed is read again.
const POLL: Duration = Duration::from_millis(100);

/// `first` came with the message that named the workspace, and `keys` are the rest.
pub fn join(
    port: SerialPort,
    session: Session,
    permit: Permit,
    first: Vec<u8>,
    mut keys: Streaming<v1::ConsoleRequest>,
) -> Stream<v1::ConsoleResponse> {
    let pass_keys_on = async move {
        let mut typed = first;
        while port.input.send(typed).await.is_ok() {
            let Ok(Some(next)) = keys.message().await else {
                return;
            };
            typed = next.data;
        }
    };
    // The port closes with its input, so a caller that is withdrawn loses it even if it has stopped reading.
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = permit.withdrawn() => {}
            () = pass_keys_on => {}
        }
        drop(session);
    });
    let output = ReceiverStream::new(port.output).map(|data| Ok(v1::ConsoleResponse { data }));
    output.boxed()
}

pub async fn read_log(
    host: Arc<dyn Host>,
    views: &Views,
    name: Name,
    caller: &Caller,
    request: &v1::ReadLogsRequest,
) -> Result<Stream<v1::ReadLogsResponse>, Problem> {
    if request.follow && request.previous {
        return Err(Invalid::new("the previous boot's log cannot be followed").into());
    }
    let (_, observed) = views.workspace(name.clone(), caller).await?;
    let Some(log) = observed.domain.and_then(|domain| domain.current().console_log.clone()) else {
        let why = format!("`{name}` has no serial console that is logged to a file");
        return Err(Problem::wrong_state(why));
    };
    let part = if request.previous {
        LogPart::PreviousBoot
    } else {
        LogPart::ThisBoot
    };
    let text = read(&*host, &log, part).await?;
    let chunks = text
        .bytes
        .chunks(CHUNK)
        .map(|chunk| Ok(v1::ReadLogsResponse { data: chunk.to_vec() }));
    let so_far = stream::iter(chunks.collect::<Vec<_>>());
    if !request.follow {
        return Ok(so_far.boxed());
    }
    let follower = LogFollower {
        host,
        log,
        offset: text.end,
    };
    let more = stream::unfold(follower, |mut follower| async move {
        let data = follower.next().await.map_err(error);
        Some((data.map(|data| v1::ReadLogsResponse { data }), follower))
    });
    Ok(so_far.chain(more).boxed())
}

async fn read(host: &dyn Host, log: &HostPath, part: LogPart) -> Result<LogText, Problem> {
    let text = host.read_console_log(log, part).await;
    text.map_err(|failure| Problem::new(Reason::Internal, with_causes(&failure)))
}

struct LogFollower {
    host: Arc<dyn Host>,
    log: HostPath,
    offset: u64,
}

impl LogFollower {
    /// Waits until the log has grown.
    async fn next(&mut self) -> Result<Vec<u8>, Problem> {
        loop {
            tokio::time::sleep(POLL).await;
            let text = read(&*self.host, &self.log, LogPart::Since(self.offset)).await?;
            self.offset = text.end;
            if !text.bytes.is_empty() {
                return Ok(text.bytes);
            }
        }
    }
}
