//! Finds the import cycles in a crate.
//!
//! Each level of the module tree is a graph. Its nodes are a parent's own code, and each child with all that is
//! below it. An import counts against the module that defines the item, whichever module passes it on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::source::{self, Module, Segments};

/// Imports may lead to one another in a circle, as globs can, so a search gives up after following this many.
const MOST_HOPS: usize = 6;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    /// The module whose level this edge belongs to.
    parent: Segments,
    from: Segments,
    to: Segments,
}

/// One line for each import that is part of a cycle, with a place where it is made.
pub fn cycles(root_file: &Path) -> Vec<String> {
    let modules = source::read_crate(root_file);
    let mut examples = BTreeMap::new();
    for (user, module) in &modules {
        for mention in &module.mentions {
            let Some(owner) = resolve(&modules, user, mention, MOST_HOPS) else {
                continue;
            };
            if owner != *user {
                let example = format!("{} uses {}", name(user), mention.join("::"));
                examples.entry(edge(user, &owner)).or_insert(example);
            }
        }
    }
    let edges: Vec<&Edge> = examples.keys().collect();
    examples
        .iter()
        .filter(|(edge, _)| leads_back(edge, &edges))
        .map(|(edge, example)| format!("{} -> {} ({example})", name(&edge.from), name(&edge.to)))
        .collect()
}

fn name(module: &Segments) -> String {
    if module.is_empty() {
        "crate".to_owned()
    } else {
        module.join("::")
    }
}

/// The edge that an import makes at the level where the two modules' paths part.
fn edge(user: &Segments, owner: &Segments) -> Edge {
    let shared = user.iter().zip(owner).take_while(|(a, b)| a == b).count();
    let node = |module: &Segments| module.iter().take(shared + 1).cloned().collect();
    Edge {
        parent: user[..shared].to_vec(),
        from: node(user),
        to: node(owner),
    }
}

fn leads_back(start: &Edge, edges: &[&Edge]) -> bool {
    let mut reached = BTreeSet::from([&start.to]);
    let mut unexplored = vec![&start.to];
    while let Some(node) = unexplored.pop() {
        for edge in edges {
            if edge.parent == start.parent && edge.from == *node && reached.insert(&edge.to) {
                unexplored.push(&edge.to);
            }
        }
    }
    reached.contains(&start.from)
}

/// The module that `path` names, or that defines the item which it names. There is none for another crate's.
fn resolve(modules: &BTreeMap<Segments, Module>, here: &[String], path: &[String], hops: usize) -> Option<Segments> {
    let Some((first, rest)) = path.split_first() else {
        return Some(here.to_vec());
    };
    let next = match first.as_str() {
        "crate" => Vec::new(),
        "self" => here.to_vec(),
        "super" => here.split_last()?.1.to_vec(),
        _ => [here, std::slice::from_ref(first)].concat(),
    };
    if modules.contains_key(&next) {
        return resolve(modules, &next, rest, hops);
    }

    let module = &modules[here];
    if module.defines.contains(first) {
        return Some(here.to_vec());
    }
    let hops = hops.checked_sub(1)?;
    if let Some(import) = module.imports.get(first) {
        return resolve(modules, here, &[import, rest].concat(), hops);
    }
    let through_glob = |glob: &Segments| resolve(modules, here, &[glob, path].concat(), hops);
    module.globs.iter().find_map(through_glob)
}
