//! An XML element that can be built, or copied from a definition and changed. Every value is escaped when it is written.

use std::fmt::{self, Display};

use quick_xml::escape::escape;
use roxmltree::{Document, Node};

use super::error::XmlError;

/// It has no `Debug`, since it may hold a console password.
#[derive(Clone, PartialEq)]
pub struct Element {
    name: String,
    attributes: Vec<(String, String)>,
    text: String,
    children: Vec<Element>,
    /// Comments and the children of other namespaces, as they were written.
    foreign: String,
}

pub fn element(name: &str) -> Element {
    Element {
        name: name.to_owned(),
        attributes: Vec::new(),
        text: String::new(),
        children: Vec::new(),
        foreign: String::new(),
    }
}

/// Building.
impl Element {
    pub fn parse(xml: &str) -> Result<Self, XmlError> {
        Ok(Self::copy_of(Document::parse(xml)?.root_element()))
    }

    fn copy_of(node: Node) -> Self {
        let xml = node.document().input_text();
        let mut copy = element(node.tag_name().name());
        for attribute in node.attributes() {
            let name = xml[attribute.range_qname()].to_owned();
            copy.attributes.push((name, attribute.value().to_owned()));
        }
        let inherited = node.parent_element();
        for namespace in node.namespaces() {
            let is_new = inherited.is_none_or(|parent| parent.lookup_namespace_uri(namespace.name()).is_none());
            if let Some(prefix) = namespace.name().filter(|_| is_new) {
                copy.set(&format!("xmlns:{prefix}"), namespace.uri());
            }
        }
        let is_leaf = !node.children().any(|child| child.is_element());
        for child in node.children() {
            if child.is_element() && child.tag_name().namespace().is_none() {
                copy.children.push(Self::copy_of(child));
            } else if !child.is_text() {
                copy.foreign += &xml[child.range()];
            } else if is_leaf {
                copy.text += child.text().unwrap_or_default();
            }
        }
        copy
    }

    pub fn attr(mut self, name: &str, value: impl Display) -> Self {
        self.set(name, value);
        self
    }

    pub fn attr_if(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.set_or_unset(name, value);
        self
    }

    pub fn text(mut self, text: impl Display) -> Self {
        self.set_text(text);
        self
    }

    pub fn child(mut self, child: Self) -> Self {
        self.push(child);
        self
    }

    pub fn children(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }
}

/// Reading. A path is such as `cpu/numa`.
impl Element {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn content(&self) -> &str {
        &self.text
    }

    pub fn get(&self, attribute: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(name, _)| name == attribute)?;
        Some(value)
    }

    pub fn has(&self, attribute: &str, value: &str) -> bool {
        self.get(attribute) == Some(value)
    }

    pub fn number(&self, attribute: &str) -> Option<u64> {
        self.get(attribute)?.parse().ok()
    }

    pub fn elements(&self) -> impl Iterator<Item = &Self> {
        self.children.iter()
    }

    pub fn first(&self, path: &str) -> Option<&Self> {
        path.split('/')
            .try_fold(self, |parent, name| parent.elements().find(|child| child.name == name))
    }

    pub fn all(&self, path: &str) -> Vec<&Self> {
        let (parent, name) = match path.rsplit_once('/') {
            Some((parent, name)) => (self.first(parent), name),
            None => (Some(self), path),
        };
        let children = parent.into_iter().flat_map(Self::elements);
        children.filter(|child| child.name == name).collect()
    }

    pub fn value(&self, path: &str, attribute: &str) -> Option<&str> {
        self.first(path)?.get(attribute)
    }
}

/// Changing.
impl Element {
    pub fn set(&mut self, attribute: &str, value: impl Display) {
        match self.attributes.iter_mut().find(|(name, _)| name == attribute) {
            Some((_, old)) => *old = value.to_string(),
            None => self.attributes.push((attribute.to_owned(), value.to_string())),
        }
    }

    pub fn unset(&mut self, attributes: &[&str]) {
        self.attributes.retain(|(name, _)| !attributes.contains(&name.as_str()));
    }

    pub fn set_or_unset(&mut self, attribute: &str, value: Option<impl Display>) {
        match value {
            Some(value) => self.set(attribute, value),
            None => self.unset(&[attribute]),
        }
    }

    pub fn set_text(&mut self, text: impl Display) {
        self.text = text.to_string();
    }

    pub fn elements_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        self.children.iter_mut()
    }

    pub fn first_mut(&mut self, path: &str) -> Option<&mut Self> {
        path.split('/').try_fold(self, |parent, name| {
            parent.children.iter_mut().find(|child| child.name == name)
        })
    }

    pub fn all_mut(&mut self, path: &str) -> Vec<&mut Self> {
        let (parent, name) = match path.rsplit_once('/') {
            Some((parent, name)) => (self.first_mut(parent), name),
            None => (Some(self), path),
        };
        let children = parent.into_iter().flat_map(Self::elements_mut);
        children.filter(|child| child.name == name).collect()
    }

    /// The first child of that name, which is added if there is none.
    pub fn ensure(&mut self, name: &str) -> &mut Self {
        let found = self.children.iter().position(|child| child.name == name);
        let index = found.unwrap_or(self.children.len());
        if found.is_none() {
            self.push(element(name));
        }
        &mut self.children[index]
    }

    /// Adds or removes a child such as `<readonly/>`.
    pub fn set_flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.ensure(name);
        } else {
            self.remove(&[name]);
        }
    }

    pub fn push(&mut self, child: Self) {
        self.children.push(child);
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.remove_where(|child| names.contains(&child.name()));
    }

    pub fn remove_where(&mut self, holds: impl Fn(&Self) -> bool) {
        self.children.retain(|child| !holds(child));
    }

    /// Removes the children of that name, and returns them.
    pub fn take(&mut self, name: &str) -> Vec<Self> {
        self.children.extract_if(.., |child| child.name == name).collect()
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        for (name, value) in &self.attributes {
            write!(f, " {name}='{}'", escape_white_space(&escape(value.as_str())))?;
        }
        if self.text.is_empty() && self.children.is_empty() && self.foreign.is_empty() {
            return f.write_str("/>");
        }
        write!(f, ">{}", escape(self.text.as_str()))?;
        for child in &self.children {
            write!(f, "{child}")?;
        }
        write!(f, "{}</{}>", self.foreign, self.name)
    }
}

/// In an attribute, a parser would read each of these as a space.
pub fn escape_white_space(value: &str) -> String {
    value
        .replace('\t', "&#9;")
        .replace('\n', "&#10;")
        .replace('\r', "&#13;")
}
