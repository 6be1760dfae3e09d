//! `hostler adopt`.

use clap::Args;
use hostler_api::v1;
use hostler_core::names::Name;
use hostler_core::problem::Invalid;

use super::contract::VerbArgs;
use crate::args::{ChangeFlags, ClaimFlag, examples, label_pair};

/// Take on a libvirt domain that another tool made
///
/// An adopted domain is changed in place. It is never undefined, and none of its files is ever deleted.
///
/// It also repairs a workspace whose record is lost or outdated, or whose domain another tool has renamed.
#[derive(Args)]
#[command(after_help = examples(&["hostler adopt legacy-vm", "hostler adopt legacy-vm --label owner=ada"]))]
pub struct Adopt {
    /// The domain
    pub name: Name,
    /// Set this label in the same operation; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label_pair)]
    pub labels: Vec<(String, String)>,
    #[command(flatten)]
    pub claim: ClaimFlag,
    #[command(flatten)]
    pub change: ChangeFlags,
}

impl VerbArgs for Adopt {
    type Message = v1::AdoptRequest;

    fn flags(&self) -> &ChangeFlags {
        &self.change
    }

    fn request(&self) -> Result<Self::Message, Invalid> {
        let mut request = v1::AdoptRequest {
            name: self.name.to_string(),
            claim: self.claim.field(),
            ..Default::default()
        };
        for (key, value) in &self.labels {
            if request.labels.insert(key.clone(), value.clone()).is_some() {
                return Err(Invalid::new(format!("the label `{key}` is given twice")));
            }
        }
        Ok(request)
    }
}
