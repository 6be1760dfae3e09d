//! Asks about networks and storage, which a modular libvirt keeps in daemons of their own. All of this blocks.
//!
//! For each of our connections, virtqemud opens one to virtnetworkd or virtstoraged, and never opens it again. Once such
//! a daemon has restarted, our connection still answers about domains, and fails every question that it passes on.

use virt::connect::Connect;
use virt::error::Error;

use super::failure::is_transport_error;
use super::pool::{self, Connection};

/// A question that is lost on the way is asked again over a new connection. If that helps, the old ones are dropped.
pub fn ask<T>(connection: &Connect, question: impl Fn(&Connect) -> Result<T, Error>) -> Result<T, Error> {
    let lost = match question(connection) {
        Err(error) if is_transport_error(&error) => error,
        answer => return answer,
    };
    let Ok(new) = Connection::open(&connection.get_uri()?) else {
        return Err(lost);
    };
    let answer = question(&new);
    if !answer.as_ref().is_err_and(is_transport_error) {
        tracing::info!("a daemon of libvirt has restarted, so the connections are opened again");
        pool::retire_open_connections();
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What libvirt says of a daemon that is not there.
    fn transport_error() -> Error {
        let folder = tempfile::tempdir().unwrap();
        let uri = format!("qemu+unix:///system?socket={}/absent", folder.path().display());
        Connect::open(Some(&uri)).unwrap_err()
    }

    #[test]
    fn a_lost_question_is_asked_again_and_the_old_connections_go_only_if_that_helps() {
        let old = Connection::open("test:///default").unwrap();

        let never_answered = ask(&old, |_| Err::<(), _>(transport_error()));
        assert!(is_transport_error(&never_answered.unwrap_err()));
        assert!(old.is_worth_keeping());

        let answered_anew = ask(&old, |connection| {
            if connection.as_ptr() == old.as_ptr() {
                return Err(transport_error());
            }
            connection.list_networks()
        });
        assert_eq!(answered_anew.unwrap(), ["default"]);
        assert!(!old.is_worth_keeping());
        assert!(Connection::open("test:///default").unwrap().is_worth_keeping());
    }
}
