//! WASI that links and grants nothing, so that standard libraries and interpreters start.
//!
//! There are no files, sockets, arguments or variables. What a plugin prints goes to its log. The clocks stand still,
//! random bytes are the same in every call, and nothing that a plugin can wait for is ever pending.

use std::borrow::Cow;

use sha2::{Digest, Sha256};
use wasmtime::Result;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, HasSelf, Linker, Resource, ResourceType};
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{Deterministic, WasiCtx, WasiCtxView, WasiView};

use super::Call;
use super::limits::{self, Exceeded};

/// Past this, standard output and standard error are closed.
const PRINTED_BYTES: usize = 64 << 10;
const RANDOM_BYTES: u64 = 4 << 10;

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

/// JavaScript engines import `wasi:http` whether or not the script fetches anything. Here each of its functions traps.
pub fn with_http_denied<'a>(linker: &'a Linker<Call>, component: &Component) -> Result<Cow<'a, Linker<Call>>> {
    let (engine, shape) = (linker.engine(), component.component_type());
    let mut linker = Cow::Borrowed(linker);
    // An interface also lists the resources that it takes from earlier ones, and those must not be defined twice.
    let mut resources = Vec::new();
    for (interface, import) in shape.imports(engine) {
        let ComponentItem::ComponentInstance(items) = import.ty else {
            continue;
        };
        let http = interface.starts_with("wasi:http/");
        let mut stubs = http.then(|| linker.to_mut().instance(interface)).transpose()?;
        for (name, item) in items.exports(engine) {
            match (item.ty, &mut stubs) {
                (ComponentItem::Resource(resource), stubs) if !resources.contains(&resource) => {
                    resources.push(resource);
                    if let Some(stubs) = stubs {
                        stubs.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))?;
                    }
                }
                (ComponentItem::ComponentFunc(_), Some(stubs)) => {
                    stubs.func_new(name, |_, _, _, _| Err(Exceeded::Network.into()))?;
                }
                _ => {}
            }
        }
    }
    Ok(linker)
}

impl WasiView for Call {
    /// Every WASI call comes through here. Its size is not known yet, so it is charged as a large one.
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.budget.spend_or_interrupt(limits::TRANSFER / 4);
        let context = self.wasi.get_or_insert_with(|| Box::new(Context::new()));
        WasiCtxView {
            ctx: &mut context.wasi,
            table: &mut self.table,
        }
    }
}

impl wall_clock::Host for Call {
    fn now(&mut self) -> Result<wall_clock::Datetime> {
        self.budget.spend(0).map(|()| wall_clock::Datetime {
            seconds: self.time,
            nanoseconds: 0,
        })
    }

    fn resolution(&mut self) -> Result<wall_clock::Datetime> {
        self.budget.spend(0).map(|()| wall_clock::Datetime {
            seconds: 1,
            nanoseconds: 0,
        })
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
