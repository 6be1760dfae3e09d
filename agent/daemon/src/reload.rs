//! Reads the settings again, and puts their access rules and plugins in force. All other settings need a restart.

use std::path::PathBuf;
use std::sync::Arc;

use hostler_core::problem::Problem;
use hostler_core::text::printable;
use tokio::sync::Mutex;

use crate::access::Rules;
use crate::policy::Plugins;
use crate::settings::Settings;
use crate::sync::blocking;

#[derive(Clone)]
pub struct Reloader {
    settings_file: Option<PathBuf>,
    rules: Rules,
    plugins: Arc<Plugins>,
    /// Keeps a slow reload from overwriting what a later one has read.
    turn: Arc<Mutex<()>>,
}

impl Reloader {
    pub fn new(settings_file: Option<PathBuf>, rules: Rules, plugins: Arc<Plugins>) -> Self {
        Self {
            settings_file,
            rules,
            plugins,
            turn: Arc::default(),
        }
    }

    pub async fn reload(&self) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let reloader = self.clone();
        if let Err(mistakes) = blocking(move || reloader.read_and_apply()).await {
            let why = printable(&mistakes.join("; "));
            let problem = Problem::invalid(format!("the reload failed, and the policies stay as they were: {why}"));
            tracing::error!("{problem}");
            return Err(problem);
        }
        tracing::info!("reloaded the plugins and the access rules");
        Ok(())
    }

    fn read_and_apply(&self) -> Result<(), Vec<String>> {
        let settings = Settings::load(self.settings_file.as_deref()).map_err(|error| error.0)?;
        // The rules come first, so that a client can be withdrawn even while a plugin is broken.
        self.rules.replace(settings.clients.clone());
        self.plugins.reload(&settings).map_err(|error| error.problems)
    }
}
