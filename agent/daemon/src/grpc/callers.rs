//! Tells who is calling, from the connection alone: the peer's user on the Unix socket, its certificate over TLS.

use hostler_core::names::Name;
use hostler_core::operation::Operation;
use hostler_core::problem::{Problem, Reason};
use hostler_core::text::printable;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo, UdsConnectInfo};
use tonic::{Extensions, Status};

use super::connection::Peer;
use super::reply::error;
use crate::access::{Caller, Permission, Rules};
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
        let caller = self.identify(connection).await?;
        caller.check(permission, workspace.map(|name| &**name)).map_err(error)?;
        Ok(caller)
    }
}

fn common_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = certificate.subject().iter_common_name().next()?;
    Some(printable(name.as_str().ok()?))
}

/// A caller may follow an operation if it could have asked for it, or may read the history of all its workspaces.
pub fn check_may_follow(caller: &Caller, operation: &Operation) -> Result<(), Problem> {
    check_all_targets(caller, Permission::Change(operation.verb), operation)
        .or_else(|_| check_all_targets(caller, Permission::History, operation))
}

/// A caller may cancel its own operation while it could ask for it again. Anybody else's needs the permission.
pub fn check_may_cancel(caller: &Caller, operation: &Operation) -> Result<(), Problem> {
    let is_own = operation.caller == caller.to_string();
    if is_own && check_all_targets(caller, Permission::Change(operation.verb), operation).is_ok() {
        return Ok(());
    }
    check_all_targets(caller, Permission::Cancel, operation)
}

fn check_all_targets(caller: &Caller, permission: Permission, operation: &Operation) -> Result<(), Problem> {
    if operation.targets.is_empty() {
        return caller.check(permission, None);
    }
    for target in &operation.targets {
        caller.check(permission, Some(&target.name))?;
    }
    Ok(())
}
