//! Finds the workspaces of a verb that takes many, and makes a request for each.

use std::collections::BTreeSet;

use hostler_api::v1;
use hostler_core::names::Name;

use super::contract::ManyVerbArgs;
use crate::args::{Globals, Targets};
use crate::change::{self, Batch};
use crate::connect::{Client, connect};
use crate::failure::{Exit, Failure};
use crate::listing;

pub async fn submit<A: ManyVerbArgs>(args: A, globals: &Globals) -> Result<(), Failure> {
    // A spec on standard input can be read only once.
    let template = args.request()?;
    let request_for = |name: &Name| A::for_workspace(template.clone(), name.to_string()).into();
    let (targets, flags) = (args.targets(), args.flags());
    if let [name] = &targets.names[..] {
        return change::submit(request_for(name), flags, globals).await;
    }
    if flags.expect_plan.is_some() {
        return Err(Failure::usage(
            "--expect-plan takes the digest of one workspace's plan; name just that workspace",
        ));
    }

    let mut client = connect(globals).await?;
    let names = names_of(targets, &mut client).await?;
    if names.is_empty() && !targets.all && !args.may_find_none() {
        let message = "no workspace matches the selector; `hostler list` shows their labels";
        return Err(Failure::new(Exit::NotFound, message));
    }
    let batch = Batch {
        requests: names.iter().map(|name| (name.clone(), request_for(name))).collect(),
        deed: A::DEED,
    };
    batch.submit(client, flags, globals).await
}

async fn names_of(targets: &Targets, client: &mut Client) -> Result<BTreeSet<Name>, Failure> {
    if targets.selectors.is_empty() && !targets.all {
        return Ok(targets.names.iter().cloned().collect());
    }
    let reply = listing::matching(client, &targets.selectors, v1::ListWorkspacesRequest::default()).await?;
    let names = reply.workspaces.iter().map(|workspace| Ok(workspace.name.parse()?));
    names.collect()
}
