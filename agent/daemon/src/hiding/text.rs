//! Finds the names of workspaces in a message, and takes them out.
//!
//! A workspace may be called `dev` or `disk`, so not every word that spells a name is one. A message is about a
//! workspace if it quotes the name, calls it a domain, or has the path of its folder. Only then is the name taken out,
//! wherever that message has it.

use std::ops::Range;

use hostler_core::folder_name::PREFIX_IN_STORAGE;
use hostler_core::names::Name;

/// Stands for a name, or for a path that has the name in it.
pub const HIDDEN: &str = "(hidden)";

/// Hostler quotes with the first, and libvirt with the second.
const QUOTES: [char; 2] = ['`', '\''];
/// The words after which quoted text is the name of a workspace or a domain.
const WORKSPACE_NOUNS: [&str; 2] = ["domain", "workspace"];
/// The words after which it is something else, even if a workspace has the same name.
const OTHER_NOUNS: [&str; 16] = [
    "ISO", "ceiling", "class", "disk", "effect", "image", "iso", "label", "network", "no", "plugin", "policy", "pool",
    "secret", "serial", "use",
];
/// The programs whose commands are quoted as remedies.
const PROGRAMS: [&str; 2] = ["hostler ", "virsh "];

/// A part of a message that is, or may be, the name of a workspace or a domain.
#[derive(Debug, PartialEq)]
pub enum Candidate<'a> {
    /// The message says that it is one. That holds even after the workspace is gone.
    Certain(&'a str),
    /// It is one if the host has something of that name.
    Possible(&'a str),
}

/// `workspaces_folder` is where the state folder keeps the folders of workspaces.
pub fn candidates<'a>(text: &'a str, workspaces_folder: &str) -> Vec<Candidate<'a>> {
    let mut found = Vec::new();
    for quote in QUOTES {
        // Every piece between two quotes counts, since a quote in a path would swap the inner and the outer ones.
        let pieces: Vec<&str> = text.split(quote).collect();
        for window in pieces.windows(3) {
            found.extend(quoted(window[0], window[1]));
        }
        found.extend(with_quotes_inside(text, quote).map(Candidate::Possible));
    }
    found.extend(words_after(text, &format!("{workspaces_folder}/")).map(Candidate::Certain));
    found.extend(words_after(text, &format!("/{PREFIX_IN_STORAGE}")).map(Candidate::Possible));
    found.extend(words_after(text, "domain ").map(Candidate::Possible));
    found
}

fn quoted<'a>(before: &str, inside: &'a str) -> Vec<Candidate<'a>> {
    let noun = before.strip_suffix(' ').and_then(|rest| rest.rsplit(' ').next());
    let noun = noun.unwrap_or_default();
    if PROGRAMS.iter().any(|program| inside.starts_with(program)) {
        let arguments = inside.split(' ').skip(2);
        arguments.map(Candidate::Possible).collect()
    } else if WORKSPACE_NOUNS.contains(&noun) {
        vec![Candidate::Certain(inside)]
    } else if OTHER_NOUNS.contains(&noun) {
        Vec::new()
    } else {
        vec![Candidate::Possible(inside)]
    }
}

/// The name of an adopted domain may itself have quotes, so it may end at any of the next ones.
fn with_quotes_inside(text: &str, quote: char) -> impl Iterator<Item = &str> {
    text.match_indices(quote).flat_map(move |(opening, _)| {
        let rest = &text[opening + quote.len_utf8()..];
        let closings = rest.match_indices(quote).map(|(closing, _)| closing);
        let in_reach = closings.take_while(|closing| *closing <= Name::LONGEST);
        in_reach.skip(1).map(|closing| &rest[..closing])
    })
}

fn words_after<'a>(text: &'a str, lead: &str) -> impl Iterator<Item = &'a str> {
    let ends = text.match_indices(lead).map(|(start, lead)| start + lead.len());
    let words = ends.map(|end| text[end..].split(|it| !is_in_name(it)).next().unwrap_or_default());
    words.map(without_full_stop)
}

/// The words of a text that could be names. The parts of a path are none.
pub fn plain_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it| !is_in_path(it));
    words.filter(|word| !word.contains('/')).map(without_full_stop)
}

/// Replaces `name`, and each path that has it as a part. A longer name for which `is_visible` holds stays.
pub fn without_name(text: &str, name: &str, is_visible: impl Fn(&str) -> bool) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(name) {
        let place = start..start + name.len();
        let is_part_of_a_word = widened(text, &place, char::is_alphanumeric) != place;
        let whole_name = without_full_stop(&text[widened(text, &place, is_in_name)]);
        let whole_name = whole_name.strip_prefix(PREFIX_IN_STORAGE).unwrap_or(whole_name);
        if start < copied || is_part_of_a_word || is_visible(whole_name) {
            continue;
        }
        let path = widened(text, &place, is_in_path);
        result.push_str(&text[copied..path.start.max(copied)]);
        result.push_str(HIDDEN);
        copied = path.end;
    }
    result + &text[copied..]
}

/// `place` with the characters on both sides of it for which `belongs` holds.
fn widened(text: &str, place: &Range<usize>, belongs: fn(char) -> bool) -> Range<usize> {
    let start = text[..place.start].trim_end_matches(belongs).len();
    let end = text.len() - text[place.end..].trim_start_matches(belongs).len();
    start..end
}

fn without_full_stop(word: &str) -> &str {
    word.trim_end_matches('.')
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || "._-".contains(character)
}

fn is_in_path(character: char) -> bool {
    is_in_name(character) || character == '/'
}
