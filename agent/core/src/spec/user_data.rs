//! What a spec's user-data tells about how cloud-init will end. A guest's console alone does not tell that.

use std::time::Duration;

use serde::Deserialize;
use serde_yaml_ng::Value;

use super::tables::Spec;

/// The default is for user-data that Hostler does not have or cannot read, such as a MIME archive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserDataHints {
    /// The template of what cloud-init prints in place of its usual last line.
    pub final_message: Option<String>,
    pub reboot: Reboot,
}

/// Whether the guest goes down by itself when cloud-init has finished a root's first boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reboot {
    No,
    #[default]
    Possible,
    After(Duration),
}

#[derive(Default, Deserialize)]
struct CloudConfig {
    final_message: Option<String>,
    power_state: Option<PowerState>,
}

#[derive(Deserialize)]
struct PowerState {
    delay: Option<Value>,
    condition: Option<Value>,
}

impl UserDataHints {
    pub fn of(spec: &Spec) -> Self {
        let bytes = spec.cloud_init.as_ref().and_then(|table| table.user_data_bytes().ok());
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        text.and_then(|text| Self::read(&text)).unwrap_or_default()
    }

    fn read(user_data: &str) -> Option<Self> {
        let text = user_data.trim_start();
        let config = if text.starts_with("#cloud-config") || text.starts_with("## template:") {
            serde_yaml_ng::from_str::<Option<CloudConfig>>(text).ok()?
        } else if text.is_empty() || text.starts_with("#!") {
            None
        } else {
            return None;
        };
        let config = config.unwrap_or_default();
        let reboot = match config.power_state.and_then(PowerState::reboot) {
            Some(reboot) => reboot,
            None if text.contains("reboot") || text.contains("shutdown") => Reboot::Possible,
            None => Reboot::No,
        };
        Some(Self {
            final_message: config.final_message,
            reboot,
        })
    }
}

impl PowerState {
    /// `None` if its condition turns it off.
    fn reboot(self) -> Option<Reboot> {
        match self.condition {
            Some(Value::Bool(false)) => None,
            Some(Value::Bool(true)) | None => Some(Reboot::After(delay_of(self.delay))),
            // It is a command, which only the guest can run.
            Some(_) => Some(Reboot::Possible),
        }
    }
}

/// A delay is `now`, or minutes that are written as `5` or `"+5"`.
fn delay_of(value: Option<Value>) -> Duration {
    let minutes = match value {
        Some(Value::Number(number)) => number.to_string().parse::<u32>().ok(),
        Some(Value::String(text)) => text.parse().ok(),
        _ => None,
    };
    Duration::from_secs(60) * minutes.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::spec::read;

    fn hints(user_data: &str) -> UserDataHints {
        UserDataHints::of(&read::from_value(json!({ "cloud_init": { "user_data": user_data } })).unwrap())
    }

    #[test]
    fn user_data_tells_whether_a_reboot_follows() {
        let after = |minutes: u64| Reboot::After(Duration::from_secs(60 * minutes));
        let cases = [
            ("", Reboot::No),
            ("packages: [git]", Reboot::No),
            ("power_state: {mode: poweroff, condition: false}", Reboot::No),
            ("power_state: {mode: reboot}", after(0)),
            ("power_state: {mode: reboot, delay: now, condition: true}", after(0)),
            ("power_state: {mode: reboot, delay: 2}", after(2)),
            ("power_state: {mode: reboot, delay: '+5'}", after(5)),
            ("power_state: {mode: reboot, condition: test -e /x}", Reboot::Possible),
            ("runcmd: [shutdown -r now]", Reboot::Possible),
            ("not: [yaml", Reboot::Possible),
        ];
        for (config, expected) in cases {
            assert_eq!(hints(&format!("#cloud-config\n{config}")).reboot, expected, "{config}");
        }
        assert_eq!(hints("#!/bin/sh\necho hello").reboot, Reboot::No);
        assert_eq!(hints("#!/bin/sh\nreboot").reboot, Reboot::Possible);
    }

    #[test]
    fn only_a_cloud_config_gives_its_final_message() {
        let custom = hints("#cloud-config\nfinal_message: up after $uptime");
        assert_eq!(custom.final_message.as_deref(), Some("up after $uptime"));
        let archive = hints("Content-Type: multipart/mixed\nfinal_message: up");
        assert_eq!(archive, UserDataHints::default());
        assert_eq!(UserDataHints::of(&Spec::default()), UserDataHints::default());
    }
}
