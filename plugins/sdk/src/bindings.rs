//! Code generated from the WIT. Each export has a world of its own, so that a plugin exports only what it names.

wit_bindgen::generate!({ path: "wit", world: "imports" });

macro_rules! hooks {
    ($($module:ident: $world:literal,)*) => {$(
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                world: $world,
                with: {
                    "hostler:policy/facts@1.1.0": crate::bindings::hostler::policy::facts,
                    "hostler:policy/context@1.1.0": crate::bindings::hostler::policy::context,
                },
                pub_export_macro: true,
            });
        }
    )*};
}

hooks! {
    shutdown: "shutdown-hook",
    escalate: "escalate-hook",
    iso: "iso-hook",
    storage: "storage-hook",
    admit: "admit-hook",
}

pub mod validation {
    wit_bindgen::generate!({ path: "wit", world: "validator", pub_export_macro: true });
}
