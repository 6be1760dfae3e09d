//! The calls that change a running guest's CPU shares and limits. The `virt` crate wraps only the first of them.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::ptr;

use hostler_core::domain::Tunable;
use virt::domain::Domain;
use virt::error::Error;
use virt::sys;

/// A list of typed parameters that libvirt has allocated.
struct Parameters {
    list: sys::virTypedParameterPtr,
    count: c_int,
    capacity: c_int,
}

impl Parameters {
    /// A NIC's parameters have 32 bits, and the others 64.
    fn of(subject: &Tunable, values: &BTreeMap<String, u64>) -> Result<Self, Error> {
        let mut parameters = Self {
            list: ptr::null_mut(),
            count: 0,
            capacity: 0,
        };
        for (name, value) in values {
            let name = c_string(name);
            let Self { list, count, capacity } = &mut parameters;
            // SAFETY: the three variables describe a list that only these calls have built, and the name is copied.
            checked(unsafe {
                match subject {
                    Tunable::Nic(_) => {
                        let value = u32::try_from(*value).unwrap_or(u32::MAX);
                        sys::virTypedParamsAddUInt(list, count, capacity, name.as_ptr(), value)
                    }
                    Tunable::Cpu | Tunable::Disk(_) => {
                        sys::virTypedParamsAddULLong(list, count, capacity, name.as_ptr(), *value)
                    }
                }
            })?;
        }
        Ok(parameters)
    }
}

impl Drop for Parameters {
    fn drop(&mut self) {
        // SAFETY: libvirt has allocated the list with `count` entries, or it is null, which it takes too.
        unsafe { sys::virTypedParamsFree(self.list, self.count) };
    }
}

pub fn set(domain: &Domain, subject: &Tunable, values: &BTreeMap<String, u64>) -> Result<(), Error> {
    let parameters = Parameters::of(subject, values)?;
    let (list, count) = (parameters.list, parameters.count);
    let live = sys::VIR_DOMAIN_AFFECT_LIVE;
    // SAFETY: the domain is valid, and libvirt only reads the list and the C string, which outlive the call.
    checked(unsafe {
        match subject {
            Tunable::Cpu => sys::virDomainSetSchedulerParametersFlags(domain.as_ptr(), list, count, live),
            Tunable::Disk(target) => {
                let target = c_string(target);
                sys::virDomainSetBlockIoTune(domain.as_ptr(), target.as_ptr(), list, count, live)
            }
            Tunable::Nic(mac) => {
                let mac = c_string(mac);
                sys::virDomainSetInterfaceParameters(domain.as_ptr(), mac.as_ptr(), list, count, live)
            }
        }
    })
}

/// The text comes from XML, which cannot hold a NUL. libvirt would reject the empty name that stands in for one.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn checked(result: c_int) -> Result<(), Error> {
    if result < 0 { Err(Error::last_error()) } else { Ok(()) }
}
