//! A host with its stage, and the steps that cases share. Each action is done twice, since each is safe to repeat.

use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use hostler_core::domain::{Definition, Domain, State};
use hostler_core::facts::Facts;
use hostler_core::folder_name::FolderName;
use hostler_core::names::{Digest, HostPath};
use hostler_core::observed::{File, Look};
use hostler_core::plan::{DomainAction, FileAction};
use hostler_core::policy::{Answer, Decision, Hook};
use hostler_core::spec::Ready;
use hostler_fake_host::READY;
use hostlerd::host::{Host, HostError, HostErrorKind, MediumChange, Progress, Swap, TpmState, Wakeup};
use tokio::sync::broadcast::Receiver;
use tokio::time::{sleep, timeout};

use crate::stage::{Stage, System};

/// Long enough for an emulated guest on a busy machine. Only a failing case waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub const BOOT: DomainAction = DomainAction::Boot { root: None };

pub struct Scene {
    pub host: Arc<dyn Host>,
    pub stage: Box<dyn Stage>,
}

pub fn parsed<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn uuid_of(name: &str) -> String {
    format!("{}-0000-4000-8000-000000000000", &Digest::of(name)[..8])
}

pub fn power_off() -> DomainAction {
    let verdict = Decision {
        hook: Hook::Shutdown,
        snapshot: Facts::default(),
        votes: Vec::new(),
        verdict: Answer::Force,
        plugin: None,
        reason: String::new(),
        preview: false,
    };
    DomainAction::PowerOff(verdict.force_permit().unwrap())
}

pub fn undefine(name: &str) -> DomainAction {
    DomainAction::Undefine { uuid: uuid_of(name) }
}

/// The element of a disk whose file name ends in its format.
pub fn disk(target: &str, bus: &str, path: &HostPath) -> String {
    let format = path.as_path().extension().unwrap().display();
    format!(
        "<disk type='file' device='disk'><driver name='qemu' type='{format}'/>\
         <source file='{path}'/><target dev='{target}' bus='{bus}'/></disk>"
    )
}

/// The element of the CD drive `sda`.
pub fn cdrom(file: Option<&HostPath>) -> String {
    let source = file.map(|file| format!("<source file='{file}'/>")).unwrap_or_default();
    format!(
        "<disk type='file' device='cdrom'><driver name='qemu' type='raw'/>\
         {source}<target dev='sda' bus='scsi'/><readonly/></disk>"
    )
}

/// The kind of the error, if it is one.
pub fn kind<T>(result: Result<T, HostError>) -> Option<HostErrorKind> {
    result.err().map(|error| error.kind())
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, HostError>) {
    assert_eq!(kind(result), Some(HostErrorKind::Failed));
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let ended = timeout(PATIENCE, poll).await;
    assert!(ended.is_ok(), "waited until {what}, in vain");
}

/// Waits for a wakeup about a domain's lifecycle or, with `None`, about the connection.
pub async fn expect_wakeup(wakeups: &mut Receiver<Wakeup>, domain: Option<&str>) {
    loop {
        let next = timeout(PATIENCE, wakeups.recv()).await;
        let wakeup = next.expect("a wakeup comes").unwrap();
        if wakeup.domain.as_deref() == domain && wakeup.is_lifecycle == domain.is_some() {
            return;
        }
    }
}

impl Scene {
    /// Returns once the host listens for events.
    pub async fn new(host: Arc<dyn Host>, stage: Box<dyn Stage>) -> Self {
        let mut wakeups = host.wakeups();
        let listener = host.clone();
        tokio::spawn(async move { listener.listen().await });
        expect_wakeup(&mut wakeups, None).await;
        Self { host, stage }
    }

    /// A path in the folder that clients may name.
    pub fn path(&self, name: &str) -> HostPath {
        self.host.config().allowed_paths[0].join(name)
    }

    pub fn folder_of(&self, name: &str) -> HostPath {
        self.host
            .config()
            .default_folder(&FolderName::first_choice(&parsed(name)))
    }

    pub fn log_of(&self, name: &str) -> HostPath {
        self.folder_of(name).join("console.log")
    }

    /// A `pc` domain with a logged console and a channel for the guest agent.
    pub fn xml(&self, name: &str, root: &HostPath, devices: &str) -> String {
        let uuid = uuid_of(name);
        let root = disk("vda", "virtio", root);
        let log = self.log_of(name);
        format!(
            "<domain type='qemu'>
               <name>{name}</name>
               <uuid>{uuid}</uuid>
               <memory unit='KiB'>262144</memory>
               <vcpu>1</vcpu>
               <os><type arch='x86_64' machine='pc'>hvm</type></os>
               <features><acpi/><apic/></features>
               <on_crash>preserve</on_crash>
               <pm><suspend-to-mem enabled='yes'/></pm>
               <devices>
                 {root}
                 <controller type='scsi' model='virtio-scsi'/>
                 <controller type='usb' model='none'/>
                 <serial type='pty'><log file='{log}' append='off'/></serial>
                 <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
                 <memballoon model='none'/>
                 <panic model='isa'/>
                 {devices}
               </devices>
             </domain>"
        )
    }

    /// Defines a domain on a new image, and gives the image's path.
    pub async fn define(&self, name: &str, system: System, devices: &str) -> HostPath {
        let root = self.stage.image(system);
        self.define_on(name, &root, devices).await;
        root
    }

    pub async fn define_on(&self, name: &str, root: &HostPath, devices: &str) {
        self.files_change(FileAction::MakeFolder(self.folder_of(name))).await;
        let xml = self.xml(name, root, devices);
        self.changes(name, DomainAction::Define { xml }, State::Off).await;
    }

    /// Boots a guest, and waits until it hears the power button.
    pub async fn boot(&self, name: &str) {
        self.changes(name, BOOT, State::Running).await;
        let ready = Ready {
            console: Some(parsed(READY)),
            ..Ready::default()
        };
        eventually("the guest is ready", async || {
            self.not_ready(name, &ready).await.is_none()
        })
        .await;
    }

    pub async fn not_ready(&self, name: &str, ready: &Ready) -> Option<String> {
        let live = self.live(name).await;
        self.host.not_ready(name, &live, ready).await.unwrap()
    }

    pub async fn state(&self, name: &str) -> State {
        self.host.state(name).await.unwrap().0
    }

    pub async fn domain(&self, name: &str) -> Domain {
        self.host.domain(name).await.unwrap().expect("the domain is defined")
    }

    pub async fn live(&self, name: &str) -> Definition {
        self.host.running(name).await.unwrap().expect("the guest is active")
    }

    pub async fn try_change(&self, name: &str, action: &DomainAction) -> Result<(), HostError> {
        self.host.change_domain(name, action, TpmState::Delete).await
    }

    /// The action succeeds twice, and leaves the domain in the state `after`.
    pub async fn changes(&self, name: &str, action: DomainAction, after: State) {
        for _ in 0..2 {
            let before = self.state(name).await;
            let result = self.try_change(name, &action).await;
            assert!(result.is_ok(), "{action:?} when {before}: {result:?}");
            assert_eq!(self.state(name).await, after, "after {action:?} when {before}");
        }
    }

    /// The action succeeds twice, and leaves the state as it is.
    pub async fn accepts(&self, name: &str, action: DomainAction) {
        self.changes(name, action, self.state(name).await).await;
    }

    /// The action fails twice, and leaves the state as it is.
    pub async fn refuses(&self, name: &str, action: DomainAction) {
        let before = self.state(name).await;
        for _ in 0..2 {
            let result = self.try_change(name, &action).await;
            assert_eq!(kind(result), Some(HostErrorKind::Failed), "{action:?} when {before}");
            assert_eq!(self.state(name).await, before, "after {action:?}");
        }
    }

    /// Changes the medium in `sda`, once.
    pub async fn swap(&self, name: &str, file: Option<&HostPath>, force: bool) -> Result<Swap, HostError> {
        let change = MediumChange {
            drive: "sda",
            file,
            element: &cdrom(file),
            force,
        };
        self.host.change_medium(name, &change).await
    }

    /// The file in a drive of the guest. `None` if the drive is empty or missing.
    pub async fn file_in(&self, name: &str, target: &str) -> Option<HostPath> {
        self.live(name).await.drive(target)?.path.clone()
    }

    pub async fn files_change(&self, action: FileAction) {
        for _ in 0..2 {
            let result = self.host.change_files(&action, Progress::default()).await;
            assert!(result.is_ok(), "{action:?}: {result:?}");
        }
    }

    pub async fn files_refuse(&self, action: FileAction) {
        for _ in 0..2 {
            let result = self.host.change_files(&action, Progress::default()).await;
            assert_eq!(kind(result), Some(HostErrorKind::Failed), "{action:?}");
        }
    }

    /// Both halves of a look at one path.
    pub async fn look(&self, path: &HostPath, look: Look) -> File {
        let wanted = [(path.clone(), look)].into();
        let mut files = self.host.inspect(&wanted).await.unwrap();
        assert_eq!(
            files[path].facts.filesystems, None,
            "the quick half reads no filesystem"
        );
        self.host.add_filesystems(&wanted, &mut files).await;
        files.remove(path).unwrap()
    }
}
