//! `hostlerd check`: every problem of the host and the settings at once, each with its remedy.
//!
//! An error stops the agent or every workspace. A warning stops only those that use the thing it names. It leaves
//! nothing changed, so it can run beside the agent.

mod certificates;
mod database;
mod distribution;
mod features;
mod folders;
mod libvirt;
mod libvirt_guests;
mod listeners;
mod lock;
mod permissions;
mod report;
mod security;
mod store;
mod tools;

use std::path::Path;

use self::distribution::Family;
use self::report::Report;
use crate::host::real::RealHost;
use crate::host::{Host, Scrutiny};
use crate::policy::Plugins;
use crate::settings::Settings;

/// Prints the report, and says whether it has no error.
///
/// It blocks its own thread at will. That is the main thread, on which no task runs.
pub async fn check(settings_file: Option<&Path>, scrutiny: Scrutiny) -> bool {
    let mut report = Report::default();
    let settings = load_settings(&mut report, settings_file);
    let family = Family::of_this_host();
    tools::check(&mut report, family);
    if let Some(settings) = &settings {
        let host = RealHost::new(settings.host_options());
        if let Some(capabilities) = libvirt::check(&mut report, settings, &host, family).await {
            features::check(&mut report, &capabilities, settings.libvirt.accelerator, family);
            security::check(&mut report, &capabilities, host.config());
            if capabilities.system.is_some() {
                libvirt_guests::check(&mut report);
            }
            folders::check(&mut report, &host).await;
        }
        let agent = lock::check(&mut report, &host.config().state_dir);
        database::check(&mut report, &host.config().state_dir);
        store::check(&mut report, &host, scrutiny).await;
        listeners::check(&mut report, settings, agent);
        certificates::check(&mut report, settings);
        check_plugins(&mut report, settings);
    }
    report.finish()
}

fn load_settings(report: &mut Report, file: Option<&Path>) -> Option<Settings> {
    match Settings::load(file) {
        Ok(settings) => {
            report.ok("settings", file.map_or("the defaults".into(), Path::to_string_lossy));
            Some(settings)
        }
        Err(error) => {
            for mistake in &error.0 {
                report.mistake("settings", mistake);
            }
            None
        }
    }
}

fn check_plugins(report: &mut Report, settings: &Settings) {
    match Plugins::load(settings, None) {
        Ok(plugins) => {
            let loaded = plugins.current().plugins();
            let names: Vec<&str> = loaded.iter().map(|plugin| &*plugin.name).collect();
            report.ok("plugins", names.join(", "));
        }
        Err(error) => {
            for problem in &error.problems {
                report.error("plugins", problem, "correct it, or take it out of the settings");
            }
        }
    }
}
