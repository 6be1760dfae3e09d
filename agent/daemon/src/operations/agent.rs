//! Puts the parts together, starts them, and halts them.

use std::sync::Arc;

use hostler_core::names::HostPath;

use super::autostart::Autostart;
use super::collector::Collector;
use super::descriptions::Descriptions;
use super::downloads::Downloads;
use super::drain::Drainer;
use super::events::Events;
use super::execution::StepTools;
use super::executor::Executor;
use super::finisher::Finisher;
use super::intake::Intake;
use super::interceptor::StepInterceptor;
use super::observer::Observer;
use super::planner::Planner;
use super::recovery::{self, Recovery};
use super::registry::Registry;
use super::revival::Revival;
use super::runner::Runner;
use super::scheduler::Scheduler;
use super::sessions::{self, Doorman};
use super::states::States;
use super::statistics::Statistics;
use super::supervisor::Supervisor;
use super::tasks::Tasks;
use super::timetable::Timetable;
use super::views::Views;
use super::witness::Witness;
use crate::access::{Caller, Rules};
use crate::hiding::Screen;
use crate::host::{Host, Scratch};
use crate::journal::{Journal, JournalError};
use crate::known_images::KnownImage;
use crate::metrics::Metrics;
use crate::policy::Plugins;
use crate::settings::Settings;

/// What an agent is made of. Tests give it a fake host and an interceptor with faults.
pub struct AgentParts {
    pub settings: Arc<Settings>,
    pub host: Arc<dyn Host>,
    pub journal: Journal,
    pub plugins: Arc<Plugins>,
    pub metrics: Arc<Metrics>,
    pub interceptor: Arc<dyn StepInterceptor>,
}

pub struct Agent {
    intake: Intake,
    drainer: Drainer,
    doorman: Doorman,
    views: Views,
    events: Events,
    states: States,
    rules: Rules,
    known_images: Arc<[KnownImage]>,
    state_dir: HostPath,
    host: Arc<dyn Host>,
    registry: Registry,
    tasks: Tasks,
}

impl Agent {
    /// Takes up what an earlier run left unfinished, and begins what the agent does unasked.
    pub async fn start(parts: AgentParts) -> Result<Self, JournalError> {
        let AgentParts {
            settings,
            host,
            journal,
            plugins,
            metrics,
            interceptor,
        } = parts;
        let boot_file = settings.state_dir().as_path().join("boot-id");
        let state_dir = host.config().state_dir.clone();

        let tasks = Tasks::default();
        let events = Events::new();
        let registry = Registry::new(settings.limits.queue_depth);
        let scheduler = Scheduler::new(journal.clone(), registry.clone());
        let states = States::new(host.clone(), journal.clone(), registry.clone(), events.clone());
        let supervision = settings.supervisor;
        let witness = Witness::new(
            host.clone(),
            journal.clone(),
            registry.clone(),
            events.clone(),
            metrics.clone(),
            supervision.stable_after,
        )
        .await;
        let rules = Rules::default();
        rules.replace(settings.clients.clone());
        let descriptions = Descriptions::new(host.clone(), journal.clone());
        let collector = Collector::new(host.clone(), journal.clone(), registry.clone(), descriptions.clone());
        let known_images: Arc<[KnownImage]> = settings.images.known().into();
        let downloads = Downloads {
            host: host.clone(),
            journal: journal.clone(),
            known: known_images.clone(),
        };
        let observer = Observer::new(
            host.clone(),
            journal.clone(),
            registry.clone(),
            descriptions.clone(),
            settings,
        );
        let planner = Planner::new(
            host.clone(),
            journal.clone(),
            scheduler.clone(),
            observer.clone(),
            collector.clone(),
            witness.clone(),
            downloads,
        );
        let tools = StepTools {
            host: host.clone(),
            journal: journal.clone(),
            planner: planner.clone(),
            collector,
        };
        let executor = Executor::new(tools.clone(), events.clone(), interceptor);
        let finisher = Finisher::new(
            tools,
            descriptions.clone(),
            registry.clone(),
            events.clone(),
            Statistics {
                metrics,
                plugins: plugins.clone(),
            },
            witness.clone(),
            tasks.clone(),
        );
        let runner = Runner::new(
            registry.clone(),
            scheduler.clone(),
            plugins.clone(),
            planner,
            executor,
            finisher.clone(),
            tasks.clone(),
        );
        let intake = Intake::new(journal.clone(), registry.clone(), scheduler.clone(), runner.clone());
        let drainer = Drainer {
            host: host.clone(),
            journal: journal.clone(),
            registry: registry.clone(),
            observer: observer.clone(),
            intake: intake.clone(),
            witness: witness.clone(),
            tasks: tasks.clone(),
            shutdown_grace: supervision.shutdown_grace,
        };
        let autostart = Autostart {
            host: host.clone(),
            journal: journal.clone(),
            witness: witness.clone(),
            boot_file,
        };
        let revival = Revival::new(journal.clone(), intake.clone(), witness.clone(), supervision);
        let timetable = Timetable {
            host: host.clone(),
            journal: journal.clone(),
            registry: registry.clone(),
            scheduler: scheduler.clone(),
            descriptions: descriptions.clone(),
            intake: intake.clone(),
            tasks: tasks.clone(),
        };
        let touched = witness.touched();
        let supervisor = Supervisor::new(journal.clone(), witness, revival, autostart, tasks.clone());
        let views = Views::new(
            host.clone(),
            journal.clone(),
            registry.clone(),
            observer.clone(),
            descriptions.clone(),
        );
        let doorman = Doorman::new(
            host.clone(),
            journal.clone(),
            registry.clone(),
            observer,
            views.clone(),
            plugins,
            events.clone(),
        );

        host.clear_scratch(Scratch::Leftovers).await;
        tasks.spawn(states.clone().follow(host.wakeups()));
        tasks.spawn(listen(host.clone()));
        let recovery = Recovery {
            host: host.clone(),
            journal: journal.clone(),
            descriptions: descriptions.clone(),
            registry: registry.clone(),
            scheduler: scheduler.clone(),
            runner,
            finisher,
            rules: rules.clone(),
        };
        recovery.run(&tasks).await?;
        // What the unfinished operations have done must not be taken for unasked changes, so they come first.
        tasks.spawn(supervisor.run(host.wakeups()));
        tasks.spawn(timetable.run(touched));
        tasks.spawn(recovery::catch_up_descriptions(
            journal.clone(),
            scheduler,
            descriptions,
        ));
        tasks.spawn(sessions::close_forgotten_ports(host.clone(), journal.clone()));
        tasks.spawn(warm_up_inventory(host.clone(), journal));
        Ok(Self {
            intake,
            drainer,
            doorman,
            views,
            events,
            states,
            rules,
            known_images,
            state_dir,
            host,
            registry,
            tasks,
        })
    }

    pub fn intake(&self) -> &Intake {
        &self.intake
    }

    /// The names that can be pulled.
    pub fn known_images(&self) -> &[KnownImage] {
        &self.known_images
    }

    pub fn drainer(&self) -> &Drainer {
        &self.drainer
    }

    pub fn doorman(&self) -> &Doorman {
        &self.doorman
    }

    pub fn views(&self) -> &Views {
        &self.views
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    /// The rules for remote clients that are in force.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// What everything that the agent tells this caller must pass through.
    pub fn screen(&self, caller: &Caller) -> Screen {
        let states = self.states.clone();
        Screen::new(caller.clone(), &self.state_dir, move |name| states.knows(name))
    }

    /// Stops every operation wherever it is. The next agent on this journal takes them up.
    pub async fn halt(&self) {
        self.tasks.halt().await;
    }

    /// For after [`Agent::halt`]: no guest is to stay frozen for as long as the agent is away.
    pub async fn thaw_guests(&self) {
        for name in self.registry.possibly_frozen() {
            if let Err(error) = self.host.thaw(&name).await {
                tracing::error!(workspace = %name, "it may stay frozen until the agent is back: {error}");
            }
        }
    }
}

async fn listen(host: Arc<dyn Host>) {
    host.listen().await;
}

/// The first inventory fetches every definition, and no request should have to wait for that.
async fn warm_up_inventory(host: Arc<dyn Host>, journal: Journal) {
    // What fails here fails again for whoever needs an inventory, and is reported then.
    let _ = host.inventory(journal.records()).await;
}
