//! The conversion between a stored type and its core type, and the macros that declare both at once.
//!
//! The conversions name every field and variant and never use `..`, so they stop compiling when a core type changes.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The stored form of a core type.
pub trait Stored {
    type Core;

    fn store(value: &Self::Core) -> Self;

    fn load(self) -> Self::Core;
}

/// Declares a stored struct and its conversion. A key that the struct does not have is an error, so a renamed `Option`
/// is never read as unset.
///
/// The fields under `if_set` are optional, and are left out of the JSON when unset. A field that is added to a released
/// format goes there: older documents then still load, and older requests keep their fingerprints.
macro_rules! stored_struct {
    (
        $(#[$meta:meta])*
        $name:ident for $core:path { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
        $(if_set { $($optional:ident: $optional_type:ty,)* })?
    ) => {
        $crate::journal::format::convert::declare_struct! {
            $(#[$meta])*
            #[serde(deny_unknown_fields)]
            $name { $($(#[$field_meta])* $field: $type,)* }
            $(if_set { $($optional: $optional_type,)* })?
        }
        $crate::journal::format::convert::convert_struct! {
            $name for $core { $($field,)* $($($optional,)*)? }
        }
    };
}

/// The first half of [`stored_struct`], for a struct that is not converted field by field.
macro_rules! declare_struct {
    (
        $(#[$meta:meta])*
        $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }
        $(if_set { $($optional:ident: $optional_type:ty,)* })?
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* $field: $type,)*
            $($(#[serde(skip_serializing_if = "Option::is_none")] $optional: Option<$optional_type>,)*)?
        }

        #[cfg(test)]
        impl $crate::journal::format::coverage::Sample for $name {
            fn cover(&self, _: &str, coverage: &mut $crate::journal::format::coverage::Coverage) {
                $(self.$field.cover(concat!(module_path!(), "::", stringify!($name.$field)), coverage);)*
                $($(self.$optional.cover(concat!(module_path!(), "::", stringify!($name.$optional)), coverage);)*)?
            }
        }
    };
}

/// The second half of [`stored_struct`].
macro_rules! convert_struct {
    ($name:ident for $core:path { $($field:ident,)* }) => {
        impl $crate::journal::format::convert::Stored for $name {
            type Core = $core;

            fn store(value: &Self::Core) -> Self {
                let $core { $($field),* } = value;
                Self { $($field: $crate::journal::format::convert::Stored::store($field)),* }
            }

            fn load(self) -> Self::Core {
                let Self { $($field),* } = self;
                $core { $($field: $crate::journal::format::convert::Stored::load($field)),* }
            }
        }
    };
}

/// Declares a stored enum and its conversion. Each variant ends with the word under which it is stored. The items of a
/// tuple variant have names here only so that the conversion can refer to them.
macro_rules! stored_enum {
    (
        $(#[$meta:meta])*
        $name:ident for $core:ty {
            $(
                $variant:ident
                $(($($item:ident: $item_type:ty),*))?
                $({ $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? })?
                = $word:literal
            ),* $(,)?
        }
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        pub enum $name {
            $(
                #[serde(rename = $word)]
                $variant $(($($item_type),*))? $({ $($(#[$field_meta])* $field: $type),* })?
            ),*
        }

        impl $crate::journal::format::convert::Stored for $name {
            type Core = $core;

            fn store(value: &Self::Core) -> Self {
                type Core = $core;
                match value {
                    $(
                        Core::$variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                            $(($(<$item_type as $crate::journal::format::convert::Stored>::store($item)),*))?
                            $({ $($field: <$type as $crate::journal::format::convert::Stored>::store($field)),* })?
                    ),*
                }
            }

            fn load(self) -> Self::Core {
                type Core = $core;
                match self {
                    $(
                        Self::$variant $(($($item),*))? $({ $($field),* })? => Core::$variant
                            $(($($crate::journal::format::convert::Stored::load($item)),*))?
                            $({ $($field: $crate::journal::format::convert::Stored::load($field)),* })?
                    ),*
                }
            }
        }

        #[cfg(test)]
        impl $crate::journal::format::coverage::Sample for $name {
            fn cover(&self, _: &str, coverage: &mut $crate::journal::format::coverage::Coverage) {
                let place = concat!(module_path!(), "::", stringify!($name));
                let word = match self {
                    $(
                        Self::$variant $(($($item),*))? $({ $($field),* })? => {
                            $($($item.cover(&format!("{place}.{}.{}", $word, stringify!($item)), coverage);)*)?
                            $($($field.cover(&format!("{place}.{}.{}", $word, stringify!($field)), coverage);)*)?
                            $word
                        }
                    ),*
                };
                coverage.note(place, &[$($word),*], word);
            }
        }
    };
}

pub(super) use {convert_struct, declare_struct, stored_enum, stored_struct};

/// Stands for a field of a core type that is left out on purpose. It loads as its default.
pub struct NotStored<T>(PhantomData<T>);

impl<T> Default for NotStored<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Default> Stored for NotStored<T> {
    type Core = T;

    fn store(_: &T) -> Self {
        Self::default()
    }

    fn load(self) -> T {
        T::default()
    }
}

/// A list that core's values share among them.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shared<S>(Vec<S>);

impl<S: Stored> Stored for Shared<S> {
    type Core = Arc<[S::Core]>;

    fn store(items: &Self::Core) -> Self {
        Self(items.iter().map(S::store).collect())
    }

    fn load(self) -> Self::Core {
        self.0.load().into()
    }
}

macro_rules! stored_as_they_are {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            type Core = Self;

            fn store(value: &Self) -> Self {
                value.to_owned()
            }

            fn load(self) -> Self {
                self
            }
        }
    )*};
}

stored_as_they_are!(bool, u16, u32, u64, usize, i64, String, IpAddr);

impl<S: Stored> Stored for Option<S> {
    type Core = Option<S::Core>;

    fn store(value: &Self::Core) -> Self {
        value.as_ref().map(S::store)
    }

    fn load(self) -> Self::Core {
        self.map(S::load)
    }
}

impl<S: Stored> Stored for Box<S> {
    type Core = Box<S::Core>;

    fn store(value: &Self::Core) -> Self {
        Box::new(S::store(value))
    }

    fn load(self) -> Self::Core {
        Box::new(S::load(*self))
    }
}

impl<S: Stored> Stored for Vec<S> {
    type Core = Vec<S::Core>;

    fn store(items: &Self::Core) -> Self {
        items.iter().map(S::store).collect()
    }

    fn load(self) -> Self::Core {
        self.into_iter().map(S::load).collect()
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    type Core = (A::Core, B::Core);

    fn store((first, second): &Self::Core) -> Self {
        (A::store(first), B::store(second))
    }

    fn load(self) -> Self::Core {
        (self.0.load(), self.1.load())
    }
}

impl<K: Stored<Core: Ord> + Ord, V: Stored> Stored for BTreeMap<K, V> {
    type Core = BTreeMap<K::Core, V::Core>;

    fn store(map: &Self::Core) -> Self {
        let entries = map.iter().map(|(key, value)| (K::store(key), V::store(value)));
        entries.collect()
    }

    fn load(self) -> Self::Core {
        self.into_iter().map(Stored::load).collect()
    }
}

#[cfg(test)]
mod samples {
    use super::{NotStored, Shared};
    use crate::journal::format::coverage::{Coverage, Sample};

    impl<T> Sample for NotStored<T> {
        fn cover(&self, _: &str, _: &mut Coverage) {}
    }

    impl<S: Sample> Sample for Shared<S> {
        fn cover(&self, place: &str, coverage: &mut Coverage) {
            self.0.cover(place, coverage);
        }
    }
}
