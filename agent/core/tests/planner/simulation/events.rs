//! What a guest, an administrator or another tool does behind the agent's back.

use hostler_core::domain::{Edit, Part, State};

use super::state::{Simulation, define_with_extras};

#[derive(Clone, Debug)]
pub enum Event {
    Enter(State),
    /// Takes a drive out of the persistent definition. Indexes wrap around.
    DropDrive(usize),
    SetMemory,
    /// Its owner defines it afresh.
    DefineForeign,
    /// Cuts its power too.
    Undefine,
    LoseFile(usize),
    /// Another domain gets an external disk, or gives it up.
    ShareDisk(bool),
    LockTrays(bool),
}

/// Does nothing if the event cannot happen in the domain's state.
pub fn suffer(sim: &mut Simulation, name: &str, event: &Event) {
    let state = sim.state(name);
    match (event, sim.domain(name)) {
        (Event::Enter(next), _) => enter(sim, name, *next),
        (Event::DropDrive(index), Some(domain)) => {
            if let Some(drive) = wrapping(&domain.persistent.drives, *index) {
                sim.host.virsh().edit(name, &[Edit::remove(Part::drive(&drive.target))]);
            }
        }
        (Event::SetMemory, Some(_)) => {
            let edit = Edit::new(Part::all("memory"), ["<memory unit='KiB'>524288</memory>"]);
            sim.host.virsh().edit(name, &[edit]);
        }
        (Event::DefineForeign, _) if matches!(state, State::Absent | State::Off) => {
            define_foreign(sim, name, &format!("/srv/{name}.qcow2"));
        }
        (Event::Undefine, _) => remove_domain(sim, name),
        (Event::LoseFile(index), Some(domain)) => {
            let drives = domain.current().drives.iter();
            let paths: Vec<_> = drives.filter_map(|drive| drive.path.as_ref()).collect();
            if let Some(path) = wrapping(&paths, *index) {
                sim.lose(path);
            }
        }
        (Event::ShareDisk(true), _) => define_foreign(sim, "other", "/srv/db.raw"),
        (Event::ShareDisk(false), _) => remove_domain(sim, "other"),
        (Event::LockTrays(locked), _) => sim.lock_trays(*locked),
        _ => {}
    }
}

/// Defines another tool's domain on `root`, in place of any domain of that name.
pub fn define_foreign(sim: &Simulation, name: &str, root: &str) {
    remove_domain(sim, name);
    define_with_extras(&sim.host, name, root);
}

fn remove_domain(sim: &Simulation, name: &str) {
    if sim.state(name) != State::Absent {
        sim.host.virsh().destroy(name);
        sim.host.virsh().undefine(name);
    }
}

fn enter(sim: &Simulation, name: &str, next: State) {
    let virsh = sim.host.virsh();
    let guest = sim.host.guest(name);
    match (sim.state(name), next) {
        (State::Off, State::Running) => {
            // A domain that has lost a file stays off.
            let _ = virsh.try_start(name);
            sim.tell_guest_about_trays(name);
        }
        (State::Running, State::Off) => guest.power_off(),
        (State::Running, State::Paused) => virsh.suspend(name),
        (State::Running, State::Saved) => virsh.managed_save(name),
        (State::Running, State::Suspended) => guest.sleep(),
        (State::Running, State::Crashed) => guest.crash(),
        (State::Running, State::ShuttingDown) => guest.begin_shutdown(),
        _ => {}
    }
}

fn wrapping<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index % items.len().max(1))
}
