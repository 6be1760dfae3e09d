//! The Terraform provider's acceptance tests, run by real OpenTofu on real guests.

mod failures;
mod ownership;
mod plans;
mod readme;
mod stores;

use hostler_tests::{Guest, READY};
use serde_json::{Value, json};

use crate::support::Host;
use crate::tofu::Tofu;

const DEV: &str = "hostler_workspace.dev";

/// A root module with one workspace, `dev`, whose arguments a test changes as it goes.
struct Dev {
    tofu: Tofu,
    arguments: Value,
}

impl Dev {
    /// It is configured, and not yet applied.
    fn new(host: &Host, guest: impl Into<Guest>, changes: Value) -> Self {
        let arguments = json!({
            "name": "dev",
            "image": host.image(guest),
            "cpus": 1,
            "memory": "48MiB",
            "networks": [],
            "ready": { "console": READY },
        });
        let mut dev = Self {
            tofu: Tofu::provider(host, &host.agent, "root"),
            arguments,
        };
        dev.set(changes);
        dev
    }

    #[track_caller]
    fn applied(host: &Host, guest: impl Into<Guest>, changes: Value) -> Self {
        let dev = Self::new(host, guest, changes);
        dev.tofu.apply().ok();
        dev
    }

    /// A null removes an argument.
    fn set(&mut self, changes: Value) -> &Tofu {
        for (name, value) in changes.as_object().unwrap() {
            self.arguments[name] = value.clone();
        }
        self.tofu.configure(self.configuration())
    }

    fn configuration(&self) -> Value {
        json!({ "resource": { "hostler_workspace": { "dev": self.arguments } } })
    }

    /// Applies the saved plan, after which the next one must be empty.
    #[track_caller]
    fn converge(&self) {
        self.tofu.apply_saved().ok();
        self.tofu.plans_no_change();
    }
}

fn disk(serial: &str) -> Value {
    json!({ "serial": serial, "size": "8MiB" })
}
