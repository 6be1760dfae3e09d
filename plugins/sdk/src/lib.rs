//! Write a Hostler policy in Rust: a settings type, a function for each hook, and [`plugin!`].
//!
//! ```ignore
//! use hostler_sdk::{NoSettings, Snapshot, admit::Answer};
//!
//! hostler_sdk::plugin! { settings: NoSettings, admit: admit }
//!
//! fn admit(_: &NoSettings, facts: &Snapshot) -> Answer {
//!     match facts.request().and_then(|request| request.verb()).as_deref() {
//!         Some("delete") | None => Answer::Refuse("nothing is deleted on this host".into()),
//!         Some(_) => Answer::Allow("not a delete".into()),
//!     }
//! }
//! ```
//!
//! Every fact is an `Option`, and `None` means unknown. Each call runs in a fresh instance, so nothing carries over.

#[doc(hidden)]
pub mod bindings;
mod command;
#[doc(hidden)]
pub mod glue;
mod units;

pub use bindings::hostler::policy::context::{log, warn};
pub use bindings::hostler::policy::facts::{self, Snapshot};
pub use command::hostler_command;
pub use units::{Size, Span};

/// Asked before any guest shutdown.
pub mod shutdown {
    pub use crate::bindings::shutdown::exports::hostler::policy::shutdown::{Answer, Graceful};
}

/// Asked when the timeout of a graceful shutdown has passed.
pub mod escalate {
    pub use crate::bindings::escalate::exports::hostler::policy::escalate::{Answer, Wait};
}

/// Asked when an ISO in use is replaced or removed, is missing at Start, or sits in a locked tray.
pub mod iso {
    pub use crate::bindings::iso::exports::hostler::policy::iso::Answer;
}

/// Asked for each disk before a start, a rebuild or an attach.
pub mod storage {
    pub use crate::bindings::storage::exports::hostler::policy::storage::{Answer, Failure, Finding};
}

/// Asked with the final plan of every operation.
pub mod admit {
    pub use crate::bindings::admit::exports::hostler::policy::admit::Answer;
}

/// The settings of a plugin that takes none. Any key stops the plugin from loading.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

/// Adds a line to this call's vote in the history. Takes what `format!` takes.
#[macro_export]
macro_rules! log {
    ($($argument:tt)*) => {
        $crate::log(&::std::format!($($argument)*))
    };
}

/// Tells the caller something, whatever this call answers. Takes what `format!` takes.
#[macro_export]
macro_rules! warn {
    ($($argument:tt)*) => {
        $crate::warn(&::std::format!($($argument)*))
    };
}

/// Ends the call as a failure. Unlike a refusal, that cannot keep the host's administrator from a `stop` or a `label`.
pub fn fail(reason: &str) -> ! {
    bindings::hostler::policy::context::fail(reason);
    unreachable!("the agent ends the call")
}

/// Exports the plugin.
///
/// `settings` comes first and names a type that implements `Deserialize`; settings that do not fit it stop the plugin
/// from loading. Then come any of `shutdown`, `escalate`, `iso`, `storage` and `admit`, each with a
/// `fn(&Settings, &Snapshot) -> Answer`.
///
/// For rules that the type cannot express, write `settings: Settings where check`, with a
/// `fn check(&Settings) -> Result<(), String>`.
#[macro_export]
macro_rules! plugin {
    (settings: $settings:ty $(where $check:expr)? $(, $hook:ident: $decide:expr)+ $(,)?) => {
        const _: () = {
            struct HostlerPlugin;

            impl $crate::bindings::validation::exports::hostler::policy::validation::Guest for HostlerPlugin {
                fn validate(json: ::std::string::String) -> ::std::result::Result<(), ::std::string::String> {
                    $crate::glue::parse::<$settings>(&json)$(.and_then(|settings| $check(&settings)))?.map(drop)
                }
            }
            $crate::bindings::validation::export!(HostlerPlugin with_types_in $crate::bindings::validation);

            $(
                impl $crate::bindings::$hook::exports::hostler::policy::$hook::Guest for HostlerPlugin {
                    fn decide(facts: $crate::Snapshot) -> $crate::$hook::Answer {
                        $decide(&$crate::glue::settings::<$settings>(), &facts)
                    }
                }
                $crate::bindings::$hook::export!(HostlerPlugin with_types_in $crate::bindings::$hook);
            )+
        };
    };
}
