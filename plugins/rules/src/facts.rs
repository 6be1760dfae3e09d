//! The facts as values of CEL. A fact is read from the agent only when a condition comes to it.
//!
//! A trial has samples in their place: every fact is known, a list has one item, and a text is the fact's own name.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use cel::ExecutionError;
use cel::common::traits::Indexer;
use cel::common::types::{CelBool, CelInt, CelList, CelMap, CelMapKey, CelString, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use hostler_sdk::facts::{
    Attempt, Disk, Effect, Filesystem, HostInfo, Iso, Nic, Plan, Request, Share, Snapshot, Spec, Step, Workspace,
};

use crate::rule::Hook;

pub type Value = Box<dyn Val>;

static GROUP_TYPE: Type = Type::new_unspecified_type("facts");

/// The groups that a condition at `hook` can name. Without a snapshot they hold samples.
pub fn variables(hook: Hook, snapshot: Option<&Snapshot>) -> Vec<(&'static str, Value)> {
    let mut variables = vec![
        variable("request", Snapshot::request, snapshot),
        variable("workspace", Snapshot::workspace, snapshot),
        variable("host", Snapshot::host, snapshot),
    ];
    match hook {
        Hook::Shutdown => {}
        Hook::Escalate => variables.push(variable("attempt", Snapshot::attempt, snapshot)),
        Hook::Iso => variables.push(variable("iso", Snapshot::iso, snapshot)),
        Hook::Storage => variables.push(variable("disk", Snapshot::disk, snapshot)),
        Hook::Admit => variables.push(variable("plan", Snapshot::plan, snapshot)),
    }
    variables
}

/// A group that is unknown is there all the same, so that `has(workspace.name)` can ask for it.
fn variable<R: Resource>(
    name: &'static str,
    getter: fn(&Snapshot) -> Option<R>,
    snapshot: Option<&Snapshot>,
) -> (&'static str, Value) {
    let source = match snapshot.map(getter) {
        Some(Some(resource)) => Source::Agent(Arc::new(resource)),
        Some(None) => Source::Unknown,
        None => Source::Samples(R::sample_of),
    };
    (name, Group::value::<R>(name, source))
}

/// Facts that belong together, such as those of one disk.
#[derive(Clone, Debug)]
pub struct Group {
    /// How a condition reaches it, such as `plan.workspace`.
    path: Arc<str>,
    names: &'static [&'static str],
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Agent(Arc<dyn Getters>),
    Unknown,
    Samples(fn(name: &str, path: &str) -> Option<Value>),
}

impl Group {
    fn value<R: Resource>(path: &str, source: Source) -> Value {
        Box::new(Self {
            path: path.into(),
            names: R::NAMES,
            source,
        })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn names(&self) -> &'static [&'static str] {
        self.names
    }

    /// Fails if the fact is unknown.
    pub fn fact(&self, name: &str) -> Result<Value, ExecutionError> {
        let path = format!("{}.{name}", self.path);
        let fact = match &self.source {
            Source::Agent(getters) => getters.read(name, &path),
            Source::Unknown => None,
            Source::Samples(sample_of) => sample_of(name, &path),
        };
        fact.ok_or_else(|| ExecutionError::no_such_key(&path))
    }
}

impl Val for Group {
    fn get_type(&self) -> &Type {
        &GROUP_TYPE
    }

    fn cel_type() -> &'static Type {
        &GROUP_TYPE
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn std::any::Any> {
        Some(self)
    }
}

impl StaticVal for Group {}

impl Indexer for Group {
    fn get<'b, 'v>(&'b self, index: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError> {
        let name = text_of(index).ok_or_else(ExecutionError::missing_argument_or_target)?;
        Ok(CowVal::Owned(self.fact(name)?))
    }

    fn steal<'v>(self: Box<Self>, index: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError> {
        self.get(index).map(CowVal::into_owned)
    }
}

pub fn text_of(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString>().map(|text| text.inner())
}

/// What a getter of the SDK gives.
pub trait Fact: Sized {
    fn into_value(self, path: &str) -> Value;

    /// `name` is that of the getter with its group, such as `workspace.state`, by whichever path it is reached.
    fn sample(name: &str, path: &str) -> Value;
}

trait Getters: Debug + Send + Sync {
    fn read(&self, name: &str, path: &str) -> Option<Value>;
}

trait Resource: Getters + 'static {
    const NAMES: &[&str];

    fn sample_of(name: &str, path: &str) -> Option<Value>;
}

/// The getter only tells the fact's type.
fn sample<R, F: Fact>(_getter: fn(&R) -> Option<F>, name: &str, path: &str) -> Value {
    F::sample(name, path)
}

macro_rules! groups {
    ($($resource:ident as $group:literal: $($getter:ident)*;)*) => {$(
        impl Getters for $resource {
            fn read(&self, name: &str, path: &str) -> Option<Value> {
                match name {
                    $(stringify!($getter) => Some(self.$getter()?.into_value(path)),)*
                    _ => None,
                }
            }
        }

        impl Resource for $resource {
            const NAMES: &[&str] = &[$(stringify!($getter)),*];

            fn sample_of(name: &str, path: &str) -> Option<Value> {
                match name {
                    $(stringify!($getter) => Some(sample(Self::$getter, concat!($group, ".", stringify!($getter)), path)),)*
                    _ => None,
                }
            }
        }

        impl Fact for $resource {
            fn into_value(self, path: &str) -> Value {
                Group::value::<Self>(path, Source::Agent(Arc::new(self)))
            }

            fn sample(_: &str, path: &str) -> Value {
                Group::value::<Self>(path, Source::Samples(Self::sample_of))
            }
        }
    )*};
}

groups! {
    Request as "request": verb caller time max_disruption force never_force hibernate timeout_ms eject purpose undoing
        recovering;
    Workspace as "workspace": name state adopted labels cpus memory has_acpi has_agent_channel agent_connected
        stop_timeout_ms stop_force disks spec;
    Spec as "spec": image image_sha256 networks shares;
    Nic as "nic": kind source mac vlan isolated;
    Share as "share": path tag read_only;
    Attempt as "attempt": methods elapsed_ms deadlines;
    Iso as "iso": name event ejecting tray_locked booted_from;
    Disk as "disk": role serial path format read_only survives to_be_created first_attach expected_fs_type
        expected_fs_uuid expected_size expected_mount known_fs_uuid known_mount exists kind size allocated mount free
        filesystems other_users reachable blocked_by problem last_snapshot last_backup;
    Filesystem as "filesystem": partition fs_type uuid label;
    Plan as "plan": disruption steps effects workspace;
    Step as "step": kind summary disruption;
    Effect as "effect": workspace kind subject before after when disruption loses_data;
    HostInfo as "host": name workspaces cpus memory;
}

/// Every number is CEL's `int`, which does not mix with its `uint` in sums.
macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Fact for $type {
            fn into_value(self, _: &str) -> Value {
                let number = i64::try_from(i128::from(self)).unwrap_or(i64::MAX);
                Box::new(CelInt::from(number))
            }

            fn sample(_: &str, path: &str) -> Value {
                Self::into_value(1, path)
            }
        }
    )*};
}

numbers!(u32, u64, i64);

impl Fact for bool {
    fn into_value(self, _: &str) -> Value {
        Box::new(CelBool::from(self))
    }

    fn sample(_: &str, path: &str) -> Value {
        true.into_value(path)
    }
}

impl Fact for String {
    fn into_value(self, _: &str) -> Value {
        Box::new(CelString::from(self))
    }

    fn sample(name: &str, path: &str) -> Value {
        name.to_owned().into_value(path)
    }
}

impl<F: Fact> Fact for Vec<F> {
    fn into_value(self, path: &str) -> Value {
        let path = format!("{path}[]");
        let items: Vec<Value> = self.into_iter().map(|item| item.into_value(&path)).collect();
        Box::new(CelList::from(items))
    }

    fn sample(name: &str, path: &str) -> Value {
        Box::new(CelList::from(vec![F::sample(name, &format!("{path}[]"))]))
    }
}

/// Labels.
impl Fact for Vec<(String, String)> {
    fn into_value(self, path: &str) -> Value {
        let entries = self.into_iter();
        let entries = entries.map(|(key, value)| (CelMapKey::from(key), value.into_value(path)));
        Box::new(CelMap::from(HashMap::from_iter(entries)))
    }

    fn sample(name: &str, path: &str) -> Value {
        vec![(name.to_owned(), name.to_owned())].into_value(path)
    }
}
