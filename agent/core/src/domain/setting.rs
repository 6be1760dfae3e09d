//! The keys of a spec that a cold boot can change.
//!
//! Each has the edits that apply it and a summary read from a definition. What a spec declares is the summary of what
//! its edits write, so declared, saved and live values are always compared in the same words.

use std::collections::BTreeMap;

use roxmltree::{Document, Node};

use super::element::{Element, Find, element};
use super::{Definition, Edit, Part, XmlError, parse};
use crate::spec::{Boot, BootDevice, CpuMode, Graphics, Nic, NicModel, Share, ShareDriver, Spec};
use crate::units::{Size, keywords};

keywords! {
    Setting {
        Cpus = "cpus",
        Memory = "memory",
        CpuMode = "cpu_mode",
        Graphics = "graphics",
        Tpm = "tpm",
        Boot = "boot",
        Networks = "networks",
        Shares = "shares",
    }
}

impl Setting {
    /// The edits that give `definition` the spec's value. None if the spec has no value for it.
    pub fn edits(self, spec: &Spec, definition: &Definition) -> Result<Vec<Edit>, XmlError> {
        let one = |path, elements: Option<Element>| vec![Edit::new(Part::all(path), elements)];
        let edits = match self {
            Self::Cpus => match spec.cpus {
                Some(count) => Some(vec![Edit::new(Part::all("vcpu"), [definition.vcpu_with_count(count)?])]),
                None => None,
            },
            Self::Memory => spec.memory.map(|memory| {
                let kib = memory.rounded_up(Size::mib(1).0).0 / 1024;
                let amount = |name| Edit::new(Part::all(name), [element(name).attr("unit", "KiB").text(kib)]);
                vec![amount("memory"), amount("currentMemory")]
            }),
            Self::CpuMode => (spec.cpu_mode).map(|mode| {
                one(
                    "cpu",
                    (mode != CpuMode::Baseline).then(|| element("cpu").attr("mode", mode)),
                )
            }),
            Self::Graphics => spec.graphics.map(|kind| {
                let listen = spec.graphics_listen.unwrap_or([127, 0, 0, 1].into());
                let graphics = element("graphics")
                    .attr("type", kind)
                    .attr("autoport", "yes")
                    .attr("listen", listen);
                one("devices/graphics", (kind != Graphics::None).then_some(graphics))
            }),
            Self::Tpm => spec.tpm.map(|wanted| {
                // Without `persistent_state`, libvirt deletes the state whenever the domain is undefined.
                let backend = element("backend")
                    .attr("type", "emulator")
                    .attr("version", "2.0")
                    .attr("persistent_state", "yes");
                one(
                    "devices/tpm",
                    wanted.then(|| element("tpm").attr("model", "tpm-crb").child(backend)),
                )
            }),
            Self::Boot => spec.boot.as_ref().map(boot),
            Self::Networks => match &spec.networks {
                Some(nics) => Some(vec![keeping(
                    definition,
                    "devices/interface",
                    nics.iter().map(|it| nic(it, spec)),
                    nic_summary,
                )?]),
                None => None,
            },
            Self::Shares => match &spec.shares {
                Some(shares) => Some(share_edits(shares, definition)?),
                None => None,
            },
        };
        Ok(edits.unwrap_or_default())
    }

    /// The value that this setting's `edits` give a definition, in words.
    pub fn summary_after(self, edits: &[Edit]) -> Result<String, XmlError> {
        // They replace all that the summary reads, so an empty definition serves, and is quicker to parse.
        let edited = Definition::parse("<domain/>")?.edited(edits)?;
        Ok(self.summary(&edited, Document::parse(edited.xml())?.root_element()))
    }

    fn summary(self, definition: &Definition, domain: Node) -> String {
        let each = |path, summary: fn(Node) -> String| {
            let items: Vec<_> = domain.all(path).into_iter().map(summary).collect();
            if items.is_empty() {
                "none".to_owned()
            } else {
                items.join(", ")
            }
        };
        match self {
            Self::Cpus => definition.cpus.to_string(),
            Self::Memory => definition.memory.rounded_up(Size::mib(1).0).to_string(),
            Self::CpuMode => domain
                .value("cpu", "mode")
                .filter(|mode| *mode != "custom")
                .unwrap_or("baseline")
                .to_owned(),
            Self::Graphics => each("devices/graphics", |it| {
                words([it.attribute("type"), it.attribute("listen")])
            }),
            Self::Tpm => domain.first("devices/tpm").is_some().to_string(),
            Self::Boot => {
                let order = domain.all("os/boot").into_iter().map(|boot| boot.attribute("dev"));
                words(order.chain(["os/kernel", "os/initrd", "os/cmdline"].map(|path| domain.content(path))))
            }
            Self::Networks => each("devices/interface", nic_summary),
            Self::Shares => each("devices/filesystem", share_summary),
        }
    }
}

/// The value of every setting, in words.
pub type Summaries = BTreeMap<Setting, String>;

impl Definition {
    pub fn settings(&self) -> Result<Summaries, XmlError> {
        let document = Document::parse(self.xml())?;
        Ok(Setting::ALL
            .iter()
            .map(|setting| (*setting, setting.summary(self, document.root_element())))
            .collect())
    }

    /// Of a running guest, in the words of `saved` where libvirt rewrites a value as it starts the guest.
    pub fn live_settings(&self, saved: &Summaries) -> Result<Summaries, XmlError> {
        let mut live = self.settings()?;
        if saved[&Setting::CpuMode] == "host-model" && live[&Setting::CpuMode] == "baseline" {
            live.insert(Setting::CpuMode, "host-model".to_owned());
        }
        Ok(live)
    }
}

fn words<'a>(words: impl IntoIterator<Item = Option<&'a str>>) -> String {
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Replaces the devices at `path`. One that is already as wanted keeps its element, and with it its PCI address.
fn keeping(
    definition: &Definition,
    path: &str,
    wanted: impl Iterator<Item = Element>,
    summary: fn(Node) -> String,
) -> Result<Edit, XmlError> {
    let document = Document::parse(definition.xml())?;
    let existing = document.root_element().all(path);
    let mut elements = Vec::new();
    for new in wanted.map(|element| element.to_string()) {
        let words = summary(Document::parse(&new)?.root_element());
        let same = existing.iter().find(|node| summary(**node) == words);
        elements.push(same.map_or(new, |node| definition.xml()[node.range()].to_owned()));
    }
    Ok(Edit::new(Part::all(path), elements))
}

fn boot(boot: &Boot) -> Vec<Edit> {
    let order = boot
        .order
        .as_deref()
        .filter(|order| !order.is_empty())
        .unwrap_or(&[BootDevice::Disk]);
    let device = |device: &BootDevice| {
        if *device == BootDevice::Disk {
            "hd"
        } else {
            device.as_str()
        }
    };
    let text =
        |name, value: Option<&str>| Edit::new(Part::all(&format!("os/{name}")), value.map(|it| element(name).text(it)));
    vec![
        Edit::new(
            Part::all("os/boot"),
            order.iter().map(|it| element("boot").attr("dev", device(it))),
        ),
        text("kernel", boot.kernel.as_deref()),
        text("initrd", boot.initrd.as_deref()),
        text("cmdline", boot.cmdline.as_deref()),
    ]
}

fn nic(nic: &Nic, spec: &Spec) -> Element {
    let source = [("network", &nic.network), ("bridge", &nic.bridge)];
    let source = source.into_iter().find_map(|(kind, name)| Some((kind, name.as_ref()?)));
    let model = nic.model.unwrap_or(if spec.is_windows() {
        NicModel::E1000e
    } else {
        NicModel::Virtio
    });
    element("interface")
        .attr("type", source.map_or("user", |(kind, _)| kind))
        .children(nic.mac.as_ref().map(|mac| element("mac").attr("address", mac)))
        .children(source.map(|(kind, name)| element("source").attr(kind, name)))
        .child(element("model").attr("type", model))
        .children(nic.vlan.map(|id| element("vlan").child(element("tag").attr("id", id))))
        .children(nic.mtu.map(|size| element("mtu").attr("size", size)))
}

fn nic_summary(node: Node) -> String {
    let parse::Interface { mac, source, .. } = parse::interface(node);
    let vlan = node.value("vlan/tag", "id").map(|id| format!("vlan {id}"));
    let mtu = node.value("mtu", "size").map(|size| format!("mtu {size}"));
    words([
        Some(&*source),
        Some(&mac),
        node.value("model", "type"),
        vlan.as_deref(),
        mtu.as_deref(),
    ])
}

fn share_edits(shares: &[Share], definition: &Definition) -> Result<Vec<Edit>, XmlError> {
    let virtiofs = |share: &Share| share.driver != Some(ShareDriver::NineP);
    let elements = shares.iter().map(|share| {
        // `mapped` keeps a guest's root from making setuid files or device nodes on the host.
        element("filesystem")
            .attr("type", "mount")
            .attr("accessmode", if virtiofs(share) { "passthrough" } else { "mapped" })
            .children(virtiofs(share).then(|| element("driver").attr("type", "virtiofs")))
            .child(element("source").attr("dir", &share.path))
            .child(element("target").attr("dir", &share.tag))
            .children((share.read_only == Some(true)).then(|| element("readonly")))
    });
    let mut edits = vec![keeping(definition, "devices/filesystem", elements, share_summary)?];
    if shares.iter().any(virtiofs) {
        // virtiofsd works on the guest's memory.
        edits.push(Edit::new(
            Part::all("memoryBacking/source"),
            [element("source").attr("type", "memfd")],
        ));
        edits.push(Edit::new(
            Part::all("memoryBacking/access"),
            [element("access").attr("mode", "shared")],
        ));
    }
    Ok(edits)
}

fn share_summary(node: Node) -> String {
    let driver = node
        .value("driver", "type")
        .filter(|driver| *driver == "virtiofs")
        .or(Some("9p"));
    words([
        node.value("source", "dir"),
        Some("as"),
        node.value("target", "dir"),
        driver,
        node.first("readonly").map(|_| "read-only"),
    ])
}
