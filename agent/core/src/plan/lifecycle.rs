//! Start, Stop, Rebuild and rollback: the order in which each brings the root, the devices and the power into line.

use super::draft::{Draft, Phase};
use super::isos::Restarts;
use super::wanted;
use crate::domain::{State, render};
use crate::problem::Problem;
use crate::record::Secrets;
use crate::request::Disruption;
use crate::spec::{Machine, Spec};

impl Draft<'_> {
    /// Brings the saved definition into line with the record, the root aside.
    fn save_devices(&mut self, spec: Option<&Spec>, secrets: &Secrets) -> Result<(), Problem> {
        // Without a spec, a setting that somebody changed by hand stays, and `get` shows it.
        if spec.is_some() || self.seen.domain.is_none() {
            self.apply_settings()?;
        }
        self.declare_disks()?;
        self.save_disks(None)?;
        // libvirt boots only from the first CD drive.
        self.save_iso_drives()?;
        self.save_seed()?;
        self.save_secrets(secrets)?;
        self.record.needs_repair = None;
        if self.seen.domain.is_none() && self.record.spec.machine == Some(Machine::Q35) {
            let virtio = self.saved.disks().filter(|drive| drive.bus == "virtio").count();
            self.edit("PCIe ports", vec![render::root_ports(&self.record.spec, virtio)])?;
        }
        Ok(())
    }

    pub fn start(&mut self, spec: Option<&Spec>, secrets: &Secrets, key: Option<&String>) -> Result<(), Problem> {
        self.check_not_in_job()?;
        let (state, ceiling) = (self.state(), self.cx.ceiling());
        let creating = self.seen.current_record().is_none() && state == State::Absent;
        if state != State::Absent {
            self.declare(spec)?;
        }
        let rekeyed = self
            .cx
            .request
            .task()
            .is_some_and(|task| wanted::has_new_key(task, self.seen));
        let reimage = !creating && (rekeyed || (ceiling >= Disruption::Reimage && self.root_is_outdated()));
        if reimage {
            self.check_root_can_go()?;
        }
        self.reconcile_root()?;
        if creating || reimage {
            self.new_root()?;
        }
        self.record.rebuild_key = key
            .filter(|key| !key.is_empty())
            .cloned()
            .or(self.record.rebuild_key.take());
        self.save_devices(spec, secrets)?;

        let mut cold = reimage || !state.can_continue();
        if cold {
            self.drop_live();
        }
        let mut restarts = Restarts::default();
        self.load_isos(cold || state == State::Saved, &mut restarts)?;
        if !cold && ceiling >= Disruption::Live {
            let mut awaits_boot = self.swap_own_media()? || self.settings_await_boot()?;
            for disk in self.attached(None) {
                awaits_boot |= self.plug(&disk)?.is_err();
                awaits_boot |= self
                    .live
                    .as_ref()
                    .and_then(|live| live.drive_of(&disk))
                    .is_some_and(|it| !it.has_options_of(&disk));
            }
            cold = restarts.now || (awaits_boot && ceiling >= Disruption::Shutdown);
        }
        match state {
            _ if !cold => self.go_on(&restarts)?,
            State::ShuttingDown => self.await_off(),
            _ => self.take_down(if reimage { "rebuild" } else { "restart" })?,
        }
        if cold {
            self.eject_missing()?;
            self.grow_disks(None);
            self.boot()?;
        }
        self.report.target().unverified = reimage && !self.has_ready_check();
        self.report_pending()
    }

    /// The rest of a Start whose guest is not booted afresh.
    fn go_on(&mut self, restarts: &Restarts) -> Result<(), Problem> {
        self.carry_on()?;
        let live = self.cx.ceiling() >= Disruption::Live;
        if live {
            self.grow_disks(None);
            if !restarts.unless_loaded.is_empty() {
                self.eject_missing()?;
            }
            self.restart_for_isos(restarts)?;
        }
        if !self.seen.ready || !restarts.unless_loaded.is_empty() {
            self.await_ready(Phase::Finish);
        }
        if live {
            self.deliver_secrets();
        }
        Ok(())
    }

    fn has_ready_check(&self) -> bool {
        self.record.spec.ready.as_ref().is_some_and(|ready| ready.has_check())
    }

    pub fn stop(&mut self) -> Result<(), Problem> {
        self.take_down("stop")?;
        if self.state() == State::Saved && self.live.is_some() {
            self.note("its memory is saved, and the next start restores it; `stop --force` discards it");
        }
        Ok(())
    }

    /// Rebuild and rollback. A guest that was stopped stays so.
    pub fn replace_root(
        &mut self,
        spec: Option<&Spec>,
        switch: fn(&mut Self) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let ran = self.state().is_active() && self.state() != State::ShuttingDown;
        self.check_root_can_go()?;
        self.declare(spec)?;
        self.reconcile_root()?;
        switch(self)?;
        self.ends_root = true;
        self.save_devices(spec, &Secrets::new())?;
        self.drop_live();
        self.load_isos(ran, &mut Restarts::default())?;
        self.grow_disks(None);
        self.check_storage()?;
        self.take_down("rebuild")?;
        if ran {
            self.boot()?;
        }
        self.report.target().unverified = !(ran && self.has_ready_check());
        self.report_pending()
    }
}
