//! What a caller finds in a guest: a port that echoes, a few programs, and the folder `/tmp`.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hostler_core::domain::Definition;
use hostler_core::session::GuestCommand;
use hostlerd::host::inside::{
    ConnectError, Connection, Finished, GuestError, GuestFile, GuestReader, GuestWriter, NewGuestFile,
};

use super::Machine;
use super::guest::Guest;

/// The one port on which a guest listens for callers.
const ECHO_PORT: u16 = 7;
const FOLDER: &str = "/tmp";

struct CopiedFile {
    mode: u32,
    bytes: Vec<u8>,
}

/// The files that callers have written, by their paths.
#[derive(Clone, Default)]
pub struct CopiedFiles(Arc<Mutex<BTreeMap<String, CopiedFile>>>);

pub fn connect(
    machine: &Machine,
    name: &str,
    live: &Definition,
    port: NonZeroU16,
) -> Result<Box<dyn Connection>, ConnectError> {
    if live.interfaces.is_empty() {
        return Err(ConnectError::NoRoute);
    }
    if !machine.domains.active_guest(name).is_some_and(Guest::is_up) {
        return Err(ConnectError::NoAnswer);
    }
    if port.get() != ECHO_PORT {
        return Err(ConnectError::Refused);
    }
    let (near, far) = tokio::io::duplex(4096);
    tokio::spawn(async move {
        let (mut input, mut output) = tokio::io::split(far);
        tokio::io::copy(&mut input, &mut output).await
    });
    Ok(Box::new(near))
}

/// It knows `true`, `false`, `cat` and `echo`.
pub fn run(machine: &Machine, name: &str, command: GuestCommand) -> Result<Finished, GuestError> {
    obeying_guest(machine, name)?;
    let mut finished = Finished::default();
    match &*command.program {
        "true" => {}
        "false" => finished.code = 1,
        "cat" => finished.stdout.bytes = command.input,
        "echo" => finished.stdout.bytes = format!("{}\n", command.arguments.join(" ")).into_bytes(),
        _ => finished.code = 127,
    }
    Ok(finished)
}

pub fn open_file(machine: &Machine, name: &str, path: &str) -> Result<GuestFile, GuestError> {
    let files = obeying_guest(machine, name)?.copied_files.0.lock().unwrap();
    if path == FOLDER {
        return Err(GuestError::NotAFile);
    }
    let file = files.get(path).ok_or(GuestError::Missing)?;
    Ok(GuestFile {
        mode: file.mode,
        size: file.bytes.len() as u64,
        content: Box::new(Reader(file.bytes.clone())),
    })
}

pub fn create_file(machine: &Machine, name: &str, file: &NewGuestFile) -> Result<Box<dyn GuestWriter>, GuestError> {
    let files = obeying_guest(machine, name)?.copied_files.clone();
    let path = match file.path.rsplit_once('/') {
        _ if &*file.path == FOLDER => format!("{FOLDER}/{}", file.name),
        Some((FOLDER, _)) => file.path.to_string(),
        _ => return Err(GuestError::Missing),
    };
    let file = CopiedFile {
        mode: file.mode,
        bytes: Vec::new(),
    };
    Ok(Box::new(Writer { files, path, file }))
}

fn obeying_guest<'a>(machine: &'a Machine, name: &str) -> Result<&'a Guest, GuestError> {
    let guest = machine.domains.active_guest(name).filter(|guest| guest.agent_answers());
    let guest = guest.ok_or_else(|| GuestError::Failed("Guest agent is not responding".to_owned()))?;
    if !guest.behaviour().runs_commands {
        return Err(GuestError::Disabled("guest-exec"));
    }
    Ok(guest)
}

/// The bytes that are still to be read.
struct Reader(Vec<u8>);

#[async_trait]
impl GuestReader for Reader {
    async fn read(&mut self) -> Result<Option<Vec<u8>>, GuestError> {
        let rest = std::mem::take(&mut self.0);
        Ok(Some(rest).filter(|rest| !rest.is_empty()))
    }
}

struct Writer {
    files: CopiedFiles,
    path: String,
    file: CopiedFile,
}

#[async_trait]
impl GuestWriter for Writer {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), GuestError> {
        self.file.bytes.extend(bytes);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<String, GuestError> {
        let mut files = self.files.0.lock().unwrap();
        if let Some(replaced) = files.get(&self.path) {
            self.file.mode = replaced.mode;
        }
        files.insert(self.path.clone(), self.file);
        Ok(self.path)
    }
}
