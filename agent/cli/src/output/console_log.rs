//! Makes a guest's console output safe for the user's terminal.
//!
//! Only text, line breaks, tabs and colours pass. Other sequences could set the clipboard or the title, rewrite what
//! is on the screen, or make the terminal type an answer. A sequence or a character may span two chunks.

/// Longer than any real colour sequence.
const LONGEST_PARAMETERS: usize = 64;

#[derive(Default)]
enum State {
    #[default]
    Text,
    Escape,
    /// After `ESC [`, with the parameters so far.
    Control(String),
    /// Inside a title, a clipboard request or the like.
    Payload,
}

pub struct Filter {
    colours: bool,
    state: State,
    /// The start of a character whose end is in the next chunk.
    partial: Vec<u8>,
}

impl Filter {
    pub fn new(colours: bool) -> Self {
        Self {
            colours,
            state: State::Text,
            partial: Vec::new(),
        }
    }

    pub fn pass(&mut self, chunk: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend(chunk);
        if let Some(last) = bytes.utf8_chunks().last()
            && std::str::from_utf8(last.invalid()).is_err_and(|error| error.error_len().is_none())
        {
            self.partial = bytes.split_off(bytes.len() - last.invalid().len());
        }
        let mut safe = String::with_capacity(bytes.len());
        String::from_utf8_lossy(&bytes)
            .chars()
            .for_each(|character| self.take(character, &mut safe));
        // Ctrl-C may come at any time, and must not leave the prompt in the guest's colours.
        if safe.contains('\x1b') {
            safe.push_str("\x1b[0m");
        }
        safe
    }

    fn take(&mut self, character: char, safe: &mut String) {
        self.state = match (std::mem::take(&mut self.state), character) {
            (_, '\x1b') => State::Escape,
            // A sequence that never ends hides one line at most.
            (_, '\n') | (State::Text, '\r' | '\t') => {
                safe.push(character);
                State::Text
            }
            (State::Text, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => State::Text,
            (State::Text, _) => {
                safe.extend(Some(character).filter(|character| !character.is_control()));
                State::Text
            }
            (State::Escape, '[') => State::Control(String::new()),
            (State::Escape, ']' | 'P' | 'X' | '^' | '_') => State::Payload,
            (State::Escape, ' '..='/') => State::Escape,
            (State::Control(mut parameters), ' '..='?') if parameters.len() < LONGEST_PARAMETERS => {
                parameters.push(character);
                State::Control(parameters)
            }
            (State::Control(parameters), 'm') => {
                if self.colours
                    && parameters
                        .chars()
                        .all(|character| matches!(character, '0'..='9' | ';' | ':'))
                {
                    safe.push_str(&format!("\x1b[{parameters}m"));
                }
                State::Text
            }
            (State::Escape | State::Control(_), _) | (State::Payload, '\x07') => State::Text,
            (State::Payload, _) => State::Payload,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str =
        "\x1bc\x1b[2J\x1b[6na\x1b]52;c;aGk=\x07é\x1bP$q\x1b\\b\u{9b}\x05\x1b(0\x1b[>4;2m\x1b]0;x\n\x1b[32mok\r\n";

    #[test]
    fn only_text_and_colours_pass() {
        assert_eq!(Filter::new(true).pass(HOSTILE.as_bytes()), "aéb\n\x1b[32mok\r\n\x1b[0m");
    }

    #[test]
    fn it_does_not_matter_where_a_chunk_ends() {
        for cut in 0..HOSTILE.len() {
            let mut filter = Filter::new(false);
            let (first, second) = HOSTILE.as_bytes().split_at(cut);
            assert_eq!(filter.pass(first) + &filter.pass(second), "aéb\nok\r\n", "cut at {cut}");
        }
    }

    #[test]
    fn a_raw_eight_bit_control_does_not_reach_the_terminal() {
        assert_eq!(Filter::new(true).pass(b"\x9b2J"), "\u{fffd}2J");
    }
}
