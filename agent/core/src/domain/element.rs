//! Builds XML in which every value is escaped, and finds things in parsed XML.

use std::fmt::{self, Display};

use quick_xml::escape::escape;
use roxmltree::Node;

/// An element under construction.
pub struct Element {
    name: &'static str,
    attributes: String,
    content: String,
}

pub fn element(name: &'static str) -> Element {
    Element {
        name,
        attributes: String::new(),
        content: String::new(),
    }
}

impl Element {
    pub fn attr(mut self, name: &'static str, value: impl Display) -> Self {
        self.attributes += &format!(" {name}='{}'", escape(value.to_string()));
        self
    }

    pub fn attr_if(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |element, value| element.attr(name, value))
    }

    pub fn text(mut self, text: impl Display) -> Self {
        self.content += &escape(text.to_string());
        self
    }

    pub fn child(mut self, child: Self) -> Self {
        self.content += &child.to_string();
        self
    }

    pub fn children(self, children: impl IntoIterator<Item = Self>) -> Self {
        children.into_iter().fold(self, Self::child)
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            attributes,
            content,
        } = self;
        if content.is_empty() {
            write!(f, "<{name}{attributes}/>")
        } else {
            write!(f, "<{name}{attributes}>{content}</{name}>")
        }
    }
}

/// Look-ups among libvirt's own elements, which have no namespace.
pub trait Find<'a, 'x: 'a>: Sized {
    /// The elements at a path such as `devices/disk`. The empty path is this element.
    fn all(self, path: &str) -> Vec<Node<'a, 'x>>;

    fn first(self, path: &str) -> Option<Node<'a, 'x>>;

    fn value(self, path: &str, attribute: &str) -> Option<&'a str> {
        self.first(path)?.attribute(attribute)
    }

    fn content(self, path: &str) -> Option<&'a str> {
        self.first(path)?.text()
    }
}

/// Shows `visit` the elements at `path` in the document's order, until it gives something.
fn walk<'a, 'x, T>(node: Node<'a, 'x>, path: &str, visit: &mut impl FnMut(Node<'a, 'x>) -> Option<T>) -> Option<T> {
    if path.is_empty() {
        return visit(node);
    }
    let (name, rest) = path.split_once('/').unwrap_or((path, ""));
    let named = |child: &Node| child.has_tag_name(name) && child.tag_name().namespace().is_none();
    node.children().filter(named).find_map(|child| walk(child, rest, visit))
}

impl<'a, 'x: 'a> Find<'a, 'x> for Node<'a, 'x> {
    fn all(self, path: &str) -> Vec<Node<'a, 'x>> {
        let mut found = Vec::new();
        walk::<()>(self, path, &mut |node| {
            found.push(node);
            None
        });
        found
    }

    fn first(self, path: &str) -> Option<Node<'a, 'x>> {
        walk(self, path, &mut Some)
    }
}
