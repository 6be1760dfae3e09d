//! What plugins are told of a workspace's spec.

use crate::facts;
use crate::record::{Origin, Record};
use crate::spec::{ImageSource, Nic, Share};
use crate::units::keywords;

keywords!(NicKind { Network = "network", Bridge = "bridge", User = "user" });

pub fn spec_facts(record: &Record) -> facts::Spec {
    let spec = &record.spec;
    facts::Spec {
        image: spec.image.as_ref().map(ImageSource::public),
        image_sha256: spec.image_sha256.as_ref().map(ToString::to_string),
        networks: declared(record, spec.networks.as_deref()).map(|nics| nics.iter().map(nic).collect()),
        shares: declared(record, spec.shares.as_deref()).map(|shares| shares.iter().map(share).collect()),
    }
}

/// A domain that Hostler has made has only the devices that its spec lists. An adopted one may have any others.
fn declared<'a, T>(record: &Record, devices: Option<&'a [T]>) -> Option<&'a [T]> {
    devices.or((record.origin != Origin::Adopted).then_some(&[]))
}

fn nic(nic: &Nic) -> facts::Nic {
    let (kind, source) = match (&nic.network, &nic.bridge) {
        (Some(network), _) => (NicKind::Network, network.to_string()),
        (None, Some(bridge)) => (NicKind::Bridge, bridge.to_string()),
        (None, None) => (NicKind::User, String::new()),
    };
    facts::Nic {
        kind: Some(kind.to_string()),
        source: Some(source),
        mac: nic.mac.as_ref().map(ToString::to_string),
        vlan: Some(nic.vlan.unwrap_or(0).into()),
        isolated: Some(nic.isolated.unwrap_or(false)),
    }
}

fn share(share: &Share) -> facts::Share {
    facts::Share {
        path: Some(share.path.to_string()),
        tag: Some(share.tag.to_string()),
        read_only: Some(share.read_only.unwrap_or(false)),
    }
}
