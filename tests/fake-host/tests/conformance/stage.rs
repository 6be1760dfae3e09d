//! What a case needs done to a host that the host trait cannot do.

use hostler_core::names::HostPath;

/// The system on an image.
#[derive(Clone, Copy)]
pub enum System {
    /// It becomes ready and obeys the power button. It has no guest agent, and never lets go of a virtio disk.
    BootSector,
    /// It also has a guest agent, and lets go of disks.
    Linux,
    /// The same, with a driver for SATA. It takes longer to boot.
    LinuxWithSata,
}

/// What a guest with [`System::Linux`] can be made to do.
#[derive(Clone, Copy)]
pub enum GuestAct {
    InstallRefreshScript,
    /// It echoes on port 7, and has the folder `/tmp`.
    ExpectCallers,
    MountCd,
    Sleep,
    Crash,
}

#[derive(Clone, Copy)]
pub enum Libvirtd {
    Stop,
    Start,
    Freeze,
    Thaw,
}

pub trait Stage {
    /// A new raw image.
    fn image(&self, system: System) -> HostPath;
    /// A new ISO image.
    fn iso(&self, label: &str) -> HostPath;
    /// Makes a raw disk of 64 MiB that one ext4 filesystem fills.
    fn make_ext4_disk(&self, path: &HostPath, uuid: &str);
    /// Makes a qcow2 file on top of a raw one.
    fn make_overlay(&self, path: &HostPath, backing: &HostPath);
    fn make_pool(&self, name: &str, folder: &HostPath);
    fn write(&self, path: &HostPath, text: &str);
    /// Writes a new file, and moves it into the place of the one at `path`.
    fn replace(&self, path: &HostPath, text: &str);
    fn read(&self, path: &HostPath) -> String;
    fn exists(&self, path: &HostPath) -> bool;
    fn lose(&self, path: &HostPath);
    /// Writes to a disk as a guest would. Its name ends in its format.
    fn write_to_disk(&self, path: &HostPath);
    /// Puts a description in the folder that other users may write to.
    fn plant_untrusted_description(&self, folder: &HostPath);
    /// Gives the URL at which `text` can be downloaded.
    fn serve(&self, name: &str, text: &str) -> String;

    /// Pauses a guest, as another tool would.
    fn pause(&self, name: &str);
    /// Ends a guest's QEMU with SIGKILL.
    fn kill_qemu(&self, name: &str);
    /// Undefines a domain, as another tool would.
    fn undefine(&self, name: &str);
    /// Gives a drive to a guest and to its persistent definition, as another tool would.
    fn attach(&self, name: &str, element: &str);
    /// A child of `<domain>` with which libvirt defines a domain, and does not boot it.
    fn unbootable_element(&self) -> &'static str;
    fn has_tpm_state(&self, uuid: &str) -> bool;
    fn in_guest(&self, name: &str, act: GuestAct);
    /// The drive's serial must be its target.
    fn mount_in_guest(&self, name: &str, target: &str, mount_point: &str);
    fn unmount_in_guest(&self, name: &str, target: &str, mount_point: &str);
    fn libvirtd(&self, change: Libvirtd);
}
