//! `hostler list`.

use std::collections::BTreeSet;

use hostler_api::v1;

use crate::args::{Globals, List};
use crate::connect::connect;
use crate::failure::Failure;
use crate::listing;
use crate::output::words::shell_quoted;
use crate::output::{self, workspace_list};
use crate::selector::Selector;

pub async fn run(args: List, globals: &Globals) -> Result<(), Failure> {
    let mut selectors = selectors_of_labels(&args.labels)?;
    selectors.extend(args.selectors);
    let request = v1::ListWorkspacesRequest {
        include_status: true,
        include_adoptable: args.adoptable,
        ..Default::default()
    };
    let reply = listing::matching(&mut connect(globals).await?, &selectors, request).await?;
    if args.adoptable && reply.adoptable.is_none() {
        return Err(Failure::usage("the agent does not know --adoptable; upgrade hostlerd"));
    }
    if reply.workspaces.is_empty() {
        hint_at_commas(&args.labels);
    }
    if globals.json {
        return output::json(&reply);
    }
    output::print(workspace_list::table(&reply.workspaces, jiff::Timestamp::now()).render(0))?;
    if let Some(adoptable) = &reply.adoptable {
        output::print(format!("\n{}", workspace_list::adoptable(&adoptable.domains).text))?;
    }
    // Standard output stays a table, with one line for each workspace.
    output::eprint(&workspace_list::troubles(&reply.workspaces).text);
    Ok(())
}

/// `KEY=VALUE` is one label whatever the value holds, since a value may have commas.
fn selectors_of_labels(labels: &[String]) -> Result<Vec<Selector>, Failure> {
    let mut keys = BTreeSet::new();
    let mut selectors = Vec::new();
    for text in labels {
        let Some(selector) = Selector::of_one_label(text) else {
            let parsed = text.parse::<Selector>();
            selectors.push(parsed.map_err(|invalid| invalid.at("--label"))?);
            continue;
        };
        let key = text.split_once('=').map_or(text.as_str(), |(key, _)| key);
        if !keys.insert(key) {
            return Err(Failure::usage(format!(
                "--label {key} is given twice, and a workspace must match them all"
            )));
        }
        selectors.push(selector);
    }
    Ok(selectors)
}

fn hint_at_commas(labels: &[String]) {
    for text in labels {
        if let (Some(one_label), Ok(selector)) = (Selector::of_one_label(text), text.parse::<Selector>())
            && one_label != selector
        {
            let other = format!("`hostler list --selector {}`", shell_quoted(text));
            output::hint(&format!(
                "--label takes all that follows `=` as the value; {other} reads it as a selector"
            ));
        }
    }
}
