//! The addresses and the pending changes of many workspaces, within a fixed time.
//!
//! Only a workspace that has a guest costs a call to libvirt. For any other, a change can be waiting for nothing but a
//! rebuild, and the record tells that.

use std::time::Duration;

use futures_util::future::join_all;
use hostler_core::difference::Difference;
use hostler_core::domain::{Definition, State};
use hostler_core::names::Name;
use hostler_core::observed::World;
use hostler_core::plan;
use tokio::time::timeout;

use super::ListedWorkspace;
use super::addresses::{AddressBook, Question};
use super::side_by_side::until_deadline;
use crate::host::{GuestAddress, Host};
use crate::operations::observer::Observer;

/// For libvirt to describe all guests.
const DOMAINS_LIMIT: Duration = Duration::from_secs(3);
/// For the guest agents after that, and then again for the leases of those that have not answered.
const ADDRESSES_LIMIT: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct WorkspaceStatus {
    pub addresses: Vec<GuestAddress>,
    /// The keys of its differences.
    pub pending: Vec<String>,
    /// libvirt or the guest did not answer in time, so the two lists may lack something.
    pub is_unanswered: bool,
}

/// What libvirt has told of one workspace.
struct Description {
    differences: Vec<Difference>,
    /// `None` unless it runs.
    guest: Option<AskedGuest>,
}

struct AskedGuest {
    /// Another tool may have renamed the workspace's domain.
    domain_name: Name,
    live: Definition,
    question: Question,
}

pub(super) struct StatusReader<'a> {
    pub host: &'a dyn Host,
    pub observer: &'a Observer,
    pub address_book: &'a AddressBook,
    /// It has the catalogue, and nothing else.
    pub world: World,
}

impl StatusReader<'_> {
    /// In the order of `workspaces`.
    pub async fn read(&self, workspaces: &[&ListedWorkspace]) -> Vec<WorkspaceStatus> {
        let describing = workspaces.iter().map(|workspace| self.describe(workspace)).collect();
        let descriptions = until_deadline(DOMAINS_LIMIT, describing).await;
        let mut descriptions: Vec<_> = descriptions.into_iter().map(Option::flatten).collect();

        let mut answers = Vec::new();
        for description in descriptions.iter_mut().flatten() {
            answers.extend(description.guest.as_mut().map(|guest| guest.question.answered()));
        }
        // Those that are late are handled below.
        let _ = timeout(ADDRESSES_LIMIT, join_all(answers)).await;

        let mut looking = Vec::new();
        for description in &descriptions {
            let guest = description.as_ref().and_then(|it| it.guest.as_ref());
            looking.push(self.addresses_from_host(guest));
        }
        let from_host = until_deadline(ADDRESSES_LIMIT, looking).await;

        let mut statuses = Vec::new();
        for ((workspace, description), from_host) in workspaces.iter().zip(descriptions).zip(from_host) {
            statuses.push(self.status(workspace, description, from_host.unwrap_or_default()));
        }
        statuses
    }

    /// `None` for a workspace without a guest, or if libvirt does not tell.
    async fn describe(&self, workspace: &ListedWorkspace) -> Option<Description> {
        if !has_guest(workspace) {
            return None;
        }
        let record = &*workspace.record;
        let observed = self.observer.record_and_domain(record.name.clone()).await.ok()?;
        let domain_name = observed.domain_name();
        let running = observed.live().filter(|_| observed.state() == State::Running);
        let guest = running.map(|live| AskedGuest {
            question: self.address_book.ask(domain_name, live),
            domain_name: domain_name.clone(),
            live: live.clone(),
        });
        // A definition that cannot be compared is `get`'s to report. The record still tells what waits for a rebuild.
        let drift = plan::drift(record, &observed, self.host.config(), &self.world);
        let differences = drift.unwrap_or_else(|_| plan::awaiting_rebuild(record, &self.world));
        Some(Description { differences, guest })
    }

    /// Only for a guest that has never answered.
    async fn addresses_from_host(&self, guest: Option<&AskedGuest>) -> Vec<GuestAddress> {
        match guest.filter(|guest| guest.question.latest_answer().is_none()) {
            Some(guest) => self.address_book.known_to_host(&guest.domain_name, &guest.live).await,
            None => Vec::new(),
        }
    }

    fn status(
        &self,
        workspace: &ListedWorkspace,
        description: Option<Description>,
        from_host: Vec<GuestAddress>,
    ) -> WorkspaceStatus {
        let Some(Description { differences, guest }) = description else {
            return WorkspaceStatus {
                addresses: Vec::new(),
                pending: keys(plan::awaiting_rebuild(&workspace.record, &self.world)),
                is_unanswered: has_guest(workspace),
            };
        };
        let answer = match guest {
            Some(guest) => guest.question.latest_answer(),
            None => Some(Vec::new()),
        };
        WorkspaceStatus {
            is_unanswered: answer.is_none() && from_host.is_empty(),
            addresses: answer.unwrap_or(from_host),
            pending: keys(differences),
        }
    }
}

fn has_guest(workspace: &ListedWorkspace) -> bool {
    workspace.state.is_active() || workspace.state == State::Saved
}

fn keys(differences: Vec<Difference>) -> Vec<String> {
    differences.into_iter().map(|difference| difference.key).collect()
}
