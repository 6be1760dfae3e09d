//! A compiled component that speaks `hostler:policy`: what it exports, and one call of it.

use std::sync::Arc;

use hostler_core::facts::Facts;
use hostler_core::policy::{Answer, Hook};
use hostler_core::text::printable;
use wasmtime::component::{Component, Instance, InstancePre};
use wasmtime::{Result, Store, bail};

use crate::sandbox::answers::{self, Reply};
use crate::sandbox::exports::{admit, escalate, iso, shutdown, storage, validation};
use crate::sandbox::{self, Call, Remarks, Sandbox};

const PACKAGE: &str = "hostler:policy";
/// The minor version of wit/. Plugins built against it or an earlier one load: wasmtime matches the names of
/// imports and exports by their major version, and then checks the types of only those that the plugin has.
const NEWEST_MINOR: u32 = 1;

pub(crate) struct Program {
    pub sha256: String,
    /// The version of `hostler:policy` that it was built against.
    pub version: String,
    linked: InstancePre<Call>,
    exports: Vec<(Hook, Export)>,
    validation: Option<validation::GuestIndices>,
}

/// Why a program cannot be loaded with some settings.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("it rejects its settings: {0}")]
    OfSettings(String),
    #[error("it fails to start: {0}")]
    AtStart(String),
}

enum Export {
    Shutdown(shutdown::GuestIndices),
    Escalate(escalate::GuestIndices),
    Iso(iso::GuestIndices),
    Storage(storage::GuestIndices),
    Admit(admit::GuestIndices),
}

impl Program {
    pub fn new(sandbox: &Sandbox, component: &Component, sha256: String) -> Result<Self, String> {
        let (engine, shape) = (sandbox.engine(), component.component_type());
        let exported: Vec<(&str, &str)> = shape.exports(engine).filter_map(|(name, _)| interface(name)).collect();
        let imported = shape.imports(engine).filter_map(|(name, _)| interface(name));
        if let Some((_, found)) = imported
            .chain(exported.iter().copied())
            .find(|(_, version)| !accepted(version))
        {
            return Err(format!(
                "it was built against {PACKAGE}@{found}, and this Hostler accepts 1.0.0 to 1.{NEWEST_MINOR}.x"
            ));
        }
        let Some((_, version)) = exported.iter().find(|(name, _)| *name != "validation") else {
            return Err(format!("it exports no hook of {PACKAGE}"));
        };

        let linked = sandbox
            .link(component)
            .map_err(|error| format!("it needs what no plugin gets: {error:#}"))?;
        let mut program = Self {
            sha256,
            version: (*version).to_owned(),
            linked,
            exports: Vec::new(),
            validation: None,
        };
        for (name, _) in &exported {
            program
                .add_export(name)
                .map_err(|error| format!("its export `{name}` cannot be used: {error:#}"))?;
        }
        program.exports.sort_by_key(|(hook, _)| *hook);
        Ok(program)
    }

    fn add_export(&mut self, name: &str) -> Result<()> {
        let linked = &self.linked;
        if name == "validation" {
            self.validation = Some(validation::GuestIndices::new(linked)?);
            return Ok(());
        }
        let Ok(hook) = name.parse() else {
            bail!("there is no such hook")
        };
        let export = match hook {
            Hook::Shutdown => Export::Shutdown(shutdown::GuestIndices::new(linked)?),
            Hook::Escalate => Export::Escalate(escalate::GuestIndices::new(linked)?),
            Hook::Iso => Export::Iso(iso::GuestIndices::new(linked)?),
            Hook::Storage => Export::Storage(storage::GuestIndices::new(linked)?),
            Hook::Admit => Export::Admit(admit::GuestIndices::new(linked)?),
        };
        self.exports.push((hook, export));
        Ok(())
    }

    pub fn hooks(&self) -> Vec<Hook> {
        self.exports.iter().map(|(hook, _)| *hook).collect()
    }

    pub fn validates_settings(&self) -> bool {
        self.validation.is_some()
    }

    /// Shows that the plugin starts, that its hooks have the right types, and that it accepts `settings`.
    pub fn validate(&self, settings: &Arc<str>) -> Result<(), Rejection> {
        let check = |store: &mut Store<Call>, instance: &Instance| {
            self.exports
                .iter()
                .try_for_each(|(_, export)| export.check_type(store, instance))?;
            match &self.validation {
                Some(validation) => validation.load(&mut *store, instance)?.call_validate(store, settings),
                None => Ok(Ok(())),
            }
        };
        // WASI's streams panic on a thread that is driving async tasks, and programs tend to load from one.
        let run = || sandbox::run(&self.linked, settings, None, check);
        match std::thread::scope(|scope| scope.spawn(run).join()) {
            Ok((Ok(Ok(())), _)) => Ok(()),
            Ok((Ok(Err(why)), _)) => Err(Rejection::OfSettings(printable(&why))),
            Ok((Err(why), Remarks { logs, .. })) => {
                let last_words = logs
                    .last()
                    .map(|line| format!(", after logging: {line}"))
                    .unwrap_or_default();
                Err(Rejection::AtStart(why + &last_words))
            }
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }

    /// The answer with its reason, or why there is none, and what else the plugin has said.
    pub fn decide(
        &self,
        hook: Hook,
        snapshot: &Facts,
        settings: &Arc<str>,
    ) -> (Result<(Answer, String), String>, Remarks) {
        let Some((_, export)) = self.exports.iter().find(|(exported, _)| *exported == hook) else {
            return (Err(format!("it does not export {hook}")), Remarks::default());
        };
        let time = snapshot.request.as_ref().and_then(|request| request.time);
        let (reply, remarks) = sandbox::run(&self.linked, settings, time, |store, instance| {
            export.call(store, instance, snapshot)
        });
        (
            reply.and_then(|reply| reply.map_err(|why| format!("its answer {why}"))),
            remarks,
        )
    }
}

impl Export {
    fn check_type(&self, store: &mut Store<Call>, instance: &Instance) -> Result<()> {
        match self {
            Self::Shutdown(hook) => hook.load(store, instance).map(drop),
            Self::Escalate(hook) => hook.load(store, instance).map(drop),
            Self::Iso(hook) => hook.load(store, instance).map(drop),
            Self::Storage(hook) => hook.load(store, instance).map(drop),
            Self::Admit(hook) => hook.load(store, instance).map(drop),
        }
    }

    fn call(&self, store: &mut Store<Call>, instance: &Instance, snapshot: &Facts) -> Result<Reply> {
        let facts = store.data_mut().table.push(snapshot.clone())?;
        Ok(match self {
            Self::Shutdown(hook) => {
                answers::shutdown(hook.load(&mut *store, instance)?.call_decide(store, facts)?, snapshot)
            }
            Self::Escalate(hook) => answers::escalate(hook.load(&mut *store, instance)?.call_decide(store, facts)?),
            Self::Iso(hook) => answers::iso(hook.load(&mut *store, instance)?.call_decide(store, facts)?),
            Self::Storage(hook) => answers::storage(hook.load(&mut *store, instance)?.call_decide(store, facts)?),
            Self::Admit(hook) => answers::admit(hook.load(&mut *store, instance)?.call_decide(store, facts)?),
        })
    }
}

/// Splits `hostler:policy/admit@1.0.0` into its interface and version.
fn interface(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix(PACKAGE)?.strip_prefix('/')?;
    Some(name.split_once('@').unwrap_or((name, "(no version)")))
}

/// A newer minor version is turned away even if it would link, since it may count on a hook that is never asked here.
fn accepted(version: &str) -> bool {
    let numbers: Vec<Option<u32>> = version.split('.').map(|number| number.parse().ok()).collect();
    matches!(numbers[..], [Some(1), Some(0..=NEWEST_MINOR), Some(_)])
}
