//! A private libvirt host for one test.
//!
//! Everything a lab writes is in its folder, and everything it starts ends when the last handle to it is dropped.

mod files;
mod isolated;
mod keeper;
mod libvirtd;
mod system;
mod virsh;

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use files::Filesystem;
use keeper::Keeper;
use libvirtd::{GuestStart, exists};

use crate::process::{Outcome, run, tail, tail_of};
use crate::wait::wait_until;

pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Who runs a session lab when the tests run as root.
const NOBODY: u32 = 65534;

/// A handle to a lab. Clones share it.
#[derive(Clone)]
pub struct Lab(Arc<Shared>);

struct Shared {
    kind: Kind,
    dir: PathBuf,
    keeper: Mutex<Keeper>,
    /// The process that holds the namespaces of a system lab or an isolated one.
    namespaces: OnceLock<u32>,
    libvirtd: Mutex<Option<u32>>,
    loop_devices: Mutex<Vec<File>>,
    counter: AtomicU32,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Session,
    System,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::System => "system",
        }
    }
}

impl Lab {
    /// An unprivileged libvirtd, with no networks.
    pub fn session() -> Self {
        let lab = Self::empty(Kind::Session);
        lab.first_start(GuestStart::Quick);
        lab
    }

    /// As `session`, but a guest takes as long to start as on any host. This is for measuring.
    pub fn stock_session() -> Self {
        let lab = Self::empty(Kind::Session);
        lab.first_start(GuestStart::Stock);
        lab
    }

    fn empty(kind: Kind) -> Self {
        require(&[
            "tini",
            "pgrep",
            "setpriv",
            "libvirtd",
            "virtlogd",
            "virsh",
            "qemu-system-x86_64",
            "qemu-img",
        ]);
        // Not TMPDIR: libvirt's deepest socket must fit in 107 bytes, and other users must be able to reach it.
        let dir = tempfile::Builder::new()
            .prefix("hl-")
            .tempdir_in("/tmp")
            .expect("create the lab's folder")
            .keep();
        let keeper = Mutex::new(Keeper::start(&dir, &environment(kind, &dir)));
        let (namespaces, libvirtd, loop_devices, counter) = Default::default();
        let lab = Self(Arc::new(Shared {
            kind,
            dir,
            keeper,
            namespaces,
            libvirtd,
            loop_devices,
            counter,
        }));

        // Whoever can enter a session lab could drive its libvirtd. QEMU's user has to enter a system lab.
        let mode = if kind == Kind::Session { 0o700 } else { 0o755 };
        fs::set_permissions(lab.dir(), Permissions::from_mode(mode)).expect("set the mode of the lab's folder");
        lab.give(lab.dir());
        for name in ["bin", "cache", "cfg/libvirt", "files", "home", "run"] {
            lab.mkdir(lab.dir().join(name));
        }
        lab
    }

    /// The libvirt URI. It names this lab's socket, so it can never reach another libvirtd.
    pub fn uri(&self) -> String {
        uri(self.0.kind, self.dir())
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// The folder for a test's own files: the agent's allowed path, and where commands start.
    pub fn files(&self) -> PathBuf {
        self.dir().join("files")
    }

    /// A command that runs as the lab's user, in its namespaces, with its environment alone, and ends with the lab.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.entrance().split_first() {
            Some((wrapper, arguments)) => {
                let mut command = Command::new(wrapper);
                command.args(arguments).arg(program);
                command
            }
            None => Command::new(program),
        };
        command
            .env_clear()
            .envs(environment(self.0.kind, self.dir()))
            .current_dir(self.files())
            .stdin(Stdio::null());
        command.process_group(self.0.keeper.lock().unwrap().group as i32);
        command
    }

    /// Runs a shell script on the lab's host, stopping at its first failing command.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        run(self.command("sh").args(["-ec", script]))
    }

    /// The words that put a command inside the lab. None of them forks, so the command keeps the process id.
    fn entrance(&self) -> Vec<String> {
        let mut words = Vec::new();
        if let Some(holder) = self.0.namespaces.get() {
            // Entering a mount namespace forgets the current folder.
            let enter = format!(r#"exec nsenter --target {holder} --mount --net --wdns="$PWD" -- "$@""#);
            words.extend(["sh".into(), "-c".into(), enter, "enter".into()]);
        }
        if let Some(id) = self.other_user() {
            words.extend([
                "setpriv".into(),
                format!("--reuid={id}"),
                format!("--regid={id}"),
                "--clear-groups".into(),
            ]);
        }
        words
    }

    /// Has root run `script` in new mount and network namespaces. All that the lab starts from then on runs in those.
    fn enter_namespaces(&self, script: &str) {
        let script = self.write(self.dir().join("namespaces.sh"), script);
        let [script, dir] = [&script, self.dir()].map(|path| path.to_str().unwrap());
        let line = [
            "unshare",
            "--mount",
            "--net",
            "--propagation",
            "private",
            "sh",
            script,
            dir,
        ];
        let holder = self.0.keeper.lock().unwrap().launch(&line.map(str::to_owned));
        wait_until("the lab's namespaces are set up", || {
            assert!(exists(holder), "cannot set up the lab's namespaces");
            self.dir().join("namespaces-ready").exists()
        });
        self.0.namespaces.set(holder).unwrap();
    }

    /// Starts a daemon inside the lab and returns its process id.
    fn launch(&self, words: &[&str]) -> u32 {
        let mut line = self.entrance();
        line.extend(words.iter().map(|word| word.to_string()));
        self.0.keeper.lock().unwrap().launch(&line)
    }

    /// The lab's user, when that is not the one running the tests.
    fn other_user(&self) -> Option<u32> {
        (self.0.kind == Kind::Session && is_root()).then_some(NOBODY)
    }

    /// Hands a file that the test made to the lab's user.
    fn give(&self, path: &Path) {
        if let Some(id) = self.other_user() {
            chown(path, Some(id), Some(id)).unwrap_or_else(|error| panic!("cannot chown {}: {error}", path.display()));
        }
    }

    /// A number for naming something, never given twice.
    pub(crate) fn next_number(&self) -> u32 {
        self.0.counter.fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        eprintln!("{}", tail(&self.dir.join("libvirtd.log")));
        // A domain's own log says how its QEMU ended.
        let qemu_logs = match self.kind {
            Kind::Session => "cache/libvirt/qemu/log",
            Kind::System => "var/log/libvirt/qemu",
        };
        for log in self.dir.join(qemu_logs).read_dir().into_iter().flatten().flatten() {
            eprintln!("{}", tail_of(&log.path(), 4));
        }
    }
}

fn uri(kind: Kind, dir: &Path) -> String {
    format!(
        "qemu+unix:///{}?socket={}/run/libvirt/libvirt-sock",
        kind.name(),
        dir.display()
    )
}

fn environment(kind: Kind, dir: &Path) -> Vec<(&'static str, String)> {
    let inside = |name| dir.join(name).display().to_string();
    vec![
        ("PATH", format!("{}:{SYSTEM_PATH}", inside("bin"))),
        ("HOME", inside("home")),
        ("XDG_CACHE_HOME", inside("cache")),
        ("XDG_CONFIG_HOME", inside("cfg")),
        ("XDG_RUNTIME_DIR", inside("run")),
        ("LANG", "C.UTF-8".into()),
        ("LIBVIRT_DEFAULT_URI", uri(kind, dir)),
        // Otherwise a client would answer a stopped libvirtd by starting one of its own.
        ("LIBVIRT_AUTOSTART", "0".into()),
    ]
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[track_caller]
fn require(tools: &[&str]) {
    let installed = |tool: &str| SYSTEM_PATH.split(':').any(|dir| Path::new(dir).join(tool).exists());
    let missing: Vec<_> = tools.iter().filter(|tool| !installed(tool)).collect();
    assert!(
        missing.is_empty(),
        "the lab needs {missing:?}. scripts/test installs what the tests need"
    );
}
