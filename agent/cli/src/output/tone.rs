//! What a piece of text means to the reader, and the colour that shows it.

use console::Style;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Caution,
    Bad,
}

/// Where text is going. Each stream is coloured only if it is a terminal itself.
#[derive(Clone, Copy, Default)]
pub enum Destination {
    #[default]
    Stdout,
    Stderr,
}

impl Tone {
    /// Colours only a terminal, and honours `NO_COLOR`.
    pub(super) fn paint(self, text: &str, destination: Destination) -> String {
        let style = match destination {
            Destination::Stdout => Style::new(),
            Destination::Stderr => Style::new().for_stderr(),
        };
        let style = match self {
            Self::Plain => return text.to_owned(),
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Caution => style.yellow(),
            Self::Bad => style.red().bold(),
        };
        style.apply_to(text).to_string()
    }
}
