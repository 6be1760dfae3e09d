//! Other people's text: how it is decoded, and kept harmless where people read it.

use super::invalid::Invalid;

/// Decodes UTF-8, or UTF-16 with a byte-order mark, as Windows tools save it. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<String, Invalid> {
    let (text, _encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    // UTF-32, and UTF-16 without a mark, decode without an error, but to text that is full of NULs.
    if had_errors || text.contains('\0') {
        return Err(Invalid::new("the file is not UTF-8 text; save it as UTF-8"));
    }
    Ok(text.into_owned())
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

/// Such as "disks (home, db) and snapshots (first)". An empty list is left out.
pub fn named_lists(lists: &[(&str, &[&str])]) -> String {
    let present = lists.iter().filter(|(_, items)| !items.is_empty());
    let parts: Vec<String> = present
        .map(|(name, items)| format!("{name} ({})", items.join(", ")))
        .collect();
    parts.join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        let files: [&[u8]; 4] = [
            b"a\xc3\xa9",
            b"\xef\xbb\xbfa\xc3\xa9",
            b"\xff\xfea\0\xe9\0",
            b"\xfe\xff\0a\0\xe9",
        ];
        for bytes in files {
            assert_eq!(decode(bytes).unwrap(), "aé", "{bytes:?}");
        }
    }

    #[test]
    fn other_encodings_and_broken_text_are_refused() {
        let files: [(&str, &[u8]); 5] = [
            ("Latin-1", b"a\xe9"),
            ("UTF-16 without a mark", b"a\0b\0"),
            ("UTF-16 that is cut short", b"\xff\xfea\0b"),
            ("half a surrogate pair", b"\xff\xfe\0\xd8a\0"),
            ("UTF-32", b"\xff\xfe\0\0a\0\0\0"),
        ];
        for (what, bytes) in files {
            let message = decode(bytes).expect_err(what).to_string();
            assert_eq!(message, "the file is not UTF-8 text; save it as UTF-8");
        }
    }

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
