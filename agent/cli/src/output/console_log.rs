//! Makes a guest's console output safe for the user's terminal.
//!
//! Only text, line breaks, tabs and colours pass. Other sequences could set the clipboard or the title, rewrite what
//! is on the screen, or make the terminal type an answer. A sequence or a character may span two chunks.

use anstyle_parse::{Params, Parser, Perform};

/// The parser keeps the whole of a title or a clipboard request in memory, so one that is longer than this is cut off.
const LONGEST_SEQUENCE: usize = 1 << 20;
const RESET_COLOURS: &str = "\x1b[0m";

pub struct Filter {
    colours: bool,
    /// Replaces stray bytes before the parser sees them. On its own it would drop the character that follows one.
    decoder: encoding_rs::Decoder,
    parser: Parser,
    /// How many bytes in a row the parser has taken without anything being shown.
    hidden_bytes: usize,
}

impl Filter {
    pub fn new(colours: bool) -> Self {
        Self {
            colours,
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            parser: Parser::default(),
            hidden_bytes: 0,
        }
    }

    pub fn pass(&mut self, chunk: &[u8]) -> String {
        let mut screen = Screen {
            allows_colours: self.colours,
            was_coloured: false,
            text: String::new(),
        };
        for byte in self.decode(chunk).bytes() {
            // A sequence that never ends hides one line at most.
            if byte == b'\n' || self.hidden_bytes > LONGEST_SEQUENCE {
                self.parser = Parser::default();
                self.hidden_bytes = 0;
            }
            let shown_before = screen.text.len();
            self.parser.advance(&mut screen, byte);
            if screen.text.len() == shown_before {
                self.hidden_bytes += 1;
            } else {
                self.hidden_bytes = 0;
            }
        }
        // Ctrl-C may come at any time, and must not leave the prompt in the guest's colours.
        if screen.was_coloured {
            screen.text.push_str(RESET_COLOURS);
        }
        screen.text
    }

    fn decode(&mut self, chunk: &[u8]) -> String {
        let room = self.decoder.max_utf8_buffer_length(chunk.len());
        let mut text = String::with_capacity(room.expect("a chunk is far smaller than the address space"));
        let is_last = false;
        // With that much room, the decoder always takes the whole chunk.
        let _ = self.decoder.decode_to_string(chunk, &mut text, is_last);
        text
    }
}

/// Collects what may be shown. The parser drops every kind of sequence that has no method here.
struct Screen {
    allows_colours: bool,
    was_coloured: bool,
    text: String,
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        let changes_direction = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if !character.is_control() && !changes_direction {
            self.text.push(character);
        }
    }

    fn execute(&mut self, control: u8) {
        if matches!(control, b'\n' | b'\r' | b'\t') {
            self.text.push(char::from(control));
        }
    }

    fn csi_dispatch(&mut self, parameters: &Params, intermediates: &[u8], overflowed: bool, action: u8) {
        let sets_colours = action == b'm' && intermediates.is_empty() && !overflowed;
        if sets_colours && self.allows_colours {
            let parameters: Vec<String> = parameters.iter().map(parameter_text).collect();
            self.text += &format!("\x1b[{}m", parameters.join(";"));
            self.was_coloured = true;
        }
    }
}

/// One parameter with its parts, such as `38:5:208`.
fn parameter_text(parts: &[u16]) -> String {
    let parts: Vec<String> = parts.iter().map(u16::to_string).collect();
    parts.join(":")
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

    #[test]
    fn colours_with_several_parameters_pass_whole() {
        let coloured = "\x1b[1;38;5;208;48:5:17mok";
        assert_eq!(
            Filter::new(true).pass(coloured.as_bytes()),
            format!("{coloured}{RESET_COLOURS}")
        );
    }

    #[test]
    fn a_title_without_an_end_or_a_line_break_is_not_kept_for_ever() {
        let mut filter = Filter::new(true);
        assert_eq!(filter.pass(b"\x1b]0;"), "");
        filter.pass(&vec![b'x'; LONGEST_SEQUENCE]);
        assert_eq!(filter.pass(b"shown"), "shown");
    }
}
