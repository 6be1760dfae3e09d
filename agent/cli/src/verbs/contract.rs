//! What the arguments of every verb provide.

use hostler_core::problem::Invalid;

use crate::args::{ChangeFlags, Targets};
use crate::change::Request;

pub trait VerbArgs {
    type Message: Into<Request>;

    fn flags(&self) -> &ChangeFlags;

    /// The request without the fields that all verbs share. Bad input fails here, before any connection.
    fn request(&self) -> Result<Self::Message, Invalid>;
}

/// A verb that takes many workspaces. Its [`VerbArgs::request`] has no name.
pub trait ManyVerbArgs: VerbArgs<Message: Clone> {
    /// Such as "stopped".
    const DEED: &'static str;

    fn targets(&self) -> &Targets;

    fn for_workspace(request: Self::Message, name: String) -> Self::Message;

    /// Whether a selector that matches nothing is a success.
    fn may_find_none(&self) -> bool {
        false
    }
}

pub fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// The arguments of one verb, from the words that follow it.
#[cfg(test)]
pub fn parsed<T: clap::Args>(line: &str) -> T {
    let command = T::augment_args(clap::Command::new("verb").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(line.split(' ')).unwrap()).unwrap()
}
