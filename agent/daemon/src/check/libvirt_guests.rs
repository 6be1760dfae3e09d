//! Whether libvirt's own service would boot workspaces behind the agent's back.

use std::path::{Path, PathBuf};

use super::report::Report;

const ENABLING_LINK: &str = "etc/systemd/system/multi-user.target.wants/libvirt-guests.service";
/// The script with its settings, on Debian and on RHEL. Debian has changed the script's default to `ignore`.
const INSTALLATIONS: [(&str, &str); 2] = [
    ("usr/lib/libvirt/libvirt-guests.sh", "etc/default/libvirt-guests"),
    ("usr/libexec/libvirt-guests.sh", "etc/sysconfig/libvirt-guests"),
];

pub fn check(report: &mut Report) {
    match settings_that_start_guests(Path::new("/")) {
        Some(file) => report.warning(
            "libvirt-guests",
            "it has ON_BOOT=start, so at the host's boot it starts the guests that it stopped, with no storage check",
            format_args!("set ON_BOOT=ignore in {}", file.display()),
        ),
        None => report.ok("libvirt-guests", "it starts no guest at the host's boot"),
    }
}

/// The service's file of settings, if the service is enabled and starts guests. That file need not exist.
fn settings_that_start_guests(root: &Path) -> Option<PathBuf> {
    root.join(ENABLING_LINK).symlink_metadata().ok()?;
    let text_of = |file| std::fs::read_to_string(root.join(file)).ok();
    let (script, settings) = INSTALLATIONS
        .into_iter()
        .find(|(script, _)| root.join(script).exists())?;
    let texts = [text_of(script), text_of(settings)];
    let lines = texts.iter().flatten().flat_map(|text| text.lines());
    let last_value = lines.rev().find_map(value_of_on_boot)?;
    (last_value == "start").then(|| root.join(settings))
}

fn value_of_on_boot(line: &str) -> Option<&str> {
    let rest = line.trim().strip_prefix("ON_BOOT=")?;
    let word = rest.split_whitespace().next().unwrap_or_default();
    Some(word.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_are_started_if_the_service_is_enabled_and_the_last_word_on_it_is_start() {
        for (script, settings) in INSTALLATIONS {
            let root = tempfile::tempdir().unwrap();
            let write = |file: &str, text: &str| {
                let path = root.path().join(file);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
                settings_that_start_guests(root.path())
            };
            let warned = Some(root.path().join(settings));
            assert_eq!(write(script, "ON_BOOT=\"start\"\n"), None);
            assert_eq!(write(ENABLING_LINK, ""), warned);
            assert_eq!(write(settings, "#ON_BOOT=ignore\n"), warned);
            assert_eq!(write(settings, "ON_BOOT=ignore # Hostler does it\n"), None);
            assert_eq!(write(script, "ON_BOOT=\"ignore\"\n"), None);
            assert_eq!(write(settings, "ON_BOOT='start'\n"), warned);
        }
    }
}
