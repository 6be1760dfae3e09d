//! What is counted of an operation that has ended. A dry run counts nowhere.

use std::sync::Arc;

use hostler_core::operation::Operation;

use crate::metrics::Metrics;
use crate::policy::Plugins;

#[derive(Clone)]
pub struct Statistics {
    pub metrics: Arc<Metrics>,
    pub plugins: Arc<Plugins>,
}

impl Statistics {
    pub fn count(&self, operation: &Operation) {
        self.metrics.count(operation);
        self.plugins.current().count(&operation.decisions);
    }
}
