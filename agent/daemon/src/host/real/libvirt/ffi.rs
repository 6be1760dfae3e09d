//! The libvirt calls that the `virt` crate does not wrap, or wraps with a flaw.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::time::Duration;

use hostler_core::domain::State;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::Error;
use virt::network::Network;
use virt::sys;

pub enum Notice {
    /// The domain started, stopped, was paused or the like. It holds the new state, if the event tells.
    Lifecycle(String, Option<State>),
    /// Its guest agent came or went, or a device left it.
    Detail(String),
    Closed,
}

/// Called on libvirt's event thread, so it must not block.
pub type Listener = Box<dyn Fn(Notice) + Send + Sync>;

unsafe extern "C" {
    fn free(pointer: *mut c_void);
}

/// # Safety
///
/// `opaque` is the listener that [`listen`] registered, and `domain` is valid.
unsafe fn tell(opaque: *mut c_void, domain: sys::virDomainPtr, notice: impl FnOnce(String) -> Notice) {
    // SAFETY: the listener is `'static`, and libvirt keeps the domain and its name alive during a callback.
    let (listener, name) = unsafe { (&*opaque.cast::<Listener>(), text(sys::virDomainGetName(domain))) };
    listener(notice(name));
}

/// # Safety
///
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: it is not null, so the caller promises that it is a C string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

unsafe extern "C" fn on_lifecycle(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    event: c_int,
    detail: c_int,
    opaque: *mut c_void,
) -> c_int {
    let entered = state_after(event as u32, detail as u32);
    // SAFETY: libvirt passes back what was registered.
    unsafe { tell(opaque, domain, |name| Notice::Lifecycle(name, entered)) };
    0
}

fn state_after(event: u32, detail: u32) -> Option<State> {
    match (event, detail) {
        (sys::VIR_DOMAIN_EVENT_STARTED | sys::VIR_DOMAIN_EVENT_RESUMED, _) => Some(State::Running),
        (sys::VIR_DOMAIN_EVENT_SUSPENDED, _) => Some(State::Paused),
        (sys::VIR_DOMAIN_EVENT_STOPPED, sys::VIR_DOMAIN_EVENT_STOPPED_SAVED) => Some(State::Saved),
        (sys::VIR_DOMAIN_EVENT_STOPPED, _) => Some(State::Off),
        (sys::VIR_DOMAIN_EVENT_PMSUSPENDED, sys::VIR_DOMAIN_EVENT_PMSUSPENDED_MEMORY) => Some(State::Suspended),
        (sys::VIR_DOMAIN_EVENT_CRASHED, sys::VIR_DOMAIN_EVENT_CRASHED_PANICKED) => Some(State::Crashed),
        _ => None,
    }
}

unsafe extern "C" fn on_agent(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    _: c_int,
    _: c_int,
    opaque: *mut c_void,
) {
    // SAFETY: libvirt passes back what was registered.
    unsafe { tell(opaque, domain, Notice::Detail) };
}

unsafe extern "C" fn on_device_removed(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    _: *const c_char,
    opaque: *mut c_void,
) {
    // SAFETY: libvirt passes back what was registered.
    unsafe { tell(opaque, domain, Notice::Detail) };
}

unsafe extern "C" fn on_close(_: sys::virConnectPtr, _: c_int, opaque: *mut c_void) {
    // SAFETY: libvirt passes back the `'static` listener.
    (unsafe { &*opaque.cast::<Listener>() })(Notice::Closed);
}

/// The registrations of one connection, which hold references to it.
pub struct Listening(Vec<c_int>);

pub fn listen(connection: &Connect, listener: &'static Listener) -> Result<Listening, Error> {
    type Generic = unsafe extern "C" fn(sys::virConnectPtr, sys::virDomainPtr, *mut c_void);
    let opaque = ptr::from_ref(listener).cast_mut().cast::<c_void>();
    let callbacks = [
        (sys::VIR_DOMAIN_EVENT_ID_LIFECYCLE, on_lifecycle as *const ()),
        (sys::VIR_DOMAIN_EVENT_ID_AGENT_LIFECYCLE, on_agent as *const ()),
        (sys::VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED, on_device_removed as *const ()),
    ];
    let mut ids = Vec::new();
    for (event, callback) in callbacks {
        // SAFETY: libvirt casts each callback back to the signature of its event, which is the one it has here.
        // The listener outlives the registration, and is only read.
        ids.push(checked(unsafe {
            let callback = std::mem::transmute::<*const (), Generic>(callback);
            sys::virConnectDomainEventRegisterAny(
                connection.as_ptr(),
                ptr::null_mut(),
                event as c_int,
                Some(callback),
                opaque,
                None,
            )
        })?);
    }
    // SAFETY: as above.
    checked(unsafe { sys::virConnectRegisterCloseCallback(connection.as_ptr(), Some(on_close), opaque, None) })?;
    Ok(Listening(ids))
}

impl Listening {
    /// Lets go of the connection. The calls fail on a dead one, and still drop their references.
    pub fn end(self, connection: &Connect) {
        // SAFETY: the connection is open, and these are its own registrations.
        unsafe {
            self.0
                .into_iter()
                .for_each(|id| _ = sys::virConnectDomainEventDeregisterAny(connection.as_ptr(), id));
            sys::virConnectUnregisterCloseCallback(connection.as_ptr(), Some(on_close));
        }
    }
}

fn checked(result: c_int) -> Result<c_int, Error> {
    if result < 0 {
        Err(Error::last_error())
    } else {
        Ok(result)
    }
}

/// The definition inside a managed-save image.
pub fn saved_image_xml(domain: &Domain) -> Result<String, Error> {
    // SAFETY: the domain is valid, and the string that libvirt returns is the caller's to free.
    unsafe {
        let xml = sys::virDomainManagedSaveGetXMLDesc(domain.as_ptr(), 0);
        let result = if xml.is_null() {
            Err(Error::last_error())
        } else {
            Ok(text(xml))
        };
        free(xml.cast());
        result
    }
}

pub fn snapshot_count(domain: &Domain) -> Result<usize, Error> {
    // SAFETY: the domain is valid.
    checked(unsafe { sys::virDomainSnapshotNum(domain.as_ptr(), 0) }).map(|count| count as usize)
}

/// For how long libvirt has been waiting for an answer of the domain's QEMU. `None` if it is not.
pub fn time_waiting_for_qemu(domain: &Domain) -> Option<Duration> {
    let mut control = sys::virDomainControlInfo {
        state: 0,
        details: 0,
        stateTime: 0,
    };
    // SAFETY: the domain is valid, and libvirt only fills in `control`.
    checked(unsafe { sys::virDomainGetControlInfo(domain.as_ptr(), &raw mut control, 0) }).ok()?;
    (control.state == sys::VIR_DOMAIN_CONTROL_OCCUPIED).then(|| Duration::from_millis(control.stateTime))
}

/// Asks QEMU for its I/O threads. That is one short command, which every domain answers and which taints none.
pub fn ping(domain: &Domain) -> Result<(), Error> {
    let mut list = ptr::null_mut();
    // SAFETY: libvirt fills `list` with `count` entries, all the caller's to free, or leaves it null.
    unsafe {
        let count = checked(sys::virDomainGetIOThreadInfo(
            domain.as_ptr(),
            &raw mut list,
            sys::VIR_DOMAIN_AFFECT_LIVE,
        ))?;
        (0..count as usize).for_each(|index| sys::virDomainIOThreadInfoFree(*list.add(index)));
        free(list.cast());
    }
    Ok(())
}

/// Each address, with the MAC address that has it.
pub fn addresses(
    domain: &Domain,
    source: sys::virDomainInterfaceAddressesSource,
) -> Result<Vec<(String, String)>, Error> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: libvirt fills `list` with `count` interfaces of `naddrs` addresses each, all the caller's to free.
    unsafe {
        let count = checked(sys::virDomainInterfaceAddresses(
            domain.as_ptr(),
            &raw mut list,
            source,
            0,
        ))?;
        for interface in (0..count as usize).map(|index| *list.add(index)) {
            let each = (0..(*interface).naddrs as usize).map(|index| text((*(*interface).addrs.add(index)).addr));
            found.extend(each.map(|address| (text((*interface).hwaddr), address)));
            sys::virDomainInterfaceFree(interface);
        }
        free(list.cast());
    }
    Ok(found)
}

/// The 64-bit counters in these groups of the domain's statistics. While another call occupies the domain, those that
/// only QEMU knows are left out.
pub fn statistics(domain: &Domain, groups: u32) -> Result<BTreeMap<String, u64>, Error> {
    let flags = sys::VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT;
    let (mut records, mut counters) = (ptr::null_mut(), BTreeMap::new());
    // SAFETY: the list of domains ends with null, and its one domain is valid. libvirt fills `records` with `count`
    // records of `nparams` fields each, all the caller's to free. A field's name is a C string, and its type tells which
    // member of its value is set.
    unsafe {
        let mut domains = [domain.as_ptr(), ptr::null_mut()];
        let count = checked(sys::virDomainListGetStats(
            domains.as_mut_ptr(),
            groups,
            &raw mut records,
            flags,
        ))?;
        for record in (0..count as usize).map(|index| &**records.add(index)) {
            for field in (0..record.nparams as usize).map(|index| &*record.params.add(index)) {
                if field.type_ as u32 == sys::VIR_TYPED_PARAM_ULLONG {
                    counters.insert(text(field.field.as_ptr()), field.value.ul);
                }
            }
        }
        sys::virDomainStatsRecordListFree(records);
    }
    Ok(counters)
}

/// The MAC address and the IP address of each lease.
pub fn leases(network: &Network) -> Result<Vec<(String, String)>, Error> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: libvirt fills `list` with `count` leases, all the caller's to free.
    unsafe {
        let count = checked(sys::virNetworkGetDHCPLeases(
            network.as_ptr(),
            ptr::null(),
            &raw mut list,
            0,
        ))?;
        for lease in (0..count as usize).map(|index| *list.add(index)) {
            found.push((text((*lease).mac), text((*lease).ipaddr)));
            sys::virNetworkDHCPLeaseFree(lease);
        }
        free(list.cast());
    }
    Ok(found)
}

/// Begins to write the data of `top` into `base`. Both are files in the chain of `drive`.
pub fn block_commit(domain: &Domain, drive: &CStr, base: &CStr, top: &CStr, flags: u32) -> Result<(), Error> {
    // SAFETY: the domain is valid, and libvirt only reads the three C strings.
    let result =
        unsafe { sys::virDomainBlockCommit(domain.as_ptr(), drive.as_ptr(), base.as_ptr(), top.as_ptr(), 0, flags) };
    checked(result).map(drop)
}

/// The bytes done and their total. `None` if the drive has no job.
pub fn block_job(domain: &Domain, drive: &CStr) -> Result<Option<(u64, u64)>, Error> {
    let mut info = sys::virDomainBlockJobInfo {
        type_: 0,
        bandwidth: 0,
        cur: 0,
        end: 0,
    };
    // SAFETY: the domain is valid, and libvirt only reads the C string and fills in `info`.
    let found = checked(unsafe { sys::virDomainGetBlockJobInfo(domain.as_ptr(), drive.as_ptr(), &raw mut info, 0) })?;
    Ok((found > 0).then_some((info.cur, info.end)))
}

/// Cancels the drive's job, or with the flag for a pivot completes it. It returns when the job has ended.
pub fn end_block_job(domain: &Domain, drive: &CStr, flags: u32) -> Result<(), Error> {
    // SAFETY: the domain is valid, and libvirt only reads the C string.
    checked(unsafe { sys::virDomainBlockJobAbort(domain.as_ptr(), drive.as_ptr(), flags) }).map(drop)
}

/// The files that `xml` names as targets exist.
pub fn begin_backup(domain: &Domain, xml: &CStr) -> Result<(), Error> {
    let flags = sys::VIR_DOMAIN_BACKUP_BEGIN_REUSE_EXTERNAL;
    // SAFETY: the domain is valid, libvirt only reads the C string, and it takes null for no checkpoint.
    checked(unsafe { sys::virDomainBackupBegin(domain.as_ptr(), xml.as_ptr(), ptr::null(), flags) }).map(drop)
}

pub fn abort_job(domain: &Domain) -> Result<(), Error> {
    // SAFETY: the domain is valid.
    checked(unsafe { sys::virDomainAbortJob(domain.as_ptr()) }).map(drop)
}

/// What libvirt tells of a job that concerns a whole domain.
#[derive(Default)]
pub struct JobStats {
    pub is_backup: bool,
    pub has_succeeded: bool,
    pub bytes_done: u64,
    pub bytes_total: u64,
    pub error: Option<String>,
}

/// The `virt` crate's own call has undefined behaviour when there is no job.
pub fn job_stats(domain: &Domain, flags: u32) -> Result<JobStats, Error> {
    let (mut state, mut fields, mut count) = (0, ptr::null_mut(), 0);
    // SAFETY: the domain is valid, and libvirt fills in the three variables.
    checked(unsafe {
        sys::virDomainGetJobStats(domain.as_ptr(), &raw mut state, &raw mut fields, &raw mut count, flags)
    })?;
    let mut stats = JobStats::default();
    let (mut operation, mut error) = (0, ptr::null());
    // SAFETY: libvirt has allocated `count` fields, or none. Each getter leaves its variable alone if the field is
    // missing. The error's text is copied before the fields are freed.
    unsafe {
        sys::virTypedParamsGetInt(fields, count, c"operation".as_ptr(), &raw mut operation);
        sys::virTypedParamsGetULLong(fields, count, c"disk_processed".as_ptr(), &raw mut stats.bytes_done);
        sys::virTypedParamsGetULLong(fields, count, c"disk_total".as_ptr(), &raw mut stats.bytes_total);
        sys::virTypedParamsGetString(fields, count, c"errmsg".as_ptr(), &raw mut error);
        stats.error = (!error.is_null()).then(|| text(error));
        sys::virTypedParamsFree(fields, count);
    }
    stats.is_backup = operation as u32 == sys::VIR_DOMAIN_JOB_OPERATION_BACKUP;
    stats.has_succeeded = state as u32 == sys::VIR_DOMAIN_JOB_COMPLETED;
    Ok(stats)
}
