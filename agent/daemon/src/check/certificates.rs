//! Whether remote clients could connect, and for how much longer.

use std::path::Path;

use super::report::Report;
use crate::clock;
use crate::grpc::listen::tls_server;
use crate::settings::Settings;

/// A certificate that ends within this many days gets a warning.
const EXPIRY_DAYS: i64 = 30;
const SECONDS_IN_A_DAY: i64 = 24 * 3600;

pub fn check(report: &mut Report, settings: &Settings) {
    let Some(tls) = &settings.tls else {
        return;
    };
    if let Err(error) = tls_server(tls) {
        return report.error(
            "certificates",
            format_args!("{error:#}"),
            "the agent cannot start without them",
        );
    }
    check_expiry(report, &tls.ca);
    check_expiry(report, &tls.cert);
    if settings.clients.is_empty() {
        report.warning(
            "clients",
            "there is no [[clients]] rule, so every remote call is refused",
            "add one for each client",
        );
    }
}

fn check_expiry(report: &mut Report, path: &Path) {
    let shown = path.display();
    let remedy = "issue a new one with `hostler certs`";
    match days_left(path) {
        Some(days @ EXPIRY_DAYS..) => report.ok("certificates", format_args!("{shown} is valid for {days} days")),
        Some(days @ 0..) => report.warning("certificates", format_args!("{shown} ends in {days} days"), remedy),
        _ => report.warning(
            "certificates",
            format_args!("{shown} is not valid, so no remote client can connect"),
            remedy,
        ),
    }
}

/// `None` if the file holds no certificate.
fn days_left(path: &Path) -> Option<i64> {
    let bytes = std::fs::read(path).ok()?;
    let (_, pem) = x509_parser::pem::parse_x509_pem(&bytes).ok()?;
    let end = pem.parse_x509().ok()?.validity().not_after.timestamp();
    let now = clock::now() / 1000;
    Some((end - now).div_euclid(SECONDS_IN_A_DAY))
}
