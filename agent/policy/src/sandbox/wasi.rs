//! WASI that links and grants nothing, so that standard libraries and interpreters start.
//!
//! There are no files, sockets, arguments or variables. What a plugin prints goes to its log. The clocks stand still,
//! random bytes are the same in every call, and nothing that a plugin can wait for is ever pending.

use sha2::{Digest, Sha256};
use wasmtime::Result;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{Deterministic, WasiCtx, WasiCtxView, WasiView};

use super::Call;
use super::limits::{self, Exceeded};

/// Past this, standard output and standard error are closed.
const PRINTED_BYTES: usize = 64 << 10;
const RANDOM_BYTES: u64 = 16 << 10;

pub struct Context {
    wasi: WasiCtx,
    output: MemoryOutputPipe,
}

impl Context {
    fn new() -> Self {
        let output = MemoryOutputPipe::new(PRINTED_BYTES);
        // Varied bytes and an odd period, or code that draws until a number fits its range might never finish.
        let fixed = || Deterministic::new((0..32u8).flat_map(|block| Sha256::digest([block])).skip(3).collect());
        let wasi = WasiCtx::builder()
            .stdout(output.clone())
            .stderr(output.clone())
            .secure_random(fixed())
            .insecure_random(fixed())
            .insecure_random_seed(0)
            .max_random_size(RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        Self { wasi, output }
    }

    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&self.output.contents()).into_owned()
    }
}

pub fn add_to_linker(linker: &mut Linker<Call>) -> Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    // The stock clocks can be frozen, but their timers would still wait in real time.
    linker.allow_shadowing(true);
    wall_clock::add_to_linker::<_, HasSelf<_>>(linker, |call| call)?;
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker, |call| call)
}

impl WasiView for Call {
    /// Every WASI call comes through here. Its size is not known yet, so it is charged as a large one.
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.budget.spend_or_interrupt(limits::TRANSFER / 4);
        let context = self.wasi.get_or_insert_with(|| Box::new(Context::new()));
        WasiCtxView { ctx: &mut context.wasi, table: &mut self.table }
    }
}

impl wall_clock::Host for Call {
    fn now(&mut self) -> Result<wall_clock::Datetime> {
        self.budget.spend(0).map(|()| wall_clock::Datetime { seconds: self.time, nanoseconds: 0 })
    }

    fn resolution(&mut self) -> Result<wall_clock::Datetime> {
        self.budget.spend(0).map(|()| wall_clock::Datetime { seconds: 1, nanoseconds: 0 })
    }
}

impl monotonic_clock::Host for Call {
    fn now(&mut self) -> Result<u64> {
        self.budget.spend(0).map(|()| 0)
    }

    fn resolution(&mut self) -> Result<u64> {
        self.budget.spend(0).map(|()| 1)
    }

    fn subscribe_instant(&mut self, _: u64) -> Result<Resource<DynPollable>> {
        Err(Exceeded::Sleep.into())
    }

    fn subscribe_duration(&mut self, _: u64) -> Result<Resource<DynPollable>> {
        Err(Exceeded::Sleep.into())
    }
}
