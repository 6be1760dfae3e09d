//! The stored actions of a plan's steps.

use std::collections::BTreeMap;

use hostler_core::{domain, plan};

use super::convert::{Stored, declare_struct, stored_enum, stored_struct};
use super::facts::Facts;
use super::policy::{ForcePermit, Graceful};
use super::record::{Change, Layer, Shelf};
use super::spec::{CloneMode, Format, Ready};
use super::values::{Digest, HostPath, PlainName, Sensitive, Size, Span, Url};

stored_enum! {
    Action for plan::Action {
        File(action: FileAction) = "file",
        Domain(action: DomainAction) = "domain",
        ShutDown { how: Graceful, facts: Box<Facts> } = "shut-down",
        StopNewRoot { facts: Box<Facts> } = "stop-new-root",
        AwaitOff { timeout: Span } = "await-off",
        ChangeMedium { target: String, file: Option<HostPath>, element: String, tray: Tray } = "change-medium",
        DeliverSecrets { windows: bool } = "deliver-secrets",
        AwaitReady(ready: Ready) = "await-ready",
        Commit(changes: Vec<Change>) = "commit",
        Remove(path: HostPath) = "remove",
        RemoveIfBlank(path: HostPath) = "remove-if-blank",
        Unstore(shelf: Shelf, digest: Digest) = "unstore",
        Freeze = "freeze",
        Thaw = "thaw",
        Seal(overlays: Vec<Layer>) = "seal",
        AwaitCopies = "await-copies",
        MergeLayers = "merge-layers",
        Publish { image: PlainName, layer: HostPath } = "publish",
    }
}

stored_enum! {
    FileAction for plan::FileAction {
        Store {
            shelf: Shelf,
            digest: Digest,
            source: Source,
            #[serde(skip_serializing_if = "Option::is_none")]
            format: Option<Format>,
        } = "store",
        MakeFolder(path: HostPath) = "make-folder",
        RemoveFolder(path: HostPath) = "remove-folder",
        CreateRoot { path: HostPath, image: Digest, size: Option<Size>, clone: CloneMode } = "create-root",
        CreateDisk { path: HostPath, format: Format, size: Size } = "create-disk",
        WriteMedium { path: HostPath, label: String, files: Vec<(String, Sensitive)> } = "write-medium",
        WriteFile { path: HostPath, content: Sensitive } = "write-file",
        CreateOverlay(layer: Layer) = "create-overlay",
        LinkLayer { path: HostPath, from: HostPath } = "link-layer",
        ImportLayer { path: HostPath, upload: Digest, backing: Backing, largest: Option<Size> } = "import-layer",
        CopyFile { path: HostPath, from: HostPath } = "copy-file",
        CopyDisk(copy: DiskCopy) = "copy-disk",
        PrepareCopy(copy: DiskCopy) = "prepare-copy",
        Protect(layers: Vec<HostPath>) = "protect",
    }
}

stored_enum! {
    DomainAction for plan::DomainAction {
        Define { xml: String } = "define",
        Redefine(edits: Vec<Edit>) = "redefine",
        Undefine { uuid: String } = "undefine",
        Boot { root: Option<HostPath> } = "boot",
        Resume = "resume",
        Hibernate = "hibernate",
        PowerOff(permit: ForcePermit) = "power-off",
        Plug { target: String, element: String } = "plug",
        Unplug { target: String } = "unplug",
        Grow { path: HostPath, format: Format, size: Size } = "grow",
        BeginCopies(copies: Vec<DiskCopy>) = "begin-copies",
        AbortCopies = "abort-copies",
        ReplaceState { path: HostPath, source: StateSource } = "replace-state",
        Tune(tuning: Tuning) = "tune",
    }
}

stored_struct! {
    Tuning for domain::Tuning {
        subject: Tunable,
        values: BTreeMap<String, u64>,
    }
}

stored_enum! {
    Tunable for domain::Tunable {
        Cpu = "cpu",
        Disk(target: String) = "disk",
        Nic(mac: String) = "nic",
    }
}

stored_enum! {
    Backing for plan::Backing {
        Nothing = "nothing",
        Layer(path: HostPath) = "layer",
        Image(digest: Digest) = "image",
    }
}

stored_enum! {
    StateSource for plan::StateSource {
        Nothing = "nothing",
        File(path: HostPath) = "file",
        Upload(digest: Digest) = "upload",
    }
}

stored_struct! {
    DiskCopy for domain::jobs::DiskCopy {
        from: HostPath,
        format: Format,
        path: HostPath,
    }
}

stored_enum! {
    Source for plan::Source {
        Path(path: HostPath) = "path",
        Url(url: Url) = "url",
        UrlWithSha512(url: Url, sha512: super::values::Sha512) = "url-with-sha512",
        Upload = "upload",
        BaseOfBackup = "base-of-backup",
    }
}

stored_enum! {
    Tray for plan::Tray {
        Force = "force",
        Leave = "leave",
        Ask(facts: Box<Facts>) = "ask",
    }
}

declare_struct! {
    #[serde(deny_unknown_fields)]
    Edit {
        part: Part,
        xml: Sensitive,
    }
}

impl Stored for Edit {
    type Core = domain::Edit;

    fn store(edit: &Self::Core) -> Self {
        let (part, xml) = edit.parts();
        Self {
            part: Part::store(part),
            xml: Sensitive::store(xml),
        }
    }

    fn load(self) -> Self::Core {
        let Self { part, xml } = self;
        domain::Edit::new(part.load(), [xml.load().reveal()])
    }
}

declare_struct! {
    #[serde(deny_unknown_fields)]
    Part {
        path: String,
        /// A child, its attribute, and the value that this must have.
        only: Option<(String, String, String)>,
    }
}

impl Stored for Part {
    type Core = domain::Part;

    fn store(part: &Self::Core) -> Self {
        let (path, only) = part.clone().into_parts();
        let only = only.map(
            |domain::Filter {
                 child,
                 attribute,
                 value,
             }| (child, attribute, value),
        );
        Self { path, only }
    }

    fn load(self) -> Self::Core {
        let Self { path, only } = self;
        let only = only.map(|(child, attribute, value)| domain::Filter {
            child,
            attribute,
            value,
        });
        domain::Part::restore(path, only)
    }
}
