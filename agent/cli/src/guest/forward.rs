//! `hostler forward`: a port of a guest, on this machine's loopback or on standard input and output.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::problem::Invalid;
use hostler_core::units::Span;
use tokio::net::{TcpListener, TcpStream};

use super::tunnel::{Tunnel, Until};
use crate::args::{Globals, examples};
use crate::connect::{Agent, connect};
use crate::failure::{Exit, Failure};
use crate::output;

/// Reach a TCP port of a running guest, through the agent
///
/// It listens on 127.0.0.1 of this machine until it is interrupted. The guest's server must listen on the guest's own
/// address, and not on its loopback alone.
#[derive(Args)]
#[command(after_help = examples(&["hostler forward dev 8080:80", "hostler forward dev 5432 --stdio"]))]
pub struct Forward {
    /// The workspace
    name: Name,
    /// The guest's port, after the local one if that differs. With a local port of 0, a free one is chosen
    #[arg(value_name = "[LOCAL:]PORT")]
    ports: Ports,
    /// Join standard input and output to one connection, and listen nowhere
    #[arg(long)]
    stdio: bool,
    /// How long each connection waits for a guest that does not accept it yet
    #[arg(long, value_name = "DURATION")]
    wait: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Ports {
    local: Option<u16>,
    guest: NonZeroU16,
}

impl FromStr for Ports {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |_| Invalid::new("give a port from 1 to 65535, such as 80, or two, such as 8080:80");
        let (local, guest) = match text.split_once(':') {
            Some((local, guest)) => (Some(local.parse().map_err(invalid)?), guest),
            None => (None, text),
        };
        let guest = guest.parse().map_err(invalid)?;
        Ok(Self { local, guest })
    }
}

impl Forward {
    pub async fn run(self, globals: &Globals) -> Result<(), Failure> {
        if !self.stdio {
            return self.listen(globals).await;
        }
        if self.ports.local.is_some() {
            return Err(Failure::usage(
                "--stdio listens nowhere, so give the guest's port alone",
            ));
        }
        let tunnel = Tunnel::open(
            &mut connect(globals).await?,
            &self.name,
            self.ports.guest,
            self.patience(),
        )
        .await?;
        let (input, output) = (tokio::io::stdin(), tokio::io::stdout());
        tunnel.relay(input, output, Until::GuestHasEnded).await
    }

    fn patience(&self) -> Span {
        self.wait.unwrap_or(Span::seconds(0))
    }

    async fn listen(self, globals: &Globals) -> Result<(), Failure> {
        let agent = Arc::new(Agent::find(globals)?);
        // A wrong name or a missing right should show now, and not at the first connection.
        let name = self.name.to_string();
        agent.connect().await?.get_login(v1::GetLoginRequest { name }).await?;

        let guest_port = self.ports.guest;
        let local_port = self.ports.local.unwrap_or(guest_port.get());
        let cannot_listen = |error| {
            Failure::usage(format!(
                "cannot listen on 127.0.0.1:{local_port}: {error}; choose another local port, or 0:{guest_port} for \
                 a free one"
            ))
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await;
        let listener = listener.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        if globals.json {
            output::json_line(&serde_json::json!({ "address": address }))?;
        } else {
            output::print(format!("{address} leads to port {guest_port} of {}\n", self.name))?;
        }

        let forward = Arc::new(self);
        loop {
            let accepted = listener.accept().await;
            let (local, _) = accepted.map_err(|error| Failure::new(Exit::Failed, format!("cannot accept: {error}")))?;
            let (forward, agent) = (forward.clone(), agent.clone());
            tokio::spawn(async move {
                match forward.serve(&agent, local).await {
                    Err(failure) if failure.exit != Exit::Done => output::warning(&failure.message),
                    _ => {}
                }
            });
        }
    }

    /// Each has a connection of its own to the agent. So a slow one holds up no other, and a restart of the agent ends
    /// only those that are open.
    async fn serve(&self, agent: &Agent, mut local: TcpStream) -> Result<(), Failure> {
        // A connection that keeps the delay is slower, and still works.
        let _ = local.set_nodelay(true);
        let mut client = agent.connect().await?;
        let tunnel = Tunnel::open(&mut client, &self.name, self.ports.guest, self.patience()).await?;
        let (input, output) = local.split();
        let result = tunnel.relay(input, output, Until::BothHaveEnded).await;
        if result.is_err() {
            // A reset tells the local program that the stream was cut short.
            let _ = local.set_zero_linger();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_one_number_or_two() {
        let parsed = |text: &str| text.parse::<Ports>().ok().map(|ports| (ports.local, ports.guest.get()));
        assert_eq!(parsed("80"), Some((None, 80)));
        assert_eq!(parsed("0:80"), Some((Some(0), 80)));
        for text in ["", "0", "80:0", ":80", "65536", "http", "8080:localhost:80"] {
            assert_eq!(parsed(text), None, "{text}");
        }
    }
}
