//! Tells who is calling, from the connection alone: the peer's user on the Unix socket, its certificate over TLS.

use hostler_core::names::Name;
use hostler_core::problem::{Problem, Reason};
use hostler_core::text::printable;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo, UdsConnectInfo};
use tonic::{Extensions, Status};

use super::connection::Peer;
use super::reply::error;
use crate::access::{Caller, Permission, Permit, Rules};
use crate::accounts;
use crate::sync::blocking;

#[derive(Clone)]
pub struct Callers {
    rules: Rules,
    connection_limit: usize,
}

impl Callers {
    pub fn new(rules: Rules, connection_limit: usize) -> Self {
        Self {
            rules,
            connection_limit,
        }
    }

    pub(super) async fn identify(&self, connection: &Extensions) -> Result<Caller, Status> {
        let local = connection.get::<Peer<UdsConnectInfo>>();
        let remote = connection.get::<TlsConnectInfo<Peer<TcpConnectInfo>>>();
        if local.is_some_and(|peer| peer.over_limit) || remote.is_some_and(|peer| peer.get_ref().over_limit) {
            let limit = self.connection_limit;
            let message = format!("too many connections: limits.connections is {limit}; try again later");
            return Err(error(Problem::new(Reason::LimitExceeded, message)));
        }
        if let Some(credentials) = local.and_then(|peer| peer.info.peer_cred) {
            let user = blocking(move || accounts::user_name(credentials.uid())).await;
            return Ok(Caller::Local(user));
        }
        let Some(name) = remote.and_then(|peer| common_name(peer.peer_certs()?.first()?)) else {
            let message = "refused by the agent: the client's certificate has no common name";
            return Err(error(Problem::new(Reason::NotAuthorized, message)));
        };
        let rules = self.rules.clone();
        Ok(Caller::Remote { name, rules })
    }

    /// The caller, if it has the permission.
    pub(super) async fn allow(
        &self,
        connection: &Extensions,
        permission: Permission,
        workspace: Option<&Name>,
    ) -> Result<Caller, Status> {
        let permit = self.permit(connection, permission, workspace).await?;
        Ok(permit.caller().clone())
    }

    /// As [`Callers::allow`], for a call that lasts.
    pub(super) async fn permit(
        &self,
        connection: &Extensions,
        permission: Permission,
        workspace: Option<&Name>,
    ) -> Result<Permit, Status> {
        let caller = self.identify(connection).await?;
        Permit::to(permission, workspace, caller).map_err(error)
    }
}

fn common_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = certificate.subject().iter_common_name().next()?;
    Some(printable(name.as_str().ok()?))
}
