//! What one call may use. docs/policy-reference.md promises these figures, so they can rise but never fall.

use wasmtime::{Engine, ResourceLimiter, Result};

/// About one unit for each instruction.
pub const FUEL: u64 = 1_000_000_000;
/// A quarter of the stack of a thread that Rust or tokio starts.
pub const STACK: usize = 512 << 10;
/// Bytes that a plugin can hand over at once, as an answer or as the arguments of a host call.
pub const TRANSFER: usize = 64 << 10;
/// Of a reason, a finding or a warning.
pub const TEXT_BYTES: usize = 4096;
pub const WARNINGS: usize = 8;

const MEMORY: usize = 128 << 20;
const TABLE_ELEMENTS: usize = 200_000;

/// Bytes that the host copies for one call. Fuel does not cover the host's time, so this does.
const HOST_WORK: usize = 64 << 20;
/// What a host call costs besides the bytes that it copies.
const HOST_CALL: usize = 256;

/// Why the sandbox stopped a call.
#[derive(Debug, thiserror::Error)]
pub enum Exceeded {
    #[error("it ran out of memory (the limit is {}MiB)", MEMORY >> 20)]
    Memory,
    #[error("its tables grew past {TABLE_ELEMENTS} elements")]
    Tables,
    #[error("it made too many calls to the host")]
    HostWork,
    #[error("it flooded the log")]
    Log,
    #[error("it gave more than {WARNINGS} warnings, or one of more than {TEXT_BYTES} bytes")]
    Warnings,
    #[error("it tried to sleep, and a plugin's clock stands still")]
    Sleep,
    #[error("it tried to use HTTP, and a plugin has no network")]
    Network,
}

/// Caps all of a call's memories together, and all of its tables. Wasmtime's own limiter caps each one alone.
#[derive(Default)]
pub struct Memory {
    bytes: usize,
    elements: usize,
}

/// Growth past the cap traps: if it merely failed, the plugin's allocator would abort and hide the cause.
fn grow(total: &mut usize, growth: usize, cap: usize, exceeded: Exceeded) -> Result<bool> {
    *total = total
        .checked_add(growth)
        .filter(|total| *total <= cap)
        .ok_or(exceeded)?;
    Ok(true)
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        grow(&mut self.bytes, desired - current, MEMORY, Exceeded::Memory)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        grow(&mut self.elements, desired - current, TABLE_ELEMENTS, Exceeded::Tables)
    }

    fn instances(&self) -> usize {
        256
    }

    fn tables(&self) -> usize {
        64
    }

    /// Even an empty memory reserves gigabytes of address space.
    fn memories(&self) -> usize {
        16
    }
}

/// The work that the host has done for one call.
pub struct Budget {
    spent: usize,
    engine: Engine,
}

impl Budget {
    pub fn new(engine: &Engine) -> Self {
        Self {
            spent: 0,
            engine: engine.clone(),
        }
    }

    /// Pays for a host call that copies `bytes`.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(HOST_CALL + bytes);
        self.check()
    }

    /// Pays where no error can be returned. A new epoch makes every running call look at its own budget, so this one
    /// traps as soon as it is back in its own code, and the others go on.
    pub fn spend_or_interrupt(&mut self, bytes: usize) {
        if self.spend(bytes).is_err() {
            self.engine.increment_epoch();
        }
    }

    pub fn check(&self) -> Result<()> {
        if self.spent > HOST_WORK {
            Err(Exceeded::HostWork.into())
        } else {
            Ok(())
        }
    }
}
