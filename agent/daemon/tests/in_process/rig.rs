//! An agent on a fake host, which a test can kill and start again.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hostler_api::Submission;
use hostler_core::domain::Drive;
use hostler_core::effect::Effect;
use hostler_core::facts::Facts;
use hostler_core::observed::HostConfig;
use hostler_core::operation::{Operation, Status, StepStatus};
use hostler_core::policy::Hook;
use hostler_core::power::PowerRecord;
use hostler_core::problem::Problem;
use hostler_core::record::Record;
use hostler_core::request::Request;
use hostler_fake_host::{Behaviour, FakeFile, FakeHost};
use hostlerd::access::Caller;
use hostlerd::journal::Journal;
use hostlerd::metrics::Metrics;
use hostlerd::operations::{Agent, AgentParts, Found, Handle};
use hostlerd::policy::Plugins;
use hostlerd::settings::Settings;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::faults::Faults;
use crate::requests::{forced, parsed, start_with, stop};

/// Images that every rig's host has.
pub const HEALTHY: &str = "/srv/healthy.img";
pub const ANOTHER: &str = "/srv/another.img";
pub const DEAF: &str = "/srv/deaf.img";

/// Longer than any wait that a test sets. On the paused clock it turns a wait without end into a failure.
const FOR_EVER: Duration = Duration::from_secs(4 * 3600);

static BUNDLED_POLICIES: LazyLock<Arc<Plugins>> = LazyLock::new(|| load_plugins(&Settings::default()));

fn load_plugins(settings: &Settings) -> Arc<Plugins> {
    let cache = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/plugins/cache/hostler/plugins");
    Arc::new(Plugins::load(settings, Some(cache)).unwrap())
}

pub struct Rig {
    pub host: Arc<FakeHost>,
    pub faults: Arc<Faults>,
    pub metrics: Arc<Metrics>,
    /// Holds the settings and the database, which are real files.
    folder: TempDir,
    running: Option<(Agent, Journal)>,
}

pub fn caller() -> Caller {
    Caller::Local("test".to_owned())
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(FOR_EVER, work).await.expect("the wait ends")
}

/// Lets that many seconds go by, and the agent finish what they have brought.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds) + Duration::from_millis(5)).await;
}

/// Each operation as `verb status`.
pub fn outline(operations: &[Operation]) -> Vec<String> {
    let words = |operation: &Operation| format!("{} {}", operation.verb, operation.status);
    operations.iter().map(words).collect()
}

/// Waits until the operation is in a step of this kind.
pub async fn at_step(handle: &Handle, kind: &str) {
    let mut watcher = handle.watch();
    let reached = watcher.wait_for(|operation| has_step(operation, kind, StepStatus::Running));
    soon(reached).await.unwrap();
}

pub fn has_step(operation: &Operation, kind: &str, status: StepStatus) -> bool {
    operation
        .steps
        .iter()
        .any(|step| step.kind.as_str() == kind && step.status == status)
}

#[track_caller]
pub fn assert_ended(operation: &Operation, status: Status, part_of_message: &str) {
    assert_eq!(operation.status, status, "{operation:#?}");
    let message = operation.summary();
    assert!(
        message.contains(part_of_message),
        "{part_of_message:?} is not in {message:?}"
    );
}

/// The operation's effects, each as `when kind subject: before -> after`, with `!` after one that loses data.
pub fn effects(operation: &Operation) -> Vec<String> {
    let words = |effect: &Effect| {
        let Effect {
            when, kind, subject, ..
        } = effect;
        let [before, after] = [&effect.before, &effect.after].map(|value| value.as_deref().unwrap_or("-"));
        let head = format!("{when} {kind} {subject}");
        let mark = if effect.loses_data { " !" } else { "" };
        format!("{}: {before} -> {after}{mark}", head.trim_end())
    };
    operation.effects.iter().map(words).collect()
}

#[track_caller]
pub fn assert_shows(operation: &Operation, effect: &str) {
    let shown = effects(operation);
    assert!(shown.iter().any(|it| it == effect), "{effect:?} is not in {shown:#?}");
}

/// What `admit` was told of the operation's last workspace.
pub fn admitted(operation: &Operation) -> &Facts {
    let mut decisions = operation.decisions.iter().rev();
    &decisions
        .find(|decision| decision.hook == Hook::Admit)
        .unwrap()
        .snapshot
}

impl Rig {
    pub async fn new() -> Self {
        Self::with_settings("").await
    }

    pub async fn with_settings(settings: &str) -> Self {
        Self::on(FakeHost::default_config(), settings).await
    }

    pub async fn on(config: HostConfig, settings: &str) -> Self {
        let host = FakeHost::new(config);
        host.files().put(HEALTHY, FakeFile::image("healthy"));
        host.files().put(ANOTHER, FakeFile::image("another"));
        host.files()
            .put(DEAF, FakeFile::image("deaf").with_guest(Behaviour::deaf()));
        let mut rig = Self {
            host: Arc::new(host),
            faults: Arc::default(),
            metrics: Arc::default(),
            folder: tempfile::tempdir().unwrap(),
            running: None,
        };
        std::fs::create_dir(rig.database_folder()).unwrap();
        rig.configure(settings);
        rig.launch().await;
        rig
    }

    /// Rewrites the settings, for the next launch.
    pub fn configure(&self, settings: &str) {
        let text = format!("state_dir = '{}'\n{settings}", self.database_folder().display());
        std::fs::write(self.settings_file(), text).unwrap();
    }

    fn settings_file(&self) -> PathBuf {
        self.folder.path().join("hostlerd.toml")
    }

    pub fn database_folder(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub async fn launch(&mut self) {
        assert!(self.running.is_none(), "the agent is already running");
        let settings = Settings::load(Some(&self.settings_file())).unwrap();
        let journal = Journal::open(&self.database_folder(), settings.retention()).unwrap();
        let plugins = match settings.rules[..] {
            [] => BUNDLED_POLICIES.clone(),
            _ => load_plugins(&settings),
        };
        let parts = AgentParts {
            settings: Arc::new(settings),
            host: self.host.clone(),
            journal: journal.clone(),
            plugins,
            metrics: self.metrics.clone(),
            interceptor: self.faults.clone(),
        };
        self.running = Some((Agent::start(parts).await.unwrap(), journal));
    }

    /// Nothing more is done or recorded, as after SIGKILL.
    pub async fn kill(&mut self) {
        let (agent, _) = self.running.take().expect("the agent runs");
        agent.halt().await;
        // The paused clock moves only once no write is under way on a blocking thread.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.launch().await;
    }

    /// The host loses its power, and comes back with a new agent.
    pub async fn reboot(&mut self) {
        self.kill().await;
        self.host.reboot();
        self.launch().await;
    }

    pub fn agent(&self) -> &Agent {
        &self.running.as_ref().expect("the agent runs").0
    }

    pub fn journal(&self) -> &Journal {
        &self.running.as_ref().expect("the agent runs").1
    }

    #[track_caller]
    pub fn record(&self, name: &str) -> Arc<Record> {
        self.journal().record(name).expect("the workspace has a record")
    }

    #[track_caller]
    pub fn power(&self, name: &str) -> PowerRecord {
        self.journal().power(name).expect("the workspace has a power record")
    }

    /// The workspace's operations, the oldest first, once the agent has done all that is due now.
    pub async fn history(&self, name: &str) -> Vec<Operation> {
        pass(0).await;
        let (mut page, _) = self.journal().page(Some(parsed(name)), i64::MAX, 500).await.unwrap();
        page.reverse();
        page
    }

    /// The file of the workspace's recorded root.
    #[track_caller]
    pub fn root(&self, name: &str) -> String {
        self.record(name).root.as_ref().unwrap().path.to_string()
    }

    /// The drive with this serial, or the root's, in the definition that is in effect.
    #[track_caller]
    pub fn drive(&self, name: &str, serial: &str) -> Option<Drive> {
        let domain = self.host.virsh().domain(name)?;
        let mut disks = domain.current().disks();
        disks
            .find(|drive| drive.serial.as_deref().unwrap_or("root") == serial)
            .cloned()
    }

    /// Has the guest write to a disk.
    #[track_caller]
    pub fn write(&self, name: &str, serial: &str, text: &str) {
        self.host
            .guest(name)
            .write(&self.drive(name, serial).unwrap().target, text);
    }

    /// What the guest sees of a disk.
    #[track_caller]
    pub fn read(&self, name: &str, serial: &str) -> String {
        self.host
            .files()
            .read_disk(&self.drive(name, serial).unwrap().path.unwrap())
    }

    async fn send(&self, request: Request, request_id: Option<&str>, dry_run: bool) -> Result<Arc<Handle>, Problem> {
        self.send_as(caller(), request, request_id, dry_run).await
    }

    pub async fn send_as(
        &self,
        caller: Caller,
        request: Request,
        request_id: Option<&str>,
        dry_run: bool,
    ) -> Result<Arc<Handle>, Problem> {
        let submission = Submission {
            request,
            request_id: request_id.map(str::to_owned),
            dry_run,
            no_wait: true,
        };
        self.agent().intake().submit(submission, caller).await
    }

    /// As `--no-wait`: returns once the operation is queued, runs or has ended.
    pub async fn try_submit(&self, request: Request, request_id: Option<&str>) -> Result<Arc<Handle>, Problem> {
        let handle = self.send(request, request_id, false).await?;
        soon(handle.accepted()).await;
        Ok(handle)
    }

    pub async fn submit(&self, request: Request) -> Arc<Handle> {
        self.try_submit(request, None).await.unwrap()
    }

    pub async fn run(&self, request: Request) -> Operation {
        let handle = self.send(request, None, false).await.unwrap();
        soon(handle.ended()).await
    }

    pub async fn dry_run(&self, request: Request) -> Operation {
        let handle = self.send(request, None, true).await.unwrap();
        let operation = soon(handle.ended()).await;
        assert_ended(&operation, Status::Succeeded, "");
        operation
    }

    /// Runs a request that must succeed.
    pub async fn must(&self, request: Request) -> Operation {
        let operation = self.run(request).await;
        assert_ended(&operation, Status::Succeeded, "");
        operation
    }

    /// Waits for the end of the operation with that id or request id, in this run of the agent or an earlier one.
    pub async fn wait(&self, id: &str) -> Operation {
        match self.agent().intake().find(id, &caller()).await.unwrap() {
            Found::Live(handle) => soon(handle.ended()).await,
            Found::Past(operation) => *operation,
        }
    }

    /// Runs a request to its end, and starts the agent again whenever a fault kills it. Also counts those deaths.
    pub async fn run_through_deaths(&mut self, request: Request) -> (Operation, usize) {
        let handle = self.submit(request).await;
        let mut deaths = 0;
        loop {
            tokio::select! {
                operation = self.wait(handle.id()) => return (operation, deaths),
                () = self.faults.death() => deaths += 1,
            }
            self.restart().await;
        }
    }

    /// Creates a running workspace. `spec` has the keys other than its image.
    pub async fn create(&self, name: &str, image: &str, mut spec: Value) {
        spec["image"] = json!(image);
        self.must(start_with(name, spec)).await;
    }

    pub async fn create_stopped(&self, name: &str) {
        self.create(name, HEALTHY, json!({})).await;
        self.must(forced(stop(name))).await;
    }
}
