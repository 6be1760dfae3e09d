//! `hostlerd check`: every problem of the host and the settings at once, each with its remedy.
//!
//! An error stops every workspace. A warning stops only those that use the thing it names. Nothing is changed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use hostler_core::names::HostPath;
use hostler_core::plan::wanted::Look;
use hostler_core::text::printable;

use crate::grpc::listen;
use crate::host::real::{Host, tool};
use crate::policy::Plugins;
use crate::settings::{Accelerator, Settings};

/// A certificate that ends within this many days gets a warning.
const EXPIRY_DAYS: i64 = 30;

#[derive(Default)]
struct Report {
    errors: usize,
    warnings: usize,
}

impl Report {
    fn line(level: &str, subject: &str, text: impl Display) {
        println!("{level:<8} {subject}: {}", printable(&text.to_string()));
    }

    fn ok(&mut self, subject: &str, text: impl Display) {
        Self::line("ok", subject, text);
    }

    fn warning(&mut self, subject: &str, problem: impl Display, remedy: impl Display) {
        self.warnings += 1;
        Self::line("warning", subject, format_args!("{problem}; {remedy}"));
    }

    fn error(&mut self, subject: &str, problem: impl Display, remedy: impl Display) {
        self.errors += 1;
        Self::line("error", subject, format_args!("{problem}; {remedy}"));
    }
}

/// Prints the report, and says whether it has no error.
pub async fn check(file: Option<&Path>) -> bool {
    let mut report = Report::default();
    let settings = match Settings::load(file) {
        Ok(settings) => {
            report.ok("settings", file.map_or("the defaults".into(), Path::to_string_lossy));
            Some(settings)
        }
        Err(error) => {
            error
                .0
                .iter()
                .for_each(|mistake| report.error("settings", mistake, "correct it"));
            None
        }
    };
    tools(&mut report);
    if let Some(settings) = &settings {
        let host = crate::serve::host_for(settings);
        accelerator(&mut report, settings);
        if libvirt(&mut report, settings, &host).await {
            folders(&mut report, &host).await;
        }
        apparmor(&mut report, &host);
        listeners(&mut report, settings);
        match tokio::task::block_in_place(|| Plugins::load(settings, None)) {
            Ok(plugins) => report.ok(
                "plugins",
                plugins
                    .current()
                    .plugins()
                    .iter()
                    .map(|it| &*it.name)
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
            Err(error) => error
                .problems
                .iter()
                .for_each(|why| report.error("plugins", why, "correct it, or take it out of [[plugins]]")),
        }
    }
    println!("{} error(s), {} warning(s)", report.errors, report.warnings);
    report.errors == 0
}

fn tools(report: &mut Report) {
    match tool::find("qemu-img") {
        Some(path) => report.ok("qemu-img", path.display()),
        None => report.error("qemu-img", "it is not installed", "install qemu-utils"),
    }
    let virtiofsd = || {
        ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"]
            .map(Into::into)
            .into_iter()
            .find(|path: &std::path::PathBuf| path.exists())
    };
    for (name, found, needed_for, package) in [
        ("xorriso", tool::find("xorriso"), "cloud-init and secrets", "xorriso"),
        ("blkid", tool::find("blkid"), "external disks", "util-linux"),
        ("partx", tool::find("partx"), "partitioned external disks", "util-linux"),
        (
            "swtpm",
            tool::find("swtpm").filter(|_| tool::find("swtpm_setup").is_some()),
            "guests with a TPM",
            "swtpm and swtpm-tools",
        ),
        ("virtiofsd", virtiofsd(), "virtiofs shares", "virtiofsd"),
    ] {
        match found {
            Some(path) => report.ok(name, path.display()),
            None => report.warning(
                name,
                format_args!("it is not installed, and {needed_for} need it"),
                format_args!("install {package}"),
            ),
        }
    }
    let descriptors = ["/usr/share/qemu/firmware", "/etc/qemu/firmware"]
        .into_iter()
        .filter_map(|folder| std::fs::read_dir(folder).ok());
    let mut texts = descriptors
        .flatten()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    match texts.any(|text| text.contains("\"uefi\"") && text.contains("\"x86_64\"")) {
        true => report.ok("firmware", "UEFI is installed"),
        false => report.warning("firmware", "there is none for UEFI guests", "install ovmf"),
    }
}

fn accelerator(report: &mut Report, settings: &Settings) {
    let mut automatic = settings.clone();
    automatic.libvirt.accelerator = Accelerator::Auto;
    let remedy = "turn on virtualisation in the firmware, and give this user access to /dev/kvm";
    match (settings.libvirt.accelerator, automatic.uses_kvm()) {
        (Accelerator::Tcg, _) => report.ok("KVM", "not used, as libvirt.accelerator says"),
        (_, true) => report.ok("KVM", "usable"),
        (Accelerator::Auto, false) => {
            report.warning("KVM", "it is not usable, so guests are emulated and slow", remedy)
        }
        (Accelerator::Kvm, false) => {
            report.error("KVM", "libvirt.accelerator asks for it, and it is not usable", remedy)
        }
    }
}

/// Says whether libvirt answers.
async fn libvirt(report: &mut Report, settings: &Settings, host: &Host) -> bool {
    match host.libvirt.capabilities().await {
        Ok(xml) if xml.contains("<arch name='x86_64'>") => report.ok("libvirt", settings.uri()),
        Ok(_) => report.error("libvirt", "it has no QEMU for x86-64", "install qemu-system-x86"),
        Err(error) => {
            report.error(
                "libvirt",
                error,
                "install libvirt-daemon-system and start libvirtd, or correct libvirt.uri",
            );
            return false;
        }
    }
    let networks = host.libvirt.networks().await.ok().flatten().unwrap_or_default();
    let needed = "a spec with no `networks` needs it";
    match settings.default_nic(Some(&networks)).map(|nic| nic.network) {
        None => report.ok("network", "new workspaces get none"),
        Some(None) => report.ok("network", "new workspaces get QEMU's own NAT"),
        Some(Some(name)) => match networks.get(&*name) {
            Some(true) => report.ok("network", format_args!("`{name}` is active")),
            Some(false) => report.warning(
                "network",
                format_args!("`{name}` is not active, and {needed}"),
                format_args!("run `virsh net-start {name}` and `virsh net-autostart {name}`"),
            ),
            None => report.warning(
                "network",
                format_args!("libvirt has no `{name}`, and {needed}"),
                "define it, or set libvirt.default_network",
            ),
        },
    }
    true
}

async fn folders(report: &mut Report, host: &Host) {
    let site = &host.site;
    let wanted: BTreeMap<HostPath, Look> = site
        .allowed_paths
        .iter()
        .chain([&site.state_dir])
        .map(|path| (path.clone(), Look::Plain))
        .collect();
    let files = match host.inspect(wanted).await {
        Ok(files) => files,
        Err(error) => return report.error("folders", error, "see to libvirt first"),
    };
    for (path, file) in &files {
        let is_state = *path == site.state_dir;
        let (subject, complain) = if is_state {
            ("state_dir", Report::error as fn(&mut _, &_, String, String))
        } else {
            ("allowed_paths", Report::warning as _)
        };
        let nearest = path
            .as_path()
            .ancestors()
            .find(|folder| folder.exists())
            .unwrap_or(Path::new("/"));
        if let Some(problem) = &file.facts.problem {
            complain(
                report,
                subject,
                format!("{path}: {problem}"),
                "check its mount and its permissions".to_owned(),
            );
        } else if let Some(folder) = &file.facts.blocked_by {
            complain(
                report,
                subject,
                format!("QEMU's user cannot enter {folder} on the way to {path}"),
                format!("run `chmod o+x {folder}`, or choose another place"),
            );
        } else if is_state && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() {
            complain(
                report,
                subject,
                format!("this user cannot write to {}", nearest.display()),
                "run as its owner, or set state_dir".to_owned(),
            );
        } else if !is_state && file.is_missing() {
            complain(
                report,
                subject,
                format!("{path} does not exist"),
                "make or mount it".to_owned(),
            );
        } else {
            report.ok(subject, path);
        }
    }
}

/// libvirt's AppArmor helper refuses to write a rule for a disk in these places.
fn apparmor(report: &mut Report, host: &Host) {
    if !std::fs::read_to_string("/sys/module/apparmor/parameters/enabled").is_ok_and(|enabled| enabled.starts_with('Y'))
    {
        return report.ok("AppArmor", "not enabled");
    }
    let barred = [
        "/bin",
        "/boot",
        "/etc",
        "/lib",
        "/proc",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/sbin",
        "/usr/share",
        "/usr/local",
    ];
    let is_barred = |path: &&HostPath| barred.iter().any(|folder| path.as_path().starts_with(folder));
    let places: Vec<_> = host
        .site
        .allowed_paths
        .iter()
        .chain([&host.site.state_dir])
        .filter(is_barred)
        .collect();
    for path in &places {
        report.warning(
            "AppArmor",
            format_args!("libvirt's profile lets no guest open a disk under {path}"),
            "keep disks under /var/lib, /srv or /mnt",
        );
    }
    if places.is_empty() {
        report.ok("AppArmor", "no folder is in a place that libvirt's profile bars");
    }
}

fn listeners(report: &mut Report, settings: &Settings) {
    if let Some(Err(error)) = settings.listen.unix_group.as_deref().map(listen::group_id) {
        report.error("socket", error, "the agent cannot start without it");
    }
    let Some(tls) = &settings.tls else { return };
    if let Err(error) = listen::tls_server(tls) {
        return report.error(
            "certificates",
            format_args!("{error:#}"),
            "the agent cannot start without them",
        );
    }
    for path in [&tls.ca, &tls.cert] {
        let end = std::fs::read(path).ok().and_then(|bytes| {
            let (_, pem) = x509_parser::pem::parse_x509_pem(&bytes).ok()?;
            Some(pem.parse_x509().ok()?.validity().not_after.timestamp())
        });
        match end.map(|end| (end - crate::clock::now() / 1000).div_euclid(24 * 3600)) {
            Some(days) if days >= EXPIRY_DAYS => report.ok(
                "certificates",
                format_args!("{} is valid for {days} days", path.display()),
            ),
            Some(days) if days >= 0 => report.warning(
                "certificates",
                format_args!("{} ends in {days} days", path.display()),
                "issue a new one with `hostler certs`",
            ),
            _ => report.warning(
                "certificates",
                format_args!("{} is not valid, so no remote client can connect", path.display()),
                "issue a new one with `hostler certs`",
            ),
        }
    }
    if settings.clients.is_empty() {
        report.warning(
            "clients",
            "there is no [[clients]] rule, so every remote call is refused",
            "add one for each client",
        );
    }
}
