//! `hostler label`.

use std::collections::BTreeSet;

use clap::Args;
use hostler_api::v1;
use hostler_core::names::{LabelKey, Line, Name};
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, examples};

/// Set or remove a workspace's labels
#[derive(Args)]
#[command(after_help = examples(&["hostler label dev team=data protected=true", "hostler label dev protected-"]))]
pub struct Label {
    /// The workspace
    pub name: Name,
    /// KEY=VALUE sets a label, and KEY- removes one
    #[arg(required = true, value_name = "LABEL")]
    pub edits: Vec<String>,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Label {
    type Message = v1::LabelRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let mut request = v1::LabelRequest {
            name: self.name.to_string(),
            ..Default::default()
        };
        let mut named = BTreeSet::new();
        for edit in &self.edits {
            let (key, value) = match (edit.split_once('='), edit.strip_suffix('-')) {
                (Some((key, value)), _) => (key, Some(value.parse::<Line>()?)),
                (None, Some(key)) => (key, None),
                (None, None) => {
                    return Err(Invalid::new(format!(
                        "write {edit}=VALUE to set the label, or {edit}- to remove it"
                    )));
                }
            };
            if !named.insert(key.parse::<LabelKey>()?) {
                return Err(Invalid::new(format!("the label `{key}` is given twice")));
            }
            match value {
                Some(value) => request.set.extend([(key.to_owned(), value.to_string())]),
                None => request.remove.push(key.to_owned()),
            }
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::contract::parsed;

    #[test]
    fn a_value_may_hold_an_equals_sign_or_end_in_a_dash() {
        let edit = |edits: &str| parsed::<Label>(&format!("dev {edits}")).request();
        let request = edit("a=x=y- b- c=").unwrap();
        assert_eq!(
            request.set,
            [("a".into(), "x=y-".into()), ("c".into(), String::new())].into()
        );
        assert_eq!(request.remove, ["b"]);
        assert!(edit("a").is_err() && edit("a=1 a-").is_err());
    }
}
