//! Whether the stored images and ISOs hold what was stored.

use std::io;

use hostler_core::observed::Integrity;

use super::report::Report;
use crate::host::Scrutiny;
use crate::host::real::{RealHost, Shelved};

pub async fn check(report: &mut Report, host: &RealHost, scrutiny: Scrutiny) {
    let mut intact = 0;
    let mut unchecked = 0;
    for (file, integrity) in host.audit_store(scrutiny).await {
        let path = &file.path;
        match (integrity, scrutiny) {
            (Ok(Integrity::Intact), _) => intact += 1,
            (Ok(Integrity::Damaged), _) => {
                report_flaw(report, scrutiny, format!("{path} is damaged"), put_again(&file))
            }
            (Ok(Integrity::Unknown), Scrutiny::Quick) => unchecked += 1,
            (Ok(Integrity::Unknown), Scrutiny::Full) => {
                let problem = format!(
                    "{path} has no checksum, and differs from what was supplied: it was decompressed or flattened, or it is damaged"
                );
                report.warning("store", problem, put_again(&file));
            }
            // The agent has just removed it.
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {}
            (Err(error), _) => {
                let problem = format!("{path} cannot be read: {error}");
                report_flaw(report, scrutiny, problem, "run as the agent's user".to_owned());
            }
        }
    }
    let mut summary = match scrutiny {
        Scrutiny::Quick => format!("{intact} file(s) unchanged"),
        Scrutiny::Full => format!("{intact} file(s) verified"),
    };
    if unchecked > 0 {
        summary += &format!(", and {unchecked} with no checksum, which `hostlerd check --verify-store` reads");
    }
    report.ok("store", summary);
}

/// It stops only the workspaces that use the file. But who asks for a verification needs its result in the exit code.
fn report_flaw(report: &mut Report, scrutiny: Scrutiny, problem: String, remedy: String) {
    match scrutiny {
        Scrutiny::Quick => report.warning("store", problem, remedy),
        Scrutiny::Full => report.error("store", problem, remedy),
    }
}

fn put_again(file: &Shelved) -> String {
    let Shelved { shelf, digest, .. } = file;
    format!("store it again with `hostler {shelf} put NAME FILE --sha256 {digest}`; `hostler {shelf} ls` has its name")
}
