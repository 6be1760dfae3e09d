//! Asks the agent for the workspaces that match selectors.

use hostler_api::v1;

use crate::connect::Client;
use crate::failure::Failure;
use crate::selector::Selector;

/// Only the workspaces that match all `selectors` are left in the reply.
pub async fn matching(
    client: &mut Client,
    selectors: &[Selector],
    mut request: v1::ListWorkspacesRequest,
) -> Result<v1::ListWorkspacesResponse, Failure> {
    // This only spares the agent work. What it leaves in the reply is tested again.
    request.labels = selectors.iter().flat_map(Selector::needed_labels).collect();
    let mut reply = client.list_workspaces(request).await?.into_inner();
    let matches = |workspace: &v1::Workspace| selectors.iter().all(|selector| selector.matches(&workspace.labels));
    reply.workspaces.retain(matches);
    Ok(reply)
}
