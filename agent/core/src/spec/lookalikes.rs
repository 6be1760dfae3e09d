//! Characters that come along when text is copied from a web page or a chat, and that look like those which TOML, YAML
//! and JSON are made of. A parser's own message about one of them does not help, since the line looks right.

/// What the character is, and what to do about it. `None` for an ordinary one.
fn describe(character: char) -> Option<String> {
    let (what, fix) = match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "replace it with an ordinary space"),
        '\u{2000}'..='\u{200a}' | '\u{3000}' => ("a typographic space", "replace it with an ordinary space"),
        '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}' => ("an invisible character", "remove it"),
        '\u{2018}'..='\u{201e}' => ("a typographic quotation mark", "replace it with a straight one"),
        _ => return None,
    };
    Some(format!("{what} (U+{:04X}); {fix}", u32::from(character)))
}

/// The part of a line that is no value: all before the value begins. A comment has none.
fn structure_of(line: &str) -> &str {
    let is_in_value = |character: char| !character.is_ascii_whitespace() && describe(character).is_none();
    if line.trim_start_matches([' ', '\t']).starts_with('#') {
        return "";
    }
    let after_key = match line.find([':', '=']) {
        Some(separator) => separator + 1,
        None => line.len() - line.trim_start_matches([' ', '-']).len(),
    };
    let gap = line[after_key..].find(is_in_value);
    &line[..gap.map_or(line.len(), |gap| after_key + gap)]
}

/// Names the first lookalike that stands where a text's structure is, such as "line 3 has a no-break space ...".
pub fn in_structure(text: &str) -> Option<String> {
    let mut lines = text.lines().zip(1..);
    lines.find_map(|(line, number): (&str, usize)| {
        let found = structure_of(line).chars().find_map(describe)?;
        Some(format!("line {number} has {found}"))
    })
}

/// Names what a copy has brought into the line with that number, which a parser has rejected.
pub fn in_line(text: &str, number: usize) -> Option<String> {
    let line = line_of(text, number)?;
    if line.starts_with("```") {
        return Some(format!(
            "line {number} is the fence of a Markdown code block; remove it"
        ));
    }
    let found = line.chars().find_map(describe)?;
    Some(format!("line {number} has {found}"))
}

/// Says so if the line with that number, which YAML's parser has rejected, is indented with a tab.
pub fn tab_in_yaml(text: &str, number: usize) -> Option<String> {
    let mut indentation = line_of(text, number)?
        .chars()
        .take_while(|character| " \t-".contains(*character));
    let has_tab = indentation.any(|character| character == '\t');
    has_tab.then(|| format!("line {number} is indented with a tab, which YAML does not allow; use spaces"))
}

fn line_of(text: &str, number: usize) -> Option<&str> {
    text.lines().nth(number.checked_sub(1)?)
}
