//! Reads what this host can do, and remembers it for as long as the connection to libvirt lasts.

mod descriptors;
mod kernel;
mod programs;
mod reader;
mod xml;

use std::sync::{Arc, Mutex};

use hostler_core::capabilities::Capabilities;
use tokio::sync::OnceCell;

use self::reader::{Reader, Reading};
use super::libvirt::{LibvirtEvents, Queries};
use super::qemu_user::QemuUser;
use crate::host::error::HostError;
use crate::sync::lock;

pub struct CapabilityCache {
    reader: Reader,
    events: LibvirtEvents,
    remembered: Mutex<Remembered>,
}

#[derive(Default)]
struct Remembered {
    /// How often libvirtd had gone away when `current` was begun.
    disconnections: u64,
    /// Callers that come at the same time share one reading.
    current: Arc<OnceCell<Reading>>,
    /// The latest reading, which outlasts its connection.
    latest: Option<Reading>,
}

impl CapabilityCache {
    pub fn new(queries: Queries, events: LibvirtEvents) -> Self {
        Self {
            reader: Reader::new(queries),
            events,
            remembered: Mutex::default(),
        }
    }

    pub async fn current(&self) -> Result<Arc<Capabilities>, HostError> {
        Ok(self.current_reading().await?.capabilities)
    }

    pub async fn fresh(&self) -> Result<Arc<Capabilities>, HostError> {
        let disconnections = self.events.disconnections();
        let reading = self.reader.read().await?;
        *lock(&self.remembered) = Remembered {
            disconnections,
            current: Arc::new(OnceCell::from(reading.clone())),
            latest: Some(reading.clone()),
        };
        Ok(reading.capabilities)
    }

    /// As it was last read, so that files can be looked at and made while libvirtd is away.
    pub async fn qemu_user(&self) -> Result<QemuUser, HostError> {
        let latest = lock(&self.remembered).latest.clone();
        match latest {
            Some(reading) => Ok(reading.qemu_user),
            None => Ok(self.current_reading().await?.qemu_user),
        }
    }

    async fn current_reading(&self) -> Result<Reading, HostError> {
        let read = || async {
            let reading = self.reader.read().await?;
            lock(&self.remembered).latest = Some(reading.clone());
            Ok(reading)
        };
        self.current_cell().get_or_try_init(read).await.cloned()
    }

    fn current_cell(&self) -> Arc<OnceCell<Reading>> {
        let disconnections = self.events.disconnections();
        let mut remembered = lock(&self.remembered);
        if remembered.disconnections != disconnections {
            remembered.disconnections = disconnections;
            remembered.current = Arc::default();
        }
        remembered.current.clone()
    }
}
