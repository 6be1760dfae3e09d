//! What the agent does unasked: recovery and autostart when it starts, and tidying after an operation.

use std::sync::Arc;
use std::time::Duration;

use hostler_api::Submission;
use hostler_core::names::Digest;
use hostler_core::observed::{Inventory, Link};
use hostler_core::operation::{Operation, Status};
use hostler_core::problem::{Problem, Reason};
use hostler_core::record::{Record, Secrets, Shelf};
use hostler_core::request::{Command, Request, Task};

use super::execute::Execution;
use super::run::workspace_key;
use super::{Agent, Handle};
use crate::access::Caller;
use crate::clock::now;
use crate::host::Scratch;
use crate::journal::{JournalError, Unfinished};
use crate::sync::lock;

impl Agent {
    /// Takes up what an earlier run left unfinished. When this returns, each such operation holds its workspaces' turns.
    pub async fn wake_up(self: &Arc<Self>) -> Result<(), JournalError> {
        self.host.clear_scratch(Scratch::Leftovers).await;
        tokio::spawn(self.clone().follow_states());
        let host = self.host.clone();
        tokio::spawn(async move { host.listen().await });
        for Unfinished {
            mut operation,
            request,
            plan,
        } in self.journal.unfinished().await?
        {
            operation.recovered = true;
            let handle = Handle::new(operation.clone(), request);
            let Some(plan) = plan else {
                // It had not been planned, and its secrets were never stored.
                operation.refuse(
                    Problem::new(
                        Reason::Cancelled,
                        "the agent restarted before the operation began; run it again",
                    ),
                    now(),
                );
                self.conclude(&handle, operation, Vec::new()).await;
                continue;
            };
            tracing::info!(operation = %operation.id, verb = %operation.verb, "recovering");
            let workspaces = operation.targets.iter().map(|target| workspace_key(&target.name));
            let keys: Vec<String> = Self::catalogue_key(&handle.request)
                .into_iter()
                .chain(workspaces)
                .collect();
            handle.pin(&plan, self.host.stored().await.into_keys().map(|(_, digest)| digest));
            handle.accepted.cancel();
            lock(&self.registry).live.push(handle.clone());
            let mut turns = Vec::new();
            for key in &keys {
                turns.push(self.turns.exclusive(key.to_owned()).await);
            }
            let (agent, own) = (self.clone(), handle.clone());
            self.supervise(handle, async move {
                Execution::new(&agent, &own, plan.into(), agent.plugins.current())
                    .run()
                    .await;
                drop(turns);
            });
        }
        tokio::spawn(self.clone().autostart());
        // The first inventory fetches every definition, and no request should have to wait for that.
        let agent = self.clone();
        tokio::spawn(async move { agent.host.inventory(agent.journal.records()).await });
        Ok(())
    }

    /// Once for each boot of the host, so that a restart of the agent starts nothing that somebody stopped.
    async fn autostart(self: Arc<Self>) {
        let note = self.host.config().state_dir.join("boot-id");
        let boot = self.host.boot_id().await;
        if std::fs::read_to_string(&note).is_ok_and(|seen| seen == boot) {
            return;
        }
        let mut handles = Vec::new();
        for record in self
            .journal
            .records()
            .iter()
            .filter(|record| record.is_current() && record.spec.autostart == Some(true))
        {
            while self.host.state(&record.name).await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let request = Request::plain(
                record.name.clone(),
                Task::Start {
                    spec: None,
                    secrets: Secrets::new(),
                    rebuild_key: None,
                },
            );
            match self
                .submit(
                    Submission {
                        request,
                        request_id: None,
                        dry_run: false,
                        no_wait: true,
                    },
                    Caller::Agent,
                )
                .await
            {
                Ok(handle) => handles.push(handle),
                Err(problem) => tracing::error!(workspace = %record.name, "cannot autostart: {problem}"),
            }
        }
        for handle in handles {
            handle.accepted.cancelled().await;
        }
        if let Err(error) = std::fs::write(&note, boot) {
            tracing::warn!("cannot write {note}, so a restart of the agent autostarts again: {error}");
        }
    }

    /// Keeps trying to write what a full disk kept out of the journal.
    pub(super) async fn settle_journal(self: Arc<Self>) {
        let _turn = self.turns.exclusive("settle".to_owned()).await;
        while self.journal.settle().await {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    /// Removes what the operation has made needless. A failure here is tried again after the next one.
    pub(super) async fn tidy_after(&self, handle: &Handle, operation: &Operation) {
        if let Command::PutIso { digest, .. } | Command::PutImage { digest, .. } = &handle.request.command
            && operation.status == Status::Succeeded
        {
            self.host.discard_upload(digest).await;
            self.host.clear_scratch(Scratch::OldUploads).await;
        }
        if !operation.steps.is_empty() {
            for (shelf, digest) in self.host.stored().await.keys() {
                if *shelf != Shelf::Isos || self.journal.is_listed(Shelf::Isos, digest) {
                    continue;
                }
                let _ = self.unstore(Shelf::Isos, digest, &handle.id).await;
            }
        }
    }

    /// The records that running operations will commit.
    pub(super) fn records_to_come(&self) -> Vec<Arc<Record>> {
        lock(&self.registry)
            .live
            .iter()
            .flat_map(|live| live.planned_records())
            .collect()
    }

    /// Whether a root, or an operation other than `own`, needs the stored file.
    pub(super) fn is_promised(&self, shelf: Shelf, digest: &Digest, own: &str) -> bool {
        // In this order: an operation commits its record before it lets go of its pins.
        lock(&self.registry)
            .live
            .iter()
            .any(|live| live.id != own && live.pins().contains(digest))
            || (shelf == Shelf::Images
                && self
                    .journal
                    .records()
                    .iter()
                    .any(|record| record.images().any(|image| image == digest)))
    }

    /// Whether any domain or backing chain refers to the stored file. A disk that cannot be inspected may be built on
    /// any image.
    pub(super) async fn is_claimed(&self, shelf: Shelf, digest: &Digest, inventory: &Inventory) -> bool {
        let file = self.host.stored_link(shelf, digest).await;
        let may_need = |link: &Link| shelf == Shelf::Images && link.resolved.is_none();
        file.is_some_and(|file| {
            inventory
                .claims()
                .any(|claim| claim.link.is_same(&file) || may_need(&claim.link))
        })
    }

    /// Removes a stored file unless something needs it, and says whether it is gone.
    pub(super) async fn unstore(&self, shelf: Shelf, digest: &Digest, own: &str) -> Result<bool, Problem> {
        let Some(file) = self.host.stored_link(shelf, digest).await else {
            return Ok(true);
        };
        let needed = || self.is_promised(shelf, digest, own) || self.journal.is_listed(shelf, digest);
        // Asked on both sides of the look at the domains, which is too slow to hold the gate for.
        if needed()
            || self
                .is_claimed(shelf, digest, &self.host.inventory(self.journal.records()).await?)
                .await
        {
            return Ok(false);
        }
        let _gate = self.store_gate.write().await;
        if needed() {
            return Ok(false);
        }
        self.host.remove_file(&file.path).await?;
        Ok(true)
    }
}
