//! Recognises what cloud-init prints for the `final_message` of a cloud-config.

use wildmatch::WildMatch;

/// Only so much of a line is compared, which bounds the work for each line of a console.
const LONGEST_PATTERN: usize = 200;

/// The line of the message that has the most fixed text.
pub struct FinalMessage(WildMatch);

impl FinalMessage {
    /// `None` if the template has no fixed text, and so would match any line.
    pub fn of_template(template: &str) -> Option<Self> {
        let fixed_text = |pattern: &String| pattern.chars().filter(|it| it.is_alphanumeric()).count();
        let lines = template.lines().map(str::trim);
        let printed = lines.filter(|line| !line.starts_with("## template:") && !line.contains("{%"));
        let best = printed.map(pattern_of).max_by_key(fixed_text)?;
        (fixed_text(&best) > 0).then(|| Self(WildMatch::new(&best)))
    }

    /// The whole line must match, since a message such as "done" is also part of what other programs print.
    pub fn is(&self, line: &str) -> bool {
        // journald puts the time and `cloud-init[PID]: ` in front.
        let after_prefix = line.split_once("]: ").map(|(_, message)| message);
        self.0.matches(line.trim()) || after_prefix.is_some_and(|message| self.0.matches(message.trim()))
    }
}

/// Puts a `*` for each `$name`, `${name}` and `{{ name }}`.
fn pattern_of(line: &str) -> String {
    let mut pattern = String::new();
    let mut rest = line;
    while let Some(character) = rest.chars().next() {
        if pattern.len() >= LONGEST_PATTERN {
            return pattern + "*";
        }
        if let Some(after) = after_variable(rest) {
            pattern.push('*');
            rest = after;
        } else {
            pattern.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    pattern
}

/// What follows the variable at the start of `text`, if one is there.
fn after_variable(text: &str) -> Option<&str> {
    for (opening, closing) in [("{{", "}}"), ("${", "}")] {
        if let Some(inside) = text.strip_prefix(opening) {
            return Some(inside.split_once(closing)?.1);
        }
    }
    let name = text.strip_prefix('$')?;
    Some(name.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_known_whatever_its_variables_hold() {
        let templates = [
            "Up after $UPTIME seconds",
            "Up after ${uptime} seconds",
            "## template: jinja\nUp after {{ uptime }} seconds",
            "====\n  Up after $uptime seconds\n$version\n",
        ];
        for template in templates {
            let message = FinalMessage::of_template(template).unwrap();
            assert!(
                message.is("[   9.1] cloud-init[702]: Up after 9.08 seconds\r"),
                "{template}"
            );
            assert!(message.is("Up after 9.08 seconds"), "{template}");
            assert!(!message.is("[   9.1] cloud-init[702]: 22.4.2"), "{template}");
        }
    }

    #[test]
    fn a_part_of_a_line_and_a_message_without_fixed_text_prove_nothing() {
        let message = FinalMessage::of_template("done").unwrap();
        assert!(!message.is("cloud-init[702]: Reading package lists... done"));
        assert!(FinalMessage::of_template("$version - $uptime").is_none());
    }

    #[test]
    fn a_long_message_is_known_by_its_start() {
        let long = "é".repeat(1000);
        assert!(FinalMessage::of_template(&long).unwrap().is(&long));
    }
}
