//! Whether the state folder and the allowed paths answer, and whether QEMU's user can get at them.

use std::collections::BTreeMap;

use hostler_core::names::HostPath;
use hostler_core::observed::File;
use hostler_core::observed::Look;

use super::permissions;
use super::report::Report;
use crate::errors::with_causes;
use crate::host::Host;

struct Obstacle {
    problem: String,
    remedy: String,
}

pub async fn check(report: &mut Report, host: &dyn Host) {
    let config = host.config();
    let folders = config.allowed_paths.iter().chain([&config.state_dir]);
    let wanted: BTreeMap<HostPath, Look> = folders.map(|path| (path.clone(), Look::Plain)).collect();
    let files = match host.inspect(&wanted).await {
        Ok(files) => files,
        Err(error) => return report.error("folders", with_causes(&error), "see to libvirt first"),
    };
    for (path, file) in &files {
        if *path == config.state_dir {
            check_state_dir(report, path, file);
        } else {
            check_allowed_path(report, path, file);
        }
    }
}

fn check_state_dir(report: &mut Report, path: &HostPath, file: &File) {
    if let Some(obstacle) = obstacle_for_qemu(path, file) {
        report.error("state_dir", obstacle.problem, obstacle.remedy);
    } else if let Err(unwritable) = permissions::can_make_files_in(path.as_path()) {
        report.error("state_dir", unwritable, "run as its owner, or set state_dir");
    } else {
        report.ok("state_dir", path);
    }
}

fn check_allowed_path(report: &mut Report, path: &HostPath, file: &File) {
    if let Some(obstacle) = obstacle_for_qemu(path, file) {
        report.warning("allowed_paths", obstacle.problem, obstacle.remedy);
    } else if file.is_missing() {
        report.warning(
            "allowed_paths",
            format_args!("{path} does not exist"),
            "make or mount it",
        );
    } else {
        report.ok("allowed_paths", path);
    }
}

fn obstacle_for_qemu(path: &HostPath, file: &File) -> Option<Obstacle> {
    if let Some(problem) = &file.facts.problem {
        return Some(Obstacle {
            problem: format!("{path}: {problem}"),
            remedy: "check its mount and its permissions".to_owned(),
        });
    }
    if file.access.is_root_squashed {
        return Some(Obstacle {
            problem: format!(
                "the server of {path} squashes root, so QEMU could not open the files that the agent makes there"
            ),
            remedy: "export it with `no_root_squash`".to_owned(),
        });
    }
    let folder = file.facts.blocked_by.as_ref()?;
    Some(Obstacle {
        problem: format!("QEMU's user cannot enter {folder} on the way to {path}"),
        remedy: format!("run `chmod o+x {folder}`, or choose another place"),
    })
}
