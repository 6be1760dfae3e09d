//! Which of a workspace's files is built on which.
//!
//! ```text
//! stored image <── root-1 <── root-2 <── root-4     the top, which the guest writes to
//!                    ^
//!                    └─────── root-3                 a branch that a restore has left
//! ```
//!
//! A file that another is built on, or that a snapshot names, is *sealed*: nothing writes to it but a merge. Each layer
//! names its base by a relative path, so a clone shares layers by hard links and every folder stands alone.

use std::collections::BTreeSet;

use crate::names::HostPath;

/// Says that one file is built on another. A file at the bottom of a chain has no such entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub path: HostPath,
    pub base: HostPath,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layers {
    pub overlays: Vec<Layer>,
    /// The layer that is being merged into its base. The domain may have moved to that base already.
    pub merging: Option<HostPath>,
}

impl Layers {
    pub fn add(&mut self, path: HostPath, base: HostPath) {
        self.overlays.push(Layer { path, base });
    }

    pub fn base_of(&self, path: &HostPath) -> Option<&HostPath> {
        let layer = self.overlays.iter().find(|layer| layer.path == *path)?;
        Some(&layer.base)
    }

    /// The files that are built directly on `base`.
    pub fn above(&self, base: &HostPath) -> Vec<&HostPath> {
        let above = self.overlays.iter().filter(|layer| layer.base == *base);
        above.map(|layer| &layer.path).collect()
    }

    /// `top`, and then all that it is built on, without the stored image.
    pub fn chain<'a>(&'a self, top: &'a HostPath) -> impl Iterator<Item = &'a HostPath> {
        // A record that somebody has edited could hold a loop.
        std::iter::successors(Some(top), |path| self.base_of(path)).take(self.overlays.len() + 1)
    }

    /// The first file of a chain. Merges go downwards, so it names the disk for as long as that exists.
    pub fn bottom<'a>(&'a self, top: &'a HostPath) -> &'a HostPath {
        self.chain(top).last().unwrap_or(top)
    }

    /// Forgets every layer that none of `needed` is, or is built on.
    pub fn keep_only(&mut self, needed: &[HostPath]) {
        let kept: BTreeSet<HostPath> = needed.iter().flat_map(|top| self.chain(top)).cloned().collect();
        self.overlays.retain(|layer| kept.contains(&layer.path));
    }
}
