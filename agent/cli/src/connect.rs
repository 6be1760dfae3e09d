//! Finds the agent and opens a connection to it. Once `connect` has returned, the agent has accepted the caller's
//! certificate, so a later failure is never a rejection in disguise.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hostler_api::v1::workspace_service_client::WorkspaceServiceClient;
use hostler_core::limits;
use hostler_core::units::{Size, Span};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::args::Globals;
use crate::failure::{self, Exit, Failure};
use crate::input::limited;

pub type Client = WorkspaceServiceClient<Channel>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const SYSTEM_SOCKET: &str = "/run/hostler/hostler.sock";
const DEFAULT_PORT: u16 = 7420;

/// Where the agent is, and how to prove who is calling.
pub struct Agent {
    address: String,
    endpoint: Endpoint,
    security: Security,
}

#[derive(Clone, Copy, PartialEq)]
enum Security {
    UnixSocket,
    Tls { has_certificate: bool },
}

/// Connects to the agent that the flags and the environment name.
pub async fn connect(globals: &Globals) -> Result<Client, Failure> {
    Agent::find(globals)?.connect().await
}

/// How long to keep trying after a lost connection.
pub fn reconnect_patience() -> Result<Span, Failure> {
    let Some(text) = std::env::var("HOSTLER_RECONNECT").ok().filter(|text| !text.is_empty()) else {
        return Ok(Span::seconds(30));
    };
    let patience = text.parse::<Span>();
    Ok(patience.map_err(|invalid| invalid.at("HOSTLER_RECONNECT"))?)
}

impl Agent {
    pub fn find(globals: &Globals) -> Result<Self, Failure> {
        let address = match given(&globals.endpoint) {
            Some(address) => address.trim().to_owned(),
            None => format!("unix://{}", default_socket()?.display()),
        };
        let bad = || {
            Failure::usage(format!(
                "{address:?} is not an endpoint: use unix:///path or https://host:port"
            ))
        };
        let (endpoint, security) = if address.starts_with("unix:///") {
            (
                Endpoint::from_shared(address.clone()).map_err(|_| bad())?,
                Security::UnixSocket,
            )
        } else {
            let (host, port) = host_and_port(&address).ok_or_else(bad)?;
            let (tls, security) = tls(globals, host.trim_matches(['[', ']']))?;
            let endpoint = Endpoint::from_shared(format!("https://{host}:{port}")).map_err(|_| bad())?;
            let unusable = |error| format!("cannot use the TLS certificates and key: {}", innermost(&error));
            (
                endpoint
                    .tls_config(tls)
                    .map_err(|error| Failure::usage(unusable(error)))?,
                security,
            )
        };
        // Without pings, a host that lost its power would look like a guest that takes long to stop.
        let endpoint = endpoint
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(20));
        Ok(Self {
            address,
            endpoint,
            security,
        })
    }

    /// As `--endpoint` takes it.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        let channel = (tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await)
            .unwrap_or_else(|_| Err(format!("no answer in {}s", CONNECT_TIMEOUT.as_secs())))
            .map_err(|why| format!("cannot reach the agent at {}: {why}", self.address))
            .map_err(|message| Failure::new(Exit::Unreachable, message))?;
        Ok(Client::new(channel)
            .max_encoding_message_size(limits::MESSAGE.0 as usize)
            .max_decoding_message_size(Size::mib(1024).0 as usize))
    }

    async fn open(&self) -> Result<Channel, String> {
        let channel = self.endpoint.connect().await.map_err(|error| self.explain(&error))?;
        if self.security != Security::UnixSocket {
            // In TLS 1.3 the client has finished its handshake before the server looks at its certificate.
            match HealthClient::new(channel.clone())
                .check(HealthCheckRequest::default())
                .await
            {
                Err(status) if failure::is_lost_connection(&status) => {
                    return Err(self.rejected(&failure::cause(&status)));
                }
                _ => {}
            }
        }
        Ok(channel)
    }

    fn rejected(&self, cause: &str) -> String {
        match self.security {
            Security::Tls { has_certificate: false } => {
                "it rejected a client without a certificate; give --tls-cert and --tls-key".to_owned()
            }
            _ => format!(
                "it hung up after the TLS handshake ({cause}), as it does when it has rejected the client certificate; \
                 use one that its CA issued and that has not expired"
            ),
        }
    }

    fn explain(&self, error: &tonic::transport::Error) -> String {
        use io::ErrorKind::*;
        let cause = innermost(error);
        let io = failure::chain(error)
            .filter_map(|error| error.downcast_ref::<io::Error>())
            .last();
        let tls = io
            .and_then(io::Error::get_ref)
            .and_then(|inner| inner.downcast_ref::<rustls::Error>());
        match (tls, io.map(io::Error::kind), self.security) {
            (Some(rustls::Error::InvalidCertificate(_)), ..) => {
                format!("its certificate was rejected ({cause}); check --tls-ca and the host name in the endpoint")
            }
            (Some(rustls::Error::AlertReceived(_)), ..) | (_, Some(BrokenPipe), Security::Tls { .. }) => {
                self.rejected(&cause)
            }
            (_, Some(PermissionDenied), Security::UnixSocket) => {
                "permission denied; join the group that owns the socket, or run as root".to_owned()
            }
            (_, Some(NotFound | ConnectionRefused), _) => format!("{cause}; check that hostlerd runs"),
            _ => cause,
        }
    }
}

fn innermost(error: &tonic::transport::Error) -> String {
    failure::chain(error)
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// Terraform and CI systems pass a variable that is not set as an empty one.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.trim().is_empty())
}

fn host_and_port(address: &str) -> Option<(String, u16)> {
    let uri: Uri = address.parse().ok()?;
    let host = uri
        .host()
        .filter(|host| !host.is_empty() && uri.scheme_str() == Some("https") && uri.path() == "/")?;
    let port = match uri.authority()?.as_str().strip_prefix(host)? {
        "" => DEFAULT_PORT,
        _ => uri.port_u16()?,
    };
    Some((host.to_owned(), port))
}

fn default_socket() -> Result<PathBuf, Failure> {
    let places = socket_places(rustix::process::geteuid().is_root(), |name| std::env::var_os(name));
    // A socket in a folder that this user may not enter is there too, and connecting says what to do about it.
    let found =
        (places.iter().find(|path| path.exists())).or_else(|| places.last().filter(|path| path.try_exists().is_err()));
    found.cloned().ok_or_else(|| {
        let places: Vec<_> = places.iter().map(|path| path.display().to_string()).collect();
        let message = format!(
            "found no agent at {}; start hostlerd, or give --endpoint",
            places.join(" or ")
        );
        Failure::new(Exit::Unreachable, message)
    })
}

fn socket_places(root: bool, variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| folder("HOME").map(|home| home.join(".local/state")));
    ([folder("XDG_RUNTIME_DIR"), state].into_iter().flatten())
        .filter(|_| !root)
        .map(|folder| folder.join("hostler/hostler.sock"))
        .chain([PathBuf::from(SYSTEM_SOCKET)])
        .collect()
}

fn tls(globals: &Globals, host: &str) -> Result<(ClientTlsConfig, Security), Failure> {
    let ca = pem("--tls-ca", "CERTIFICATE", &globals.tls_ca)?.ok_or_else(|| {
        Failure::usage("an https endpoint needs --tls-ca or HOSTLER_TLS_CA; `hostler certs` issues the certificates")
    })?;
    let config = ClientTlsConfig::new()
        .domain_name(host)
        .ca_certificate(Certificate::from_pem(ca));
    match (
        pem("--tls-cert", "CERTIFICATE", &globals.tls_cert)?,
        pem("--tls-key", "PRIVATE KEY", &globals.tls_key)?,
    ) {
        (Some(certificate), Some(key)) => Ok((
            config.identity(Identity::from_pem(certificate, key)),
            Security::Tls { has_certificate: true },
        )),
        (None, None) => Ok((config, Security::Tls { has_certificate: false })),
        _ => Err(Failure::usage(
            "give both --tls-cert and --tls-key, or HOSTLER_TLS_CERT and HOSTLER_TLS_KEY",
        )),
    }
}

/// `value` is PEM or the path of a PEM file. No error shows it, since a key that lost its header looks like a path.
fn pem(flag: &str, label: &str, value: &Option<String>) -> Result<Option<String>, Failure> {
    let Some(value) = given(value) else { return Ok(None) };
    let bad = |why: String| {
        let variable = flag.replace("--", "HOSTLER_").replace('-', "_").to_uppercase();
        Failure::usage(format!("{flag} or {variable}: {why}"))
    };
    let bytes = if value.contains("-----BEGIN") {
        value.as_bytes().to_vec()
    } else {
        limited::read_file(Path::new(value), Size::mib(1))
            .map_err(|error| bad(format!("it is neither PEM nor a file that can be read: {error}")))?
    };
    // Bytes that do not decode are let through, since the text around a PEM block may be in any encoding.
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    if !text.contains(&format!("{label}-----")) {
        return Err(bad(format!("it holds no {} in PEM form", label.to_lowercase())));
    }
    // An indented block in Terraform or YAML leaves spaces that a PEM reader rejects.
    let unindented = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    Ok(Some(unindented))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_looks_in_their_own_folders_first_and_root_never_does() {
        let variable = |name: &str| match name {
            "XDG_RUNTIME_DIR" => Some("/run/user/7".into()),
            "XDG_STATE_HOME" => Some("".into()),
            _ => Some("/home/u".into()),
        };
        let expected = [
            "/run/user/7/hostler/hostler.sock",
            "/home/u/.local/state/hostler/hostler.sock",
            SYSTEM_SOCKET,
        ];
        assert_eq!(socket_places(false, variable), expected.map(PathBuf::from));
        assert_eq!(socket_places(true, variable), [PathBuf::from(SYSTEM_SOCKET)]);
    }

    #[test]
    fn only_https_with_a_host_is_a_network_endpoint() {
        assert_eq!(host_and_port("https://kvm1:9/"), Some(("kvm1".into(), 9)));
        assert_eq!(host_and_port("https://[::1]"), Some(("[::1]".into(), DEFAULT_PORT)));
        for address in [
            "http://kvm1:7420",
            "kvm1:7420",
            "https://kvm1:99999",
            "https://kvm1/v1",
            "unix://a",
            "/a",
        ] {
            assert_eq!(host_and_port(address), None, "{address}");
        }
    }

    #[test]
    fn a_certificate_that_windows_saved_is_read() {
        let block = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";
        let marked = format!("\u{feff}{}", block.replace('\n', "\r\n"));
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, utf16).unwrap();

        for value in [marked, file.path().display().to_string()] {
            let text = pem("--tls-ca", "CERTIFICATE", &Some(value)).unwrap();
            assert_eq!(text.as_deref(), Some(block));
        }
    }

    #[test]
    fn a_mangled_key_is_not_echoed() {
        for key in ["MIGHAgEAMBMG", "-----BEGIN OTHER-----\nMIGHAgEAMBMG"] {
            let message = pem("--tls-key", "PRIVATE KEY", &Some(key.into())).unwrap_err().message;
            assert!(
                message.contains("HOSTLER_TLS_KEY") && !message.contains("MIGH"),
                "{message}"
            );
        }
    }
}
