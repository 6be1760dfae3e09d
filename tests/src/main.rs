//! `hostler-lab`: runs a command inside a fresh session lab, then removes the lab.

use std::io::IsTerminal;
use std::process::{ExitCode, Stdio};

use hostler_tests::{Agent, Guest, Lab};

const USAGE: &str = "\
Usage: hostler-lab [--system] [--guest VARIABLE=KIND[:MARKER]]... [--] COMMAND [ARGUMENT]...

Runs COMMAND beside a private, unprivileged libvirtd, in an empty folder, with hostler and hostlerd on its PATH.
When it ends, so does everything that it started. It cannot read from the terminal. Under root it runs as nobody.

  --system  Makes it a root libvirtd, in mount and network namespaces of its own. This needs root.
  --guest   Puts the path of a guest's image in VARIABLE. KIND is deaf, boot-sector, linux or debian.

Its environment also has:
  LIBVIRT_DEFAULT_URI   the lab's libvirtd, which virsh uses unasked
  LAB_FILES             the folder it starts in, which holds the images
  LAB_CONFIG            settings for `hostlerd --config`, with LAB_FILES as the allowed path
  HOSTLER_ENDPOINT      where that agent will listen";

/// What decides how output looks, and so is passed on.
const DISPLAY_VARIABLES: [&str; 5] = ["TERM", "COLORTERM", "COLUMNS", "NO_COLOR", "CLICOLOR_FORCE"];

struct Request {
    system: bool,
    guests: Vec<(String, Guest)>,
    program: String,
    arguments: Vec<String>,
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    if words.first().is_some_and(|word| word == "--help" || word == "-h") {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    match parse(words.into_iter()) {
        Ok(request) => run(request),
        Err(problem) => {
            eprintln!("hostler-lab: {problem}\n\n{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn parse(mut words: impl Iterator<Item = String>) -> Result<Request, String> {
    let (mut system, mut guests) = (false, Vec::new());
    let program = loop {
        match words.next() {
            Some(word) if word == "--system" => system = true,
            Some(word) if word == "--guest" => guests.push(parse_guest(&words.next().unwrap_or_default())?),
            Some(word) if word == "--" => break words.next(),
            Some(word) if word.starts_with('-') => return Err(format!("unknown option {word}")),
            word => break word,
        }
    };
    Ok(Request {
        system,
        guests,
        program: program.ok_or("no command given")?,
        arguments: words.collect(),
    })
}

fn parse_guest(text: &str) -> Result<(String, Guest), String> {
    let (variable, guest) = text.split_once('=').ok_or("--guest takes VARIABLE=KIND[:MARKER]")?;
    let (kind, marker) = guest.split_once(':').unwrap_or((guest, guest));
    let guest = match kind {
        "deaf" => Guest::Deaf,
        "boot-sector" => Guest::boot_sector(marker).into(),
        "linux" => Guest::linux(marker).into(),
        "debian" => Guest::Debian,
        _ => return Err(format!("unknown kind of guest {kind:?}")),
    };
    Ok((variable.to_owned(), guest))
}

fn run(request: Request) -> ExitCode {
    let lab = if request.system { Lab::system() } else { Lab::session() };
    lab.install("hostler");
    lab.install("hostlerd");
    let agent = Agent::new(&lab, "");

    let mut command = lab.command(&request.program);
    command
        .args(request.arguments)
        .envs(
            DISPLAY_VARIABLES
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        )
        .envs(
            request
                .guests
                .into_iter()
                .map(|(variable, guest)| (variable, lab.image(guest))),
        )
        .env("LAB_FILES", lab.files())
        .env("LAB_CONFIG", agent.config_path())
        .env("HOSTLER_ENDPOINT", agent.endpoint());
    // The command is in the lab's process group, and reading the terminal from there would suspend it.
    if !std::io::stdin().is_terminal() {
        command.stdin(Stdio::inherit());
    }
    match command.status() {
        Ok(status) => ExitCode::from(status.code().unwrap_or(1) as u8),
        Err(error) => {
            eprintln!("hostler-lab: cannot run {}: {error}", request.program);
            ExitCode::from(127)
        }
    }
}
