//! Writes to standard output and standard error. Nothing here panics on a closed pipe.

use std::io::{self, Write};

use serde::Serialize;

use crate::failure::{Exit, Failure};

/// Writes to standard output. When the reader has gone, as with `| head`, the command ends quietly with 0.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_ref()).and_then(|()| stdout.flush());
    written.map_err(|error| {
        let exit = match error.kind() {
            io::ErrorKind::BrokenPipe => Exit::Done,
            _ => Exit::Failed,
        };
        Failure::new(exit, format!("cannot write to standard output: {error}"))
    })
}

/// Prints a reply as indented JSON.
pub fn json(reply: &impl Serialize) -> Result<(), Failure> {
    print_encoded(serde_json::to_string_pretty(reply))
}

/// Prints one message of a stream as one line of JSON.
pub fn json_line(reply: &impl Serialize) -> Result<(), Failure> {
    print_encoded(serde_json::to_string(reply))
}

fn print_encoded(encoded: serde_json::Result<String>) -> Result<(), Failure> {
    let json = encoded.map_err(|error| {
        let message = format!("cannot write the reply as JSON ({error}); upgrade hostler to the agent's version");
        Failure::new(Exit::Failed, message)
    })?;
    print(escape_controls(&json) + "\n")
}

/// JSON lets C1 controls and direction marks stand as they are. Escaped, they mean the same and move no cursor.
fn escape_controls(json: &str) -> String {
    let mut safe = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// Writes text that is already safe to standard error. With nobody there to read it, the command goes on.
pub fn eprint(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use hostler_core::text::printable;

    use super::*;

    #[test]
    fn json_keeps_its_meaning_and_loses_its_control_characters() {
        let text = "\u{1b}[2J\u{9b}2J\u{202e}é";
        let encoded = escape_controls(&serde_json::to_string(text).unwrap());
        assert_eq!(printable(&encoded), encoded);
        assert_eq!(serde_json::from_str::<String>(&encoded).unwrap(), text);
    }
}
