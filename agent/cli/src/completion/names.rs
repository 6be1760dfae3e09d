//! Prints the names that could end a command line. An adopted domain may have any name, shell syntax included.

use std::time::Duration;

use clap_complete::Shell;
use hostler_api::v1;
use hostler_core::text::printable;
use tokio::time::timeout;

use super::place::{self, Place, Wanted};
use crate::connect::connect;
use crate::failure::{Exit, Failure};
use crate::output;

/// Somebody is waiting at a prompt.
const PATIENCE: Duration = Duration::from_secs(1);

/// Fails if no name belongs there. An agent that does not answer has no names.
pub async fn print_names(shell: Shell, line: &str) -> Result<(), Failure> {
    let Some(place) = place::at_end_of(line) else {
        return Err(Failure::new(Exit::NotFound, "no workspace's name belongs there"));
    };
    let answer = timeout(PATIENCE, ask_agent(&place)).await;
    let names = answer.ok().and_then(Result::ok).unwrap_or_default();
    let offers = names.iter().filter_map(|name| offer(name, shell, &place));
    output::print(offers.map(|offer| offer + "\n").collect::<String>())
}

async fn ask_agent(place: &Place) -> Result<Vec<String>, Failure> {
    let request = v1::ListWorkspacesRequest {
        include_adoptable: place.wanted == Wanted::AdoptableDomain,
        ..Default::default()
    };
    let mut client = connect(&place.globals).await?;
    let reply = client.list_workspaces(request).await?.into_inner();
    let domains = reply.adoptable.unwrap_or_default().domains;
    Ok(match place.wanted {
        Wanted::Workspace => reply.workspaces.into_iter().map(|it| it.name).collect(),
        Wanted::AdoptableDomain => domains.into_iter().map(|it| it.name).collect(),
    })
}

/// The name as the shell's script wants it. `None` if it does not fit the place, or cannot safely be put there.
fn offer(name: &str, shell: Shell, place: &Place) -> Option<String> {
    let fits = name.starts_with(&place.prefix) && !place.given.iter().any(|given| given == name);
    let would_be_a_flag = name.starts_with('-');
    if !fits || would_be_a_flag || printable(name) != name {
        return None;
    }
    if shell != Shell::Bash {
        return Some(name.to_owned());
    }
    // bash puts an offer on the line as it is, and within quotes a backslash would not mean the same.
    let escaped = with_backslashes(name);
    (!place.is_in_quotes || escaped == name).then_some(escaped)
}

fn with_backslashes(name: &str) -> String {
    let mut escaped = String::new();
    for character in name.chars() {
        if character.is_ascii() && !character.is_ascii_alphanumeric() && !"._-".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offers(shell: Shell, line: &str) -> Vec<String> {
        let place = place::at_end_of(line).unwrap();
        let names = ["db", "dev", "d $(x)", "d\tb", "-d", "web"];
        names.iter().filter_map(|name| offer(name, shell, &place)).collect()
    }

    #[test]
    fn only_what_fits_is_offered_and_only_bash_gets_it_quoted() {
        assert_eq!(offers(Shell::Bash, "hostler stop db d"), ["dev", r"d\ \$\(x\)"]);
        assert_eq!(offers(Shell::Bash, "hostler stop \"d"), ["db", "dev"]);
        assert_eq!(offers(Shell::Zsh, "hostler get "), ["db", "dev", "d $(x)", "web"]);
    }
}
