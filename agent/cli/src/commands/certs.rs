//! `hostler certs`: a private CA for mutual TLS. A key is written once, for its owner alone, and never replaced.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use serde::Serialize;

use crate::args::{Certs, Globals};
use crate::failure::{Exit, Failure};
use crate::output::{self, table::Table};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Certificates start this much in the past, for hosts whose clocks lag.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const CA_EXTRA_DAYS: u32 = 3650;

#[derive(Debug, Serialize)]
struct Issued {
    role: &'static str,
    name: String,
    certificate: PathBuf,
    key: PathBuf,
    /// "created", "renewed" or, for the CA, "kept".
    action: &'static str,
}

pub fn run(args: &Certs, globals: &Globals) -> Result<(), Failure> {
    let issued = issue(args, SystemTime::now())?;
    if globals.json {
        return output::json(&serde_json::json!({ "certificates": issued }));
    }
    let rows = issued.iter().map(|one| {
        let [certificate, key] = [&one.certificate, &one.key].map(|path| path.display().to_string());
        [
            certificate,
            key,
            format!("{} {}", one.role, one.name),
            one.action.to_owned(),
        ]
        .map(Into::into)
    });
    output::print(Table::new(["CERTIFICATE", "KEY", "FOR", "ACTION"], rows).render(0))
}

fn issue(args: &Certs, now: SystemTime) -> Result<Vec<Issued>, Failure> {
    let mut leaves = Vec::new();
    if let Some(first) = args.hosts.first() {
        args.hosts.iter().try_for_each(|host| check_host(host))?;
        let stem = args
            .server
            .as_ref()
            .map_or_else(|| "server".to_owned(), |name| format!("server-{name}"));
        leaves.push((Issued::at(&args.dir, &stem, "server", first), args.hosts.clone()));
    }
    for name in &args.clients {
        leaves.push((
            Issued::at(&args.dir, &format!("client-{name}"), "client", name),
            Vec::new(),
        ));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&args.dir)
        .map_err(about(&args.dir))?;
    let (authority, issuer) = authority(args, now)?;
    let mut issued = vec![authority];
    for (mut leaf, hosts) in leaves {
        let purpose = if hosts.is_empty() {
            ExtendedKeyUsagePurpose::ClientAuth
        } else {
            ExtendedKeyUsagePurpose::ServerAuth
        };
        let mut params = params(&leaf.name, hosts, now, args.days).map_err(about(&leaf.certificate))?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        if leaf.certificate.exists() {
            leaf.action = "renewed";
        }
        let certificate = params
            .signed_by(&key_at(&leaf.key)?, &issuer)
            .map_err(about(&leaf.certificate))?;
        replace(&leaf.certificate, &certificate.pem()).map_err(about(&leaf.certificate))?;
        issued.push(leaf);
    }
    Ok(issued)
}

impl Issued {
    fn at(folder: &Path, stem: &str, role: &'static str, name: &str) -> Self {
        let [certificate, key] = ["pem", "key"].map(|extension| folder.join(format!("{stem}.{extension}")));
        Self {
            role,
            name: name.to_owned(),
            certificate,
            key,
            action: "created",
        }
    }
}

fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Failure {
    move |error| Failure::new(Exit::Failed, format!("{}: {error}", path.display()))
}

fn check_host(host: &str) -> Result<(), Failure> {
    let name = host.strip_prefix("*.").unwrap_or(host);
    if host.parse::<IpAddr>().is_ok() || rustls::pki_types::DnsName::try_from(name).is_ok() {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "--host {host:?} is not a DNS name or an IP address; leave out any scheme and port"
    )))
}

fn params(name: &str, hosts: Vec<String>, now: SystemTime, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + DAY * days).into();
    // The default derives from the key, so a renewed certificate would repeat the old one's.
    params.serial_number = Some(SerialNumber::from_slice(crate::random::uuid().as_bytes()));
    Ok(params)
}

/// The folder's CA, created if there is none.
fn authority(args: &Certs, now: SystemTime) -> Result<(Issued, Issuer<'static, KeyPair>), Failure> {
    let mut ca = Issued::at(&args.dir, "ca", "ca", "Hostler");
    let unusable = |why: &str| Failure::usage(format!("the CA in {} cannot issue: {why}", args.dir.display()));
    if ca.certificate.exists() && !ca.key.exists() {
        return Err(unusable(
            "ca.key is missing; run this where the key is, or choose an empty folder",
        ));
    }
    let key = key_at(&ca.key)?;
    if ca.certificate.exists() {
        ca.action = "kept";
    } else {
        // Two CAs with one name would make a foreign certificate look like a forged one.
        let name = format!(
            "Hostler CA {}",
            hostler_core::names::Digest::of(key.der_bytes()).short()
        );
        let mut params = params(&name, Vec::new(), now, args.days + CA_EXTRA_DAYS).map_err(about(&ca.certificate))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key).map_err(about(&ca.certificate))?;
        replace(&ca.certificate, &certificate.pem()).map_err(about(&ca.certificate))?;
    }
    let text = fs::read_to_string(&ca.certificate).map_err(about(&ca.certificate))?;
    let (_, pem) = x509_parser::pem::parse_x509_pem(text.as_bytes()).map_err(|_| unusable("ca.pem is not PEM"))?;
    let certificate = pem.parse_x509().map_err(|_| unusable("ca.pem is not a certificate"))?;
    if *certificate.public_key().subject_public_key.data != *key.der_bytes() {
        return Err(unusable("ca.key does not belong to ca.pem"));
    }
    if SystemTime::from(certificate.validity().not_after.to_datetime()) < now + DAY * args.days {
        return Err(unusable(
            "it expires before the new certificates would; use fewer --days, or an empty folder",
        ));
    }
    let common_name = certificate
        .subject()
        .iter_common_name()
        .find_map(|name| name.as_str().ok());
    ca.name = common_name.unwrap_or_default().to_owned();
    let issuer = Issuer::from_ca_cert_pem(&text, key).map_err(about(&ca.certificate))?;
    Ok((ca, issuer))
}

/// The key at `path`, created if there is none.
fn key_at(path: &Path) -> Result<KeyPair, Failure> {
    match fs::read_to_string(path) {
        Ok(text) => KeyPair::from_pem(&text).map_err(about(path)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = KeyPair::generate().map_err(about(path))?;
            write_new(path, &key.serialize_pem(), 0o600).map_err(about(path))?;
            Ok(key)
        }
        Err(error) => Err(about(path)(error)),
    }
}

fn write_new(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    // Half a key would block every later run.
    file.write_all(text.as_bytes())
        .and_then(|()| file.sync_all())
        .inspect_err(|_| drop(fs::remove_file(path)))
}

/// An agent that reads the certificate meanwhile sees the old one or the new one.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension(format!("{}.new", crate::random::uuid().simple()));
    write_new(&draft, text, 0o644)?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::sync::Arc;

    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
    use rustls::server::WebPkiClientVerifier;

    use super::*;

    fn issue_in(folder: &Path, hosts: &[&str], clients: &[&str]) -> Result<Vec<Issued>, Failure> {
        let hosts = hosts.iter().map(ToString::to_string).collect();
        let clients = clients.iter().map(|name| name.parse().unwrap()).collect();
        issue(
            &Certs {
                dir: folder.to_owned(),
                hosts,
                server: None,
                clients,
                days: 30,
            },
            SystemTime::now(),
        )
    }

    #[test]
    fn certificates_from_two_runs_chain_to_one_ca_each_for_its_own_purpose() {
        let folder = tempfile::tempdir().unwrap();
        let load = |name: &str| CertificateDer::from_pem_file(folder.path().join(name)).unwrap();
        issue_in(folder.path(), &["kvm1.test", "::1"], &[]).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(load("ca.pem")).unwrap();
        issue_in(folder.path(), &[], &["alice"]).unwrap();

        #[allow(deprecated, reason = "tonic uses ring too")]
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .unwrap();
        let serves = |host: &'static str| {
            let name = ServerName::try_from(host).unwrap();
            servers
                .verify_server_cert(&load("server.pem"), &[], &name, &[], UnixTime::now())
                .is_ok()
        };
        assert!(serves("kvm1.test") && serves("::1") && !serves("kvm2.test"));
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider)
            .build()
            .unwrap();
        let calls = |file: &str, days: u32| {
            let then = UnixTime::since_unix_epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap() + DAY * days);
            clients.verify_client_cert(&load(file), &[], then).is_ok()
        };
        assert!(calls("client-alice.pem", 29) && !calls("client-alice.pem", 31) && !calls("server.pem", 0));
        let alice = load("client-alice.pem");
        assert_eq!(
            x509_parser::parse_x509_certificate(&alice)
                .unwrap()
                .1
                .subject()
                .to_string(),
            "CN=alice"
        );
    }

    #[test]
    fn a_repeat_renews_the_certificate_and_keeps_every_key() {
        let folder = tempfile::tempdir().unwrap();
        let first = issue_in(folder.path(), &[], &["alice"]).unwrap();
        let contents = || [&first[0].key, &first[1].key, &first[1].certificate].map(|path| fs::read(path).unwrap());
        let before = contents();
        let second = issue_in(folder.path(), &[], &["alice"]).unwrap();
        assert_eq!([second[0].action, second[1].action], ["kept", "renewed"]);
        assert!(before[..2] == contents()[..2] && before[2] != contents()[2]);
        assert!(
            first
                .iter()
                .all(|one| fs::metadata(&one.key).unwrap().permissions().mode() & 0o777 == 0o600)
        );
    }

    #[test]
    fn a_ca_without_its_own_key_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let issued = issue_in(folder.path(), &[], &["alice"]).unwrap();
        fs::remove_file(&issued[0].key).unwrap();
        assert!(
            issue_in(folder.path(), &[], &["bob"])
                .unwrap_err()
                .message
                .contains("ca.key is missing")
        );
        fs::copy(&issued[1].key, &issued[0].key).unwrap();
        assert!(
            issue_in(folder.path(), &[], &["bob"])
                .unwrap_err()
                .message
                .contains("does not belong")
        );
    }

    #[test]
    fn a_host_with_a_port_is_rejected_before_anything_is_written() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(
            issue_in(folder.path(), &["kvm1:7420"], &[]).unwrap_err().exit,
            Exit::Usage
        );
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
