//! Finds things in parsed XML.

use roxmltree::Node;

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
