//! Where plugin code runs. Each call gets a fresh instance, fixed limits and no way to observe or change the host.
//!
//! No limit depends on the clock, so a call that passes on an idle host passes on a loaded one, and in a replay.
//! The types generated from wit/ go no further than this module and `program`.

pub mod answers;
mod facts;
mod limits;
mod log;
mod wasi;

use std::sync::Arc;

use hostler_core::text::printable;
use wasmtime::component::{Component, HasSelf, Instance, InstancePre, Linker, ResourceTable};
use wasmtime::{Config, Engine, Result, Store, Trap, UpdateDeadline};

pub use self::generated::exports::hostler::policy as exports;
use self::generated::hostler::policy::context;
use self::limits::{Budget, Exceeded, Memory};
use self::log::Log;

mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "plugin",
        imports: { default: trappable },
        with: {
            "hostler:policy/facts.snapshot": hostler_core::facts::Facts,
            "hostler:policy/facts.request": hostler_core::facts::Request,
            "hostler:policy/facts.workspace": hostler_core::facts::Workspace,
            "hostler:policy/facts.spec": hostler_core::facts::Spec,
            "hostler:policy/facts.nic": hostler_core::facts::Nic,
            "hostler:policy/facts.share": hostler_core::facts::Share,
            "hostler:policy/facts.attempt": hostler_core::facts::Attempt,
            "hostler:policy/facts.iso": hostler_core::facts::Iso,
            "hostler:policy/facts.disk": hostler_core::facts::Disk,
            "hostler:policy/facts.filesystem": hostler_core::facts::Filesystem,
            "hostler:policy/facts.plan": hostler_core::facts::Plan,
            "hostler:policy/facts.step": hostler_core::facts::Step,
            "hostler:policy/facts.effect": hostler_core::facts::Effect,
            "hostler:policy/facts.host-info": hostler_core::facts::Host,
        },
    });
}

pub struct Sandbox {
    linker: Linker<Call>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let mut config = Config::new();
        config
            .consume_fuel(true)
            .epoch_interruption(true)
            .max_wasm_stack(limits::STACK);
        // The same facts must get the same answer on every processor.
        config
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true);
        // Nothing shows a backtrace, and what is kept for one makes compiled code larger.
        config.wasm_backtrace_max_frames(None).generate_address_map(false);

        let mut linker = Linker::new(&Engine::new(&config)?);
        generated::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |call| call)?;
        wasi::add_to_linker(&mut linker)?;
        Ok(Self { linker })
    }

    pub fn engine(&self) -> &Engine {
        self.linker.engine()
    }

    pub fn compile(&self, bytes: &[u8]) -> Result<Component> {
        // An engine keeps its compiler's working memory, once for each core, for as long as it lives.
        let code = Engine::new(self.engine().config())?.precompile_component(bytes)?;
        #[allow(unsafe_code)]
        // SAFETY: wasmtime has only just made these bytes, with the same configuration.
        unsafe {
            Component::deserialize(self.engine(), code)
        }
    }

    pub fn link(&self, component: &Component) -> Result<InstancePre<Call>> {
        wasi::with_http_denied(&self.linker, component)?.instantiate_pre(component)
    }
}

/// The host's side of one call.
pub struct Call {
    pub table: ResourceTable,
    settings: Arc<str>,
    /// What the frozen clock shows, in seconds since the Unix epoch.
    time: u64,
    log: Log,
    warnings: Vec<String>,
    budget: Budget,
    memory: Memory,
    /// Made on first use, since most plugins never touch WASI.
    wasi: Option<Box<wasi::Context>>,
}

/// What a call has said besides its answer.
#[derive(Default)]
pub struct Remarks {
    pub logs: Vec<String>,
    pub warnings: Vec<String>,
}

/// The reason with which a plugin has ended its own call.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct OwnFailure(String);

/// Runs `body` on a fresh instance. Returns its result, or why it was stopped.
pub fn run<T>(
    linked: &InstancePre<Call>,
    settings: &Arc<str>,
    time: Option<i64>,
    body: impl FnOnce(&mut Store<Call>, &Instance) -> Result<T>,
) -> (Result<T, String>, Remarks) {
    let call = Call {
        table: ResourceTable::new(),
        settings: settings.clone(),
        time: time.and_then(|time| time.try_into().ok()).unwrap_or(0),
        log: Log::default(),
        warnings: Vec::new(),
        budget: Budget::new(linked.engine()),
        memory: Memory::default(),
        wasi: None,
    };
    let mut store = Store::new(linked.engine(), call);
    store.limiter(|call| &mut call.memory);
    store.set_hostcall_fuel(limits::TRANSFER);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|store| store.data().budget.check().map(|()| UpdateDeadline::Continue(1)));

    let result = (store.set_fuel(limits::FUEL))
        .and_then(|()| linked.instantiate(&mut store))
        .and_then(|instance| body(&mut store, &instance))
        .and_then(|value| store.data().budget.check().map(|()| value));
    let Call {
        mut log,
        warnings,
        wasi,
        ..
    } = store.into_data();
    if let Some(wasi) = wasi {
        wasi.printed().lines().for_each(|line| log.push(line));
    }
    let logs = log.finish();
    (result.map_err(|error| describe(&error)), Remarks { logs, warnings })
}

fn describe(error: &wasmtime::Error) -> String {
    if let Some(exceeded) = error.downcast_ref::<Exceeded>() {
        return exceeded.to_string();
    }
    if let Some(OwnFailure(reason)) = error.downcast_ref() {
        return reason.clone();
    }
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "it ran out of fuel".to_owned(),
        Some(Trap::StackOverflow) => "it ran out of stack".to_owned(),
        Some(Trap::UnreachableCodeReached) => "it trapped".to_owned(),
        _ => format!("it trapped ({})", printable(&format!("{error:#}"))),
    }
}

impl context::Host for Call {
    fn settings(&mut self) -> Result<String> {
        self.budget.spend(self.settings.len())?;
        Ok(self.settings.to_string())
    }

    fn log(&mut self, message: String) -> Result<()> {
        self.log.push(&message);
        Ok(self.log.check()?)
    }

    fn warn(&mut self, message: String) -> Result<()> {
        if self.warnings.len() >= limits::WARNINGS {
            return Err(Exceeded::Warnings.into());
        }
        self.warnings
            .push(answers::text(&message).map_err(|_| Exceeded::Warnings)?);
        Ok(())
    }

    fn fail(&mut self, reason: String) -> Result<()> {
        let kept = &reason[..reason.floor_char_boundary(limits::TEXT_BYTES)];
        Err(OwnFailure(printable(kept)).into())
    }
}
