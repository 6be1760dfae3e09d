//! What the code that [`plugin!`](crate::plugin) writes calls before it calls the author's.

use serde::de::DeserializeOwned;

use crate::bindings::hostler::policy::context;

pub fn parse<Settings: DeserializeOwned>(json: &str) -> Result<Settings, String> {
    // WebAssembly has no standard error, so a panic would otherwise be a trap with no message.
    std::panic::set_hook(Box::new(|panic| context::log(&panic.to_string().replace('\n', " "))));
    serde_json::from_str(json).map_err(|error| {
        // The position is in JSON that the agent made, which the author of the settings never sees.
        let message = error.to_string();
        message
            .rsplit_once(" at line ")
            .map_or(message.as_str(), |(message, _)| message)
            .to_owned()
    })
}

pub fn settings<Settings: DeserializeOwned>() -> Settings {
    parse(&context::settings()).expect("the agent validated the settings when it loaded the plugin")
}
