//! Changes a definition by replacing byte ranges of its text, so that everything else stays exactly as it was.

use std::ops::Range;

use roxmltree::{Document, Node};

use super::element::{Find, element};
use super::{Definition, XmlError};
use crate::names::{HostPath, Sensitive};
use crate::spec::Format;

/// The elements that an edit is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// Such as `vcpu` or `devices/interface`.
    path: String,
    /// Narrows it to the elements where `(child, attribute, value)` holds. An empty child is the element itself.
    only: Option<(String, String, String)>,
}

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
            only: Some((String::new(), "type".to_owned(), kind.to_owned())),
        }
    }

    pub fn drive(target: &str) -> Self {
        Self {
            path: "devices/disk".to_owned(),
            only: Some(("target".to_owned(), "dev".to_owned(), target.to_owned())),
        }
    }

    /// The path, and the child, attribute and value that narrow it.
    pub fn into_parts(self) -> (String, Option<(String, String, String)>) {
        let Self { path, only } = self;
        (path, only)
    }

    /// The reverse of [`Part::into_parts`].
    pub fn restore(path: String, only: Option<(String, String, String)>) -> Self {
        Self { path, only }
    }

    fn find<'a, 'x>(&self, domain: Node<'a, 'x>) -> Vec<Node<'a, 'x>> {
        let mut nodes = domain.all(&self.path);
        if let Some((child, attribute, value)) = &self.only {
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
        Ok(spliced(xml, 0..xml.len(), splices))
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

/// Sets an attribute to a value that needs no escaping.
fn set_attribute(node: Node, name: &str, value: &str) -> Splice {
    let after_name = node.range().start + 1 + node.tag_name().name().len();
    match node.attribute_node(name) {
        Some(attribute) => (attribute.range(), format!("{name}='{value}'")),
        None => (after_name..after_name, format!(" {name}='{value}'")),
    }
}

/// The text of `xml` in `range`, with each splice's range replaced.
fn spliced(xml: &str, range: Range<usize>, mut splices: Vec<Splice>) -> String {
    splices.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut text, mut position) = (String::new(), range.start);
    for (cut, new) in splices {
        text += &xml[position..cut.start];
        text += &new;
        position = cut.end;
    }
    text + &xml[position..range.end]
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

    /// The text of each element of `part`.
    pub fn elements(&self, part: &Part) -> Result<Vec<String>, XmlError> {
        let document = Document::parse(self.xml())?;
        Ok(part
            .find(document.root_element())
            .iter()
            .map(|node| self.xml()[node.range()].to_owned())
            .collect())
    }

    fn rewritten(&self, part: &Part, splices: impl FnOnce(Node) -> Vec<Splice>) -> Result<String, XmlError> {
        let document = Document::parse(self.xml())?;
        let node = part.find(document.root_element()).into_iter().next();
        let node = node.ok_or_else(|| XmlError(format!("it lacks the `{}` to change", part.path)))?;
        Ok(spliced(self.xml(), node.range(), splices(node)))
    }

    /// The drive's element with another file, or none. Its address, boot order and all else stay.
    pub fn drive_with_file(&self, target: &str, file: Option<(&HostPath, Format)>) -> Result<String, XmlError> {
        self.rewritten(&Part::drive(target), |disk| {
            let format = file.map_or(Format::Raw, |(_, format)| format);
            let mut added = file
                .map(|(path, _)| element("source").attr("file", path).to_string())
                .unwrap_or_default();
            let mut splices = vec![set_attribute(disk, "type", "file")];
            match disk.first("driver") {
                Some(driver) => splices.push(set_attribute(driver, "type", format.as_str())),
                None => added += &element("driver").attr("name", "qemu").attr("type", format).to_string(),
            }
            let stale = ["source", "backingStore", "auth", "encryption"]
                .into_iter()
                .flat_map(|name| disk.all(name));
            splices.extend(stale.map(|node| (node.range(), String::new())));
            splices.extend(
                disk.first("target")
                    .and_then(|t| t.attribute_node("tray"))
                    .map(|a| (a.range(), String::new())),
            );
            splices.push(append(disk, &added));
            splices
        })
    }

    /// `new`, a disk's element, at the address and in the boot order that the drive has now.
    pub fn drive_in_place_of(&self, target: &str, new: &str) -> Result<String, XmlError> {
        let (old, fresh) = (Document::parse(self.xml())?, Document::parse(new)?);
        let kept: String = (Part::drive(target).find(old.root_element()).iter())
            .flat_map(|disk| ["address", "boot"].map(|name| (name, disk.first(name))))
            .filter_map(|(name, node)| node.filter(|_| fresh.root_element().first(name).is_none()))
            .map(|node| &self.xml()[node.range()])
            .collect();
        Ok(spliced(new, 0..new.len(), vec![append(fresh.root_element(), &kept)]))
    }

    /// The `<vcpu>` element with another count. Its placement and pinning stay.
    pub(super) fn vcpu_with_count(&self, count: u32) -> Result<String, XmlError> {
        self.rewritten(&Part::all("vcpu"), |vcpu| {
            let current = vcpu
                .attribute_node("current")
                .map(|attribute| (attribute.range(), String::new()));
            let text = vcpu
                .children()
                .find(Node::is_text)
                .map(|text| (text.range(), count.to_string()));
            current
                .into_iter()
                .chain([text.unwrap_or_else(|| append(vcpu, &count.to_string()))])
                .collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOREIGN: &str = "<domain type='kvm' xmlns:x='urn:x'>\n  <!-- theirs -->\n  <vcpu cpuset='1-3' current='1'>2</vcpu>\n  \
        <x:vcpu>7</x:vcpu>\n  <devices>\n    <disk type='volume' device='disk'><driver name='qemu' io='native'/>\
        <source pool='p' volume='v'/><backingStore/><target dev='vda' bus='virtio'/><boot order='1'/></disk>\n    \
        <hostdev mode='subsystem'/>\n  </devices>\n</domain>";

    #[test]
    fn an_edit_and_its_inverse_leave_the_text_as_it_was() {
        let before = Definition::parse(FOREIGN).unwrap();
        let path = "/a/b&'c\"<.qcow2".parse().unwrap();
        let edits = [
            Edit::new(Part::all("vcpu"), before.vcpu_with_count(4)),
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
        for kept in ["cpuset='1-3'", "io='native'", "<x:vcpu>7</x:vcpu>", "<!-- theirs -->"] {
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
