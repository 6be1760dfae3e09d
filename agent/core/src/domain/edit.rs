//! Changes a definition by replacing byte ranges of its text, so that everything else stays exactly as it was.

use std::collections::BTreeMap;
use std::ops::Range;

use roxmltree::{Document, Node};

use super::element::Element;
use super::error::XmlError;
use super::find::Find;
use super::parse::Definition;
use crate::names::{Digest, Sensitive};

/// The elements that an edit is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    /// Such as `vcpu` or `devices/interface`.
    path: String,
    only: Option<Filter>,
}

/// Narrows a part to the elements whose `child` has that `value` in that `attribute`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Filter {
    /// Empty for the element itself.
    pub child: String,
    pub attribute: String,
    pub value: String,
}

const DRIVES: &str = "devices/disk";

impl Part {
    pub fn all(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            only: None,
        }
    }

    pub fn of_type(path: &str, kind: &str) -> Self {
        Self {
            path: path.to_owned(),
            only: Some(Filter {
                child: String::new(),
                attribute: "type".to_owned(),
                value: kind.to_owned(),
            }),
        }
    }

    pub fn drive(target: &str) -> Self {
        Self {
            path: DRIVES.to_owned(),
            only: Some(Filter {
                child: "target".to_owned(),
                attribute: "dev".to_owned(),
                value: target.to_owned(),
            }),
        }
    }

    /// The part that a child of `<devices>` belongs to. Each drive is a part of its own.
    pub(super) fn of_device(device: &Element) -> Self {
        match device.value("target", "dev") {
            Some(target) if device.name() == "disk" => Self::drive(target),
            _ => Self::all(&format!("devices/{}", device.name())),
        }
    }

    pub fn is_drive(&self) -> bool {
        self.path == DRIVES
    }

    /// The path, and what narrows it.
    pub fn into_parts(self) -> (String, Option<Filter>) {
        let Self { path, only } = self;
        (path, only)
    }

    /// The reverse of [`Part::into_parts`].
    pub fn restore(path: String, only: Option<Filter>) -> Self {
        Self { path, only }
    }

    fn find<'a, 'x>(&self, domain: Node<'a, 'x>) -> Vec<Node<'a, 'x>> {
        let mut nodes = domain.all(&self.path);
        if let Some(Filter {
            child,
            attribute,
            value,
        }) = &self.only
        {
            nodes.retain(|node| node.value(child, attribute) == Some(value));
        }
        nodes
    }
}

/// Makes a part consist of the given elements, of which there may be none. Applying it twice changes no more.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    part: Part,
    /// The elements that an undo puts back may hold a console password.
    xml: Sensitive,
}

impl Edit {
    pub fn new<T: ToString>(part: Part, elements: impl IntoIterator<Item = T>) -> Self {
        Self {
            part,
            xml: Sensitive::new(
                elements
                    .into_iter()
                    .map(|element| element.to_string())
                    .collect::<String>(),
            ),
        }
    }

    pub fn remove(part: Part) -> Self {
        Self {
            part,
            xml: Sensitive::default(),
        }
    }

    /// The edits that turn the domain `before` into `after`: one for each of `always`, and one for each other part in
    /// which the two differ.
    pub(super) fn between(before: &Element, after: &Element, always: &[Part]) -> Vec<Self> {
        let (before, after) = (Contents::of(before), Contents::of(after));
        let mut parts: Vec<&Part> = Vec::new();
        for part in always.iter().chain(before.parts()).chain(after.parts()) {
            let is_needed = always.contains(part) || before.elements(part) != after.elements(part);
            if is_needed && !parts.contains(&part) {
                parts.push(part);
            }
        }
        let edit = |part: &Part| Self::new(part.clone(), after.elements(part));
        parts.into_iter().map(edit).collect()
    }

    pub fn part(&self) -> &Part {
        &self.part
    }

    /// What it is about, and the elements that it puts there.
    pub fn parts(&self) -> (&Part, &Sensitive) {
        let Self { part, xml } = self;
        (part, xml)
    }

    fn apply(&self, xml: &str) -> Result<String, XmlError> {
        let document = Document::parse(xml)?;
        let domain = document.root_element();
        let mut new = Some(self.xml.reveal().to_owned());
        let mut splices: Vec<_> = self
            .part
            .find(domain)
            .iter()
            .map(|node| (node.range(), new.take().unwrap_or_default()))
            .collect();
        if let Some(new) = new.filter(|new| !new.is_empty()) {
            let parent = self.part.path.rsplit_once('/').map_or("", |(parent, _)| parent);
            splices.push(match domain.first(parent) {
                Some(node) => append(node, &new),
                None => append(domain, &format!("<{parent}>{new}</{parent}>")),
            });
        }
        Ok(spliced(xml, splices))
    }
}

/// A domain's elements, sorted into parts that do not overlap.
#[derive(Default)]
struct Contents<'a>(BTreeMap<Part, Vec<&'a Element>>);

impl<'a> Contents<'a> {
    fn of(domain: &'a Element) -> Self {
        let mut contents = Self::default();
        for section in domain.elements() {
            match section.name() {
                "devices" => {
                    for device in section.elements() {
                        contents.add(Part::of_device(device), device);
                    }
                }
                "os" | "memoryBacking" => {
                    for child in section.elements() {
                        contents.add(Part::all(&format!("{}/{}", section.name(), child.name())), child);
                    }
                }
                name => contents.add(Part::all(name), section),
            }
        }
        contents
    }

    fn add(&mut self, part: Part, element: &'a Element) {
        self.0.entry(part).or_default().push(element);
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.0.keys()
    }

    fn elements(&self, part: &Part) -> &[&'a Element] {
        self.0.get(part).map(Vec::as_slice).unwrap_or_default()
    }
}

type Splice = (Range<usize>, String);

/// Adds `content` as the last child of `node`.
fn append(node: Node, content: &str) -> Splice {
    let Range { start, end } = node.range();
    let text = &node.document().input_text()[start..end];
    match text.strip_suffix("/>") {
        Some(_) => (end - 2..end, format!(">{content}</{}>", node.tag_name().name())),
        None => {
            let closing = start + text.rfind("</").unwrap_or(text.len());
            (closing..closing, content.to_owned())
        }
    }
}

/// `xml` with each splice's range replaced.
fn spliced(xml: &str, mut splices: Vec<Splice>) -> String {
    splices.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut text, mut position) = (String::new(), 0);
    for (cut, new) in splices {
        text += &xml[position..cut.start];
        text += &new;
        position = cut.end;
    }
    text + &xml[position..]
}

impl Definition {
    pub fn edited(&self, edits: &[Edit]) -> Result<Self, XmlError> {
        if edits.is_empty() {
            return Ok(self.clone());
        }
        self.reparsed(
            &edits
                .iter()
                .try_fold(self.xml().to_owned(), |xml, edit| edit.apply(&xml))?,
        )
    }

    /// The edits that put the parts which `edits` touch back as they are now.
    pub fn inverse(&self, edits: &[Edit]) -> Result<Vec<Edit>, XmlError> {
        edits
            .iter()
            .map(|edit| Ok(Edit::new(edit.part.clone(), self.elements(&edit.part)?)))
            .collect()
    }

    /// Differs as soon as the text of one of these parts does.
    pub fn digest_of(&self, parts: &[Part]) -> Result<Digest, XmlError> {
        let document = Document::parse(self.xml())?;
        let nodes = parts.iter().flat_map(|part| part.find(document.root_element()));
        Ok(Digest::of(String::from_iter(
            nodes.map(|node| &self.xml()[node.range()]),
        )))
    }

    /// The text of each element of `part`.
    pub fn elements(&self, part: &Part) -> Result<Vec<String>, XmlError> {
        let document = Document::parse(self.xml())?;
        Ok(part
            .find(document.root_element())
            .iter()
            .map(|node| self.xml()[node.range()].to_owned())
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Format;

    const FOREIGN: &str = "<domain type='kvm' xmlns:x='urn:x'>\n  <!-- theirs -->\n  <vcpu cpuset='1-3' current='1'>2</vcpu>\n  \
        <x:vcpu>7</x:vcpu>\n  <devices>\n    <disk type='volume' device='disk'><driver name='qemu' io='native'/>\
        <source pool='p' volume='v'/><backingStore/><target dev='vda' bus='virtio'/><boot order='1'/></disk>\n    \
        <hostdev mode='subsystem'/>\n  </devices>\n</domain>";

    #[test]
    fn an_edit_and_its_inverse_leave_the_text_as_it_was() {
        let before = Definition::parse(FOREIGN).unwrap();
        let path = "/a/b&'c\"<.qcow2".parse().unwrap();
        let edits = [
            Edit::new(Part::all("vcpu"), ["<vcpu>4</vcpu>"]),
            Edit::new(
                Part::drive("vda"),
                before.drive_with_file("vda", Some((&path, Format::Qcow2))),
            ),
            Edit::new(Part::drive("vdb"), ["<disk><target dev='vdb'/></disk>"]),
        ];
        let after = before.edited(&edits).unwrap();
        let root = after.drive("vda").unwrap();
        assert_eq!(
            (after.cpus, root.path.as_ref(), &*root.format, root.boot_order),
            (4, Some(&path), "qcow2", Some(1))
        );
        for kept in [
            "<hostdev mode='subsystem'/>",
            "io='native'",
            "<x:vcpu>7</x:vcpu>",
            "<!-- theirs -->",
        ] {
            assert!(after.xml().contains(kept), "{kept}");
        }
        assert_eq!(after.edited(&edits).unwrap().xml(), after.xml());
        assert_eq!(after.edited(&before.inverse(&edits).unwrap()).unwrap().xml(), FOREIGN);
    }

    #[test]
    fn a_missing_or_empty_parent_is_made() {
        for xml in ["<domain/>", "<domain><features/></domain>"] {
            let edit = Edit::new(Part::all("features/acpi"), ["<acpi/>"]);
            assert!(
                Definition::parse(xml).unwrap().edited(&[edit]).unwrap().has_acpi,
                "{xml}"
            );
        }
    }
}
