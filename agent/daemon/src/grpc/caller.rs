//! Tells who is calling, from the connection alone: the peer's user on the Unix socket, its certificate over TLS.

use hostler_core::problem::{Problem, Reason};
use hostler_core::text::printable;
use tonic::transport::server::{TlsConnectInfo, UdsConnectInfo};
use tonic::{Request, Status};

use super::listen::Peer;
use super::{Service, error};
use crate::access::Caller;

type Tcp = Peer<tonic::transport::server::TcpConnectInfo>;

/// Looks a name or a number up in `/etc/passwd` or `/etc/group`, and gives both.
pub fn account(file: &str, name_or_number: &str) -> Option<(String, u32)> {
    let table = std::fs::read_to_string(file).ok()?;
    let mut rows = table
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(|row| row.len() > 2);
    let row = rows.find(|row| row[0] == name_or_number || row[2] == name_or_number)?;
    Some((row[0].to_owned(), row[2].parse().ok()?))
}

fn common_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(printable(
        certificate.subject().iter_common_name().next()?.as_str().ok()?,
    ))
}

impl Service {
    pub(super) fn caller<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        let (local, remote) = (
            request.extensions().get::<Peer<UdsConnectInfo>>(),
            request.extensions().get::<TlsConnectInfo<Tcp>>(),
        );
        if local.is_some_and(|peer| peer.over_limit) || remote.is_some_and(|peer| peer.get_ref().over_limit) {
            let limit = self.agent.settings.limits.connections;
            return Err(error(Problem::new(
                Reason::LimitExceeded,
                format!("too many connections: limits.connections is {limit}; try again later"),
            )));
        }
        let user = local
            .and_then(|peer| peer.info.peer_cred)
            .map(|credentials| credentials.uid().to_string());
        let client = remote.and_then(|peer| common_name(peer.peer_certs()?.first()?));
        match (user, client) {
            (Some(uid), _) => Ok(Caller::Local(
                account("/etc/passwd", &uid).map_or(uid, |(name, _)| name),
            )),
            (_, Some(name)) => Ok(Caller::Remote {
                name,
                rules: self.agent.rules.clone(),
            }),
            _ => Err(error(Problem::new(
                Reason::NotAuthorized,
                "refused by the agent: the client's certificate has no common name",
            ))),
        }
    }
}
