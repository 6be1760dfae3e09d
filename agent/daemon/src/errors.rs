//! The one place where an error and its causes become a sentence.

use std::error::Error;

use hostler_core::text::printable;

/// The error's message and then that of each cause, on one line that is safe to print.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let messages: Vec<String> = chain.map(ToString::to_string).collect();
    printable(&messages.join(": "))
}
