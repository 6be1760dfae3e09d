//! Opens a URL. All of this blocks.

use std::io::{self, Read};
use std::time::Duration;

use hostler_core::checksum_list;
use hostler_core::spec::Url;

use super::transfer::{MeteredReader, Transfer};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

/// A checksum list, or as much of it as shows that it is over the limit.
pub fn checksum_list(url: &Url, transfer: &Transfer) -> io::Result<Vec<u8>> {
    let mut list = Vec::new();
    open(url, transfer)?
        .take(checksum_list::LARGEST.0 + 1)
        .read_to_end(&mut list)?;
    Ok(list)
}

pub fn open(url: &Url, transfer: &Transfer) -> io::Result<MeteredReader> {
    let tls = ureq::tls::TlsConfig::builder()
        .root_certs(ureq::tls::RootCerts::PlatformVerifier)
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_recv_response(None)
        .build();
    let client = ureq::Agent::from(config);
    // A read from a server that has gone silent would otherwise never return.
    let same_client = client.clone();
    transfer.when_abandoned(move || same_client.shutdown());

    let response = client.get(url.to_string()).call();
    // The error may quote the URL with its credentials, so only its text is kept, without them.
    let hide_credentials =
        |error: ureq::Error| io::Error::other(error.to_string().replace(&url.to_string(), &url.public()));
    let body = response.map_err(hide_credentials)?.into_body();
    let length = body.content_length().unwrap_or(0);
    Ok(transfer.meter(Box::new(body.into_reader()), length))
}
