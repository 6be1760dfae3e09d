//! Label selectors, such as `env=prod,tier in (web,db),!protected`.
//!
//! The client applies a selector itself, to the labels in the agent's listing. So it means the same with every agent.

use std::collections::BTreeMap;
use std::str::FromStr;

use hostler_core::limits;
use hostler_core::names::LabelKey;
use hostler_core::problem::Invalid;
use hostler_core::units::Size;

const LONGEST: Size = Size(64 << 10);
/// These and white space end a key, or a value that is not in quotes.
const PUNCTUATION: &str = ",=!()\"";

/// A workspace matches if it meets every requirement. A selector that was parsed has at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    key: LabelKey,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Present,
    Absent,
    OneOf(Vec<String>),
    /// A workspace without the label passes too.
    NoneOf(Vec<String>),
}

impl Selector {
    /// `KEY` or `KEY=VALUE`, where the value is all that follows the first `=`. `None` if the text is neither.
    pub fn of_one_label(text: &str) -> Option<Self> {
        let (key, test) = match text.split_once('=') {
            Some((key, value)) => (key, Test::OneOf(vec![value.to_owned()])),
            None => (text, Test::Present),
        };
        let key = key.parse().ok()?;
        Some(Self(vec![Requirement { key, test }]))
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|requirement| {
            let held = labels.get(&*requirement.key);
            match &requirement.test {
                Test::Present => held.is_some(),
                Test::Absent => held.is_none(),
                Test::OneOf(values) => held.is_some_and(|held| values.contains(held)),
                Test::NoneOf(values) => held.is_none_or(|held| !values.contains(held)),
            }
        })
    }

    /// Labels that every match has, for `ListWorkspacesRequest`. There an empty value stands for any.
    pub fn needed_labels(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().filter_map(|requirement| {
            let value = match &requirement.test {
                Test::OneOf(values) if values.len() == 1 => values[0].clone(),
                Test::OneOf(_) | Test::Present => String::new(),
                Test::Absent | Test::NoneOf(_) => return None,
            };
            Some((requirement.key.to_string(), value))
        })
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        limits::size("the selector", text.len() as u64, LONGEST)?;
        if text.trim().is_empty() {
            return Err(Invalid::new("the selector is empty; write one such as team=data"));
        }
        let mut reader = Reader { rest: text };
        let mut requirements = vec![reader.requirement()?];
        while reader.take(",") {
            requirements.push(reader.requirement()?);
        }
        if !reader.rest.is_empty() {
            return Err(reader.expected("a comma, or double quotes around the whole value,"));
        }
        Ok(Self(requirements))
    }
}

/// Each of its methods passes over the white space before what it reads.
struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn requirement(&mut self) -> Result<Requirement, Invalid> {
        let is_negated = self.take("!");
        let key = match self.word() {
            "" => return Err(self.expected("a label's key")),
            word => word.parse()?,
        };
        let test = if is_negated { Test::Absent } else { self.test()? };
        Ok(Requirement { key, test })
    }

    fn test(&mut self) -> Result<Test, Invalid> {
        if self.take("!=") {
            // An empty value is refused, or `team!=$UNSET` would select nearly everything.
            return Ok(Test::NoneOf(vec![self.value()?]));
        }
        if self.take("==") || self.take("=") {
            let value = if self.is_at_end_of_requirement() {
                String::new()
            } else {
                self.value()?
            };
            return Ok(Test::OneOf(vec![value]));
        }
        if self.is_at_end_of_requirement() {
            Ok(Test::Present)
        } else if self.take("in") {
            Ok(Test::OneOf(self.values()?))
        } else if self.take("notin") {
            Ok(Test::NoneOf(self.values()?))
        } else {
            Err(self.expected("`=`, `!=`, `in`, `notin` or a comma"))
        }
    }

    fn values(&mut self) -> Result<Vec<String>, Invalid> {
        if !self.take("(") {
            return Err(self.expected("a list of values, such as (a,b),"));
        }
        let mut values = vec![self.value()?];
        while self.take(",") {
            values.push(self.value()?);
        }
        if !self.take(")") {
            return Err(self.expected("a comma or `)`"));
        }
        Ok(values)
    }

    fn value(&mut self) -> Result<String, Invalid> {
        if self.take("\"") {
            let Some((value, rest)) = self.rest.split_once('"') else {
                return Err(Invalid::new("a double quote is not closed"));
            };
            self.rest = rest;
            return Ok(value.to_owned());
        }
        match self.word() {
            "" => Err(self.expected("a value, or \"\" for an empty one,")),
            word => Ok(word.to_owned()),
        }
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|character: char| character.is_whitespace() || PUNCTUATION.contains(character));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    /// Passes over `token` if that comes next.
    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn is_at_end_of_requirement(&self) -> bool {
        self.rest.trim_start().chars().next().is_none_or(|next| next == ',')
    }

    fn expected(&self, what: &str) -> Invalid {
        let next: String = self.rest.trim_start().chars().take(40).collect();
        if next.is_empty() {
            Invalid::new(format!("expected {what} at the end"))
        } else {
            Invalid::new(format!("expected {what} at `{next}`"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKSPACES: [(&str, &[(&str, &str)]); 4] = [
        ("web", &[("env", "prod"), ("tier", "web")]),
        ("db", &[("env", "prod"), ("tier", "db"), ("note", "a, b=c")]),
        ("ci", &[("env", "test"), ("note", "")]),
        ("bare", &[]),
    ];

    fn selected(selector: &Selector) -> String {
        let mut names = Vec::new();
        for (name, labels) in WORKSPACES {
            let labels: BTreeMap<_, _> = labels
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect();
            if !selector.matches(&labels) {
                continue;
            }
            names.push(name);
            for (key, value) in selector.needed_labels() {
                assert!(
                    value.is_empty() || labels[&key] == value,
                    "the agent would leave {name} out"
                );
                assert!(labels.contains_key(&key), "the agent would leave {name} out");
            }
        }
        names.join(" ")
    }

    #[test]
    fn each_kind_of_requirement_selects_its_workspaces() {
        for (text, expected) in [
            ("env=prod", "web db"),
            ("env == prod", "web db"),
            ("env!=prod", "ci bare"),
            ("tier", "web db"),
            ("!tier", "ci bare"),
            ("tier in (db, cache)", "db"),
            ("tier notin(db,cache)", "web ci bare"),
            (" env=prod , tier in (web,db),!note ", "web"),
            ("env=prod,env=test", ""),
            ("note=", "ci"),
            ("note=,env", "ci"),
            (r#"note!="",note"#, "db"),
            (r#"note="a, b=c""#, "db"),
        ] {
            assert_eq!(selected(&text.parse().unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn what_an_unset_variable_or_a_slip_leaves_is_refused() {
        for (text, cause) in [
            ("", "is empty"),
            (" \t", "is empty"),
            (",", "a label's key at `,`"),
            ("env,", "a label's key at the end"),
            ("!", "a label's key"),
            ("=prod", "a label's key"),
            ("env!=", "a value"),
            ("env notin ()", "a value"),
            ("env in (a,)", "a value"),
            ("env in (a", "`)`"),
            ("env in a", "a list of values"),
            ("env!=prod tier=web", "a comma"),
            ("env prod", "`notin`"),
            ("!env=prod", "a comma"),
            ("env=\"prod", "not closed"),
            ("en*v", "not a label key"),
        ] {
            let message = text.parse::<Selector>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
        let long = "a,".repeat(40_000).parse::<Selector>().unwrap_err();
        assert!(long.to_string().contains("over the limit"), "{long}");
    }

    #[test]
    fn the_value_of_one_label_is_all_that_follows_the_equals_sign() {
        let of_one_label = |text| selected(&Selector::of_one_label(text).unwrap());
        assert_eq!(of_one_label("note=a, b=c"), "db");
        assert_eq!(of_one_label("note="), "ci");
        assert_eq!(of_one_label("env=prod,tier=web"), "");
        assert_eq!(Selector::of_one_label("env!=prod"), None);
    }
}
