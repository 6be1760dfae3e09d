//! Reads a crate's source, and notes what each module defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, UseTree};

/// The names in a path, such as `output` and `table`. A module's own path is empty for the crate's root.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// The names of its own items.
    pub defines: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub imports: BTreeMap<String, Segments>,
    /// The paths before each `::*`.
    pub globs: Vec<Segments>,
    /// Every path in it, as it is written.
    pub mentions: Vec<Segments>,
}

/// The modules of the crate that begins at `root_file`, by path. Code that is only for tests is left out.
pub fn read_crate(root_file: &Path) -> BTreeMap<Segments, Module> {
    let mut modules = BTreeMap::new();
    let folder = root_file.parent().unwrap();
    read_module(&mut modules, Vec::new(), &parse(root_file), folder);
    modules
}

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()));
    syn::parse_file(&text).unwrap().items
}

/// `folder` holds the files of the module's children.
fn read_module(modules: &mut BTreeMap<Segments, Module>, path: Segments, items: &[Item], folder: &Path) {
    let mut module = Module::default();
    for item in items {
        match item {
            Item::Mod(child) => read_child(modules, &path, child, folder),
            _ => module.visit_item(item),
        }
    }
    modules.insert(path, module);
}

fn read_child(modules: &mut BTreeMap<Segments, Module>, parent: &Segments, child: &ItemMod, folder: &Path) {
    if is_only_for_tests(&child.attrs) {
        return;
    }
    let name = child.ident.to_string();
    let folder = folder.join(&name);
    let path = [parent.as_slice(), &[name]].concat();
    match &child.content {
        Some((_, items)) => read_module(modules, path, items, &folder),
        None if folder.join("mod.rs").exists() => read_module(modules, path, &parse(&folder.join("mod.rs")), &folder),
        None => read_module(modules, path, &parse(&folder.with_extension("rs")), &folder),
    }
}

fn is_only_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
    })
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
            }
            UseTree::Glob(_) => {
                self.globs.push(path.clone());
                self.mentions.push(path);
            }
            UseTree::Name(leaf) => {
                if leaf.ident != "self" {
                    path.push(leaf.ident.to_string());
                }
                self.add_import(path.last().unwrap().clone(), path);
            }
            UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                self.add_import(leaf.rename.to_string(), path);
            }
        }
    }

    fn add_import(&mut self, name: String, path: Segments) {
        self.imports.insert(name, path.clone());
        self.mentions.push(path);
    }

    /// A single name is a local one, or else one that a `use` has mentioned already.
    fn add_path(&mut self, path: Segments) {
        if path.len() > 1 {
            self.mentions.push(path);
        }
    }
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item(&mut self, item: &'ast Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_only_for_tests(attributes) {
            self.defines.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.add_path(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(in path)` says who may use an item, and imports nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    /// The arguments of a macro or an attribute are not parsed, so a path there is a run of names joined by `::`.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                TokenTree::Ident(name) => self.add_path(std::mem::replace(&mut path, vec![name.to_string()])),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            colons = 0;
        }
        self.add_path(path);
    }
}
