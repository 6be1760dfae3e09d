//! Other people's text: how it is decoded, and kept harmless where people read it.

use crate::problem::Invalid;

/// Decodes UTF-8, or UTF-16 with a byte-order mark, as Windows tools save it. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<String, Invalid> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = units.as_chunks::<2>();
        char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<Result<_, _>>()
            .ok()
            .filter(|_| odd.is_empty())
    };
    let text: Option<String> = match bytes {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| Invalid::new("the file is not UTF-8 text; save it as UTF-8"))
}

/// Replaces what a terminal or a log would act on (control and text-direction characters) with its escape.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.extend(character.escape_unicode()),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    (candidates.into_iter())
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        // The score is unkind to short words, in which one slip is most of the word.
        .filter(|(score, candidate)| *score > 0.8 || strsim::osa_distance(&word, candidate) == 1)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\nü\u{202e}"), "a\\u{1b}[2J\\nü\\u{202e}");
    }

    #[test]
    fn only_a_close_word_is_suggested() {
        assert_eq!(nearest("cpu", ["memory", "cpus", "cpu_mode"]), Some("cpus"));
        assert_eq!(nearest("dve", ["db", "dev"]), Some("dev"));
        assert_eq!(nearest("zebra", ["memory", "cpus"]), None);
    }
}
