//! What was released in the proto files, the spec, the WIT and the Terraform module is still there.

use std::fs;
use std::process::Command;

use hostler_core::problem::Invalid;
use hostler_core::spec::read::{self, Files, Syntax};
use hostler_gates::{Surface, released_samples, repository};

const IGNITION: &str = r#"{"ignition": {"version": "3.3.0"}}"#;

fn text_of(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[test]
fn the_proto_files_break_no_released_client() {
    let output = Command::new(repository().join("scripts/check-proto")).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Every file holds an Ignition config, which as JSON also suits each key of cloud-init.
struct AnyFile;

impl Files for AnyFile {
    fn read(&self, _path: &str) -> Result<Vec<u8>, Invalid> {
        Ok(IGNITION.into())
    }

    fn butane(&self, _text: &[u8], _path: Option<&str>) -> Result<String, Invalid> {
        Ok(IGNITION.into())
    }
}

#[test]
fn every_released_spec_key_and_keyword_is_still_accepted() {
    for sample in released_samples("specs.txt") {
        if let Err(error) = read::from_bytes(sample.as_bytes(), Some(Syntax::Toml), &AnyFile) {
            panic!("a released spec is refused: {error}\n{sample}");
        }
    }
}

/// A frozen plugin covers every function and type. A world's name is in no binary, only in a plugin's source.
#[test]
fn every_released_wit_world_is_still_there() {
    let mut surface = Surface::default();
    for line in text_of("wit/plugin.wit").lines() {
        if let Some(declaration) = line.strip_prefix("world ") {
            let name = declaration.split_whitespace().next().unwrap();
            surface.offer(format!("world {name}"));
        }
    }
    surface.assert_keeps_released("wit-worlds.txt");
}

/// A block at the top of a Terraform file. `tofu fmt` gives each a layout that can be read line by line.
struct Block {
    /// Such as `variable "name"`.
    header: String,
    /// Its own attributes, as `type = string`.
    attributes: Vec<String>,
}

fn blocks(text: &str) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    for line in text.lines() {
        let indentation = line.len() - line.trim_start().len();
        if let (0, Some(header)) = (indentation, line.strip_suffix(" {")) {
            blocks.push(Block {
                header: header.to_owned(),
                attributes: Vec::new(),
            });
        } else if let (2, Some(block)) = (indentation, blocks.last_mut()) {
            let words: Vec<&str> = line.split_whitespace().collect();
            block.attributes.push(words.join(" "));
        }
    }
    blocks
}

impl Block {
    fn attribute(&self, name: &str) -> Option<&String> {
        let start = format!("{name} = ");
        self.attributes.iter().find(|line| line.starts_with(&start))
    }
}

#[test]
fn every_released_variable_and_output_of_the_terraform_module_is_still_there() {
    let mut surface = Surface::default();
    surface.offer("module");
    for variable in blocks(&text_of("examples/terraform/modules/workspace/variables.tf")) {
        let header = &variable.header;
        surface.offer(header);
        for name in ["type", "default"] {
            if let Some(attribute) = variable.attribute(name) {
                surface.offer(format!("{header} has {attribute}"));
            }
        }
        if variable.attribute("default").is_none() {
            surface.demand(&["module"], &format!("the module needs {header}"));
        }
    }
    for output in blocks(&text_of("examples/terraform/modules/workspace/outputs.tf")) {
        surface.offer(output.header);
    }
    surface.assert_keeps_released("terraform-module.txt");
}
