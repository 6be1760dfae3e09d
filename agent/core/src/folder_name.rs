//! What a workspace's folder is called.
//!
//! It is the workspace's name where that is plain and free. A workspace whose domain was renamed keeps its folder, so a
//! later workspace of the old name needs another.

use crate::names::{HostPath, Name};

/// What a folder outside the state folder has before its name.
pub const PREFIX_IN_STORAGE: &str = "hostler-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FolderName(String);

impl FolderName {
    pub fn first_choice(workspace: &Name) -> Self {
        Self(workspace.to_plain().to_string())
    }

    /// The first of `dev`, `dev+2`, `dev+3` and so on that none of the other workspaces' folders has. No workspace's
    /// first choice has a `+`.
    pub fn first_free(workspace: &Name, other_folders: &[&HostPath]) -> Self {
        let first_choice = Self::first_choice(workspace);
        let mut candidate = first_choice.clone();
        let mut number = 1;
        while other_folders.iter().any(|folder| candidate.is_name_of(folder)) {
            number += 1;
            candidate = Self(format!("{}+{number}", first_choice.0));
        }
        candidate
    }

    fn is_name_of(&self, folder: &HostPath) -> bool {
        let before_name = folder.strip_suffix(&self.0).unwrap_or_default();
        let parent = before_name.strip_suffix(PREFIX_IN_STORAGE);
        before_name.ends_with("/workspaces/") || parent.is_some_and(|parent| parent.ends_with('/'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The folder of a workspace whose spec puts its storage in `parent`.
    pub fn in_storage(&self, parent: &HostPath) -> HostPath {
        parent.join(&format!("{PREFIX_IN_STORAGE}{}", self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_free(name: &str, other_folders: &[&str]) -> String {
        let folders: Vec<HostPath> = other_folders.iter().map(|path| path.parse().unwrap()).collect();
        FolderName::first_free(&name.parse().unwrap(), &Vec::from_iter(&folders)).0
    }

    #[test]
    fn a_folder_has_its_workspaces_name_unless_another_workspace_has_that_folder() {
        let similar = [
            "/state/workspaces/my-dev",
            "/state/workspaces/dev2",
            "/srv/hostler-my-dev",
        ];
        assert_eq!(first_free("dev", &similar), "dev");
        assert_eq!(first_free("dev", &["/state/workspaces/dev"]), "dev+2");
        assert_eq!(
            first_free("dev", &["/srv/hostler-dev", "/state/workspaces/dev+2"]),
            "dev+3"
        );
    }
}
