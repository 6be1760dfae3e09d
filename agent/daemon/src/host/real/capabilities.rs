//! What this host's libvirt can run, and as which user.

use std::time::Duration;

use hostler_core::domain::XmlError;
use hostler_core::units::Span;
use roxmltree::{Document, Node};
use tokio::sync::OnceCell;

use super::libvirt::Queries;
use super::qemu_user::QemuUser;
use crate::host::error::HostError;
use crate::sync::blocking;

/// Accounts may come from a directory service that does not answer.
const ACCOUNT_LIMIT: Duration = Duration::from_secs(10);

pub struct Capabilities {
    queries: Queries,
    qemu_user: OnceCell<QemuUser>,
}

impl Capabilities {
    pub fn new(queries: Queries) -> Self {
        Self {
            queries,
            qemu_user: OnceCell::new(),
        }
    }

    pub async fn has_qemu_for_x86_64(&self) -> Result<bool, HostError> {
        let xml = self.queries.capabilities_xml().await?;
        let document = Document::parse(&xml).map_err(XmlError::from)?;
        let mut architectures = elements(&document, "guest", "arch");
        Ok(architectures.any(|architecture| architecture.attribute("name") == Some("x86_64")))
    }

    /// It is found once, and then remembered.
    pub async fn qemu_user(&self) -> Result<QemuUser, HostError> {
        let user = self.qemu_user.get_or_try_init(|| self.find_qemu_user()).await?;
        Ok(user.clone())
    }

    async fn find_qemu_user(&self) -> Result<QemuUser, HostError> {
        let xml = self.queries.capabilities_xml().await?;
        // Only root can act as another user to see what that one may open.
        let ids = qemu_ids(&xml)?.filter(|_| rustix::process::geteuid().is_root());
        let Some((uid, gid)) = ids else {
            return Ok(QemuUser::Same);
        };
        let lookup = blocking(move || QemuUser::with_ids(uid, gid));
        tokio::time::timeout(ACCOUNT_LIMIT, lookup).await.map_err(|_| {
            HostError::timed_out(format!(
                "the groups of QEMU's user were not found within {}",
                Span(ACCOUNT_LIMIT)
            ))
        })
    }
}

/// The user and group that libvirt runs QEMU as, if it changes them. It writes them as `+64055:+64055`.
fn qemu_ids(xml: &str) -> Result<Option<(u32, u32)>, XmlError> {
    let document = Document::parse(xml)?;
    let ids_in = |label: Node| {
        let (uid, gid) = label.text()?.strip_prefix('+')?.split_once(":+")?;
        Some((uid.parse().ok()?, gid.parse().ok()?))
    };
    Ok(elements(&document, "secmodel", "baselabel").find_map(ids_in))
}

fn elements<'a>(
    document: &'a Document<'a>,
    parent: &'static str,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'a>> {
    let parents = document.descendants().filter(move |node| node.has_tag_name(parent));
    parents
        .flat_map(|node| node.children())
        .filter(move |node| node.has_tag_name(name))
}
