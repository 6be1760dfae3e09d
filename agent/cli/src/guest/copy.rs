//! `hostler cp`: copies one file into a guest or out of it, through its guest agent.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::text::printable;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::location::Location;
use crate::args::{Globals, examples};
use crate::connect::connect;
use crate::failure::{Exit, Failure};
use crate::output::meter::Meter;
use crate::output::{self, words};

/// The agent passes on so much at a time.
const PIECE: u64 = 96 << 10;
const PERMISSIONS: u32 = 0o777;

/// Copy a file into a guest or out of it, through its guest agent
///
/// It needs no network. The copy gets its name only once it is whole. In a guest, a new file belongs to the owner of
/// its folder. For folders, and for speed, use scp or rsync with `hostler ssh-config`.
#[derive(Args)]
#[command(after_help = examples(&["hostler cp notes.txt dev:/home/debian/", "hostler cp dev:/var/log/cloud-init.log ."]))]
pub struct Copy {
    /// A file of this machine, or NAME:/PATH in a guest
    source: Location,
    /// A file or a folder on the other side
    destination: Location,
}

impl Copy {
    pub async fn run(self, globals: &Globals) -> Result<(), Failure> {
        let copied = match (self.source, self.destination) {
            (Location::Local(file), Location::Guest(name, path)) => copy_in(&file, &name, &path, globals).await?,
            (Location::Guest(name, path), Location::Local(file)) => {
                until_signalled(copy_out(&name, &path, &file, globals)).await?
            }
            _ => return Err(Failure::usage("just one of the two must be in a guest, as NAME:/PATH")),
        };
        if globals.json {
            return output::json(&copied);
        }
        let size = words::size(Some(copied.size_bytes));
        output::print(format!("copied {size} to {}\n", printable(&copied.path)))
    }
}

async fn copy_in(source: &Path, name: &Name, path: &str, globals: &Globals) -> Result<v1::WriteFileResponse, Failure> {
    let unreadable = |error| Failure::usage(format!("cannot read {}: {error}", source.display()));
    let metadata = fs::metadata(source).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(not_a_file(source));
    }
    let mut file = tokio::fs::File::open(source).await.map_err(unreadable)?;
    let size = metadata.len();
    let first = v1::WriteFileRequest {
        name: name.to_string(),
        path: path.to_owned(),
        file_name: source.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        mode: metadata.permissions().mode() & PERMISSIONS,
        size_bytes: size,
        data: Vec::new(),
    };
    let (pieces, requests) = mpsc::channel(2);
    pieces.try_send(first).expect("a new channel has room");

    let sending = async move {
        let (mut meter, mut sent) = (Meter::default(), 0);
        loop {
            let mut data = Vec::new();
            let length = (&mut file).take(PIECE).read_to_end(&mut data).await?;
            let piece = v1::WriteFileRequest {
                data,
                ..Default::default()
            };
            // If the call has ended, its reply says why.
            if length == 0 || pieces.send(piece).await.is_err() {
                return io::Result::Ok(());
            }
            sent += length as u64;
            meter.show("copying", sent, size);
        }
    };
    let mut client = connect(globals).await?;
    let call = client.write_file(ReceiverStream::new(requests));
    tokio::select! {
        Err(error) = sending => Err(unreadable(error)),
        reply = call => Ok(reply?.into_inner()),
    }
}

async fn copy_out(
    name: &Name,
    path: &str,
    destination: &Path,
    globals: &Globals,
) -> Result<v1::WriteFileResponse, Failure> {
    let target = local_target(destination, path)?;
    let unwritable = |error| Failure::new(Exit::Failed, format!("cannot write {}: {error}", target.display()));
    let request = v1::ReadFileRequest {
        name: name.to_string(),
        path: path.to_owned(),
    };
    let mut pieces = connect(globals).await?.read_file(request).await?.into_inner();
    let first = pieces.message().await?.unwrap_or_default();

    // The umask applies to a new file, as it does with cp.
    let mut temporary = tempfile::Builder::new()
        .prefix(".hostler-")
        .suffix(".part")
        .permissions(Permissions::from_mode(first.mode & PERMISSIONS))
        .tempfile_in(target.parent().unwrap_or(Path::new(".")))
        .map_err(unwritable)?;
    if let Ok(replaced) = fs::metadata(&target) {
        let kept = temporary.as_file().set_permissions(replaced.permissions());
        kept.map_err(unwritable)?;
    }
    let (mut meter, mut received) = (Meter::default(), 0);
    while let Some(piece) = pieces.message().await? {
        temporary.as_file_mut().write_all(&piece.data).map_err(unwritable)?;
        received += piece.data.len() as u64;
        meter.show("copying", received, first.size_bytes);
    }
    temporary.as_file().sync_all().map_err(unwritable)?;
    temporary.persist(&target).map_err(|failed| unwritable(failed.error))?;
    Ok(v1::WriteFileResponse {
        path: target.display().to_string(),
        size_bytes: received,
    })
}

/// The file that `destination` means. Its name is never the guest's choice.
fn local_target(destination: &Path, guest_path: &str) -> Result<PathBuf, Failure> {
    let mut target = destination.to_owned();
    let is_meant_as_folder = destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    if destination.is_dir() || is_meant_as_folder {
        target.push(Path::new(guest_path).file_name().unwrap_or_default());
    }
    if target.is_symlink() {
        let followed = target.canonicalize();
        target = followed.map_err(|_| not_a_file(&target))?;
    }
    // A device such as /dev/null must not be replaced.
    if target.exists() && !target.is_file() {
        return Err(not_a_file(&target));
    }
    Ok(target)
}

fn not_a_file(path: &Path) -> Failure {
    let path = path.display();
    Failure::usage(format!(
        "{path} is not a regular file, and `cp` copies nothing else; for a folder, use scp with `hostler ssh-config`"
    ))
}

/// A signal would end the process where it is, and leave the temporary file behind.
async fn until_signalled<T>(copy: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let listen =
        |kind| signal(kind).map_err(|error| Failure::new(Exit::Failed, format!("cannot catch signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut hangup = listen(SignalKind::hangup())?;
    tokio::select! {
        result = copy => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    Err(Failure::new(Exit::Failed, "interrupted; nothing was copied"))
}
