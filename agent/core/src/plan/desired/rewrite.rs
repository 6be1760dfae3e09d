//! A persistent definition, with the edits that a plan makes to it. They all go to libvirt in one step.

use crate::domain::setting::Setting;
use crate::domain::{Definition, Edit, Part};
use crate::layers::Layer;
use crate::names::HostPath;
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// libvirt has the domain.
    Existing,
    /// The plan defines the domain.
    New,
    /// The plan is about the record alone, and has an empty definition in place of the domain's.
    None,
}

pub struct Rewrite {
    base: Base,
    original: Definition,
    /// The original once its drives have moved to the overlays of a capture, which a step of its own does first.
    sealed: Option<Definition>,
    current: Definition,
    edits: Vec<Edit>,
    /// What each group of edits is for, as the step's summary lists it.
    purposes: Vec<String>,
    settings: Vec<EditedSetting>,
}

/// A setting that the plan changes, with the parts of the definition that this replaces.
pub struct EditedSetting {
    pub setting: Setting,
    pub parts: Vec<Part>,
}

impl Rewrite {
    pub fn new(base: Base, definition: Definition) -> Self {
        Self {
            base,
            original: definition.clone(),
            sealed: None,
            current: definition,
            edits: Vec::new(),
            purposes: Vec::new(),
            settings: Vec::new(),
        }
    }

    pub fn none() -> Result<Self, Problem> {
        Ok(Self::new(Base::None, Definition::parse("<domain/>")?))
    }

    pub fn edited(mut self, purpose: String, edits: Vec<Edit>) -> Result<Self, Problem> {
        self.current = self.current.edited(&edits)?;
        self.edits.extend(edits);
        self.purposes.push(purpose);
        Ok(self)
    }

    pub fn with_setting(mut self, setting: Setting, value: &str, edits: Vec<Edit>) -> Result<Self, Problem> {
        let parts = edits.iter().map(|edit| edit.part().clone()).collect();
        self.settings.push(EditedSetting { setting, parts });
        self.edited(format!("{setting} {value}"), edits)
    }

    /// Moves the drive that holds the overlay's base to the overlay. That is no part of [`Rewrite::edits`].
    pub fn sealed(mut self, overlay: &Layer) -> Result<Self, Problem> {
        let moved = |definition: &Definition| {
            let edit = definition.move_in_chain(&overlay.base, &overlay.path)?;
            definition.edited(edit.as_slice())
        };
        self.sealed = Some(moved(self.before_edits())?);
        self.current = moved(&self.current)?;
        Ok(self)
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed.is_some()
    }

    /// What the edits are made to, and what their undo returns to.
    pub fn before_edits(&self) -> &Definition {
        self.sealed.as_ref().unwrap_or(&self.original)
    }

    /// A volume that the definition has not had before gets the path that it had when it was last seen.
    #[must_use]
    pub fn with_volume_at(self, target: &str, path: &HostPath) -> Self {
        Self {
            current: self.current.with_volume_at(target, path),
            ..self
        }
    }

    pub fn base(&self) -> Base {
        self.base
    }

    pub fn original(&self) -> &Definition {
        &self.original
    }

    pub fn current(&self) -> &Definition {
        &self.current
    }

    pub fn edits(&self) -> &[Edit] {
        &self.edits
    }

    pub fn settings(&self) -> &[EditedSetting] {
        &self.settings
    }

    pub fn purposes(&self) -> &[String] {
        &self.purposes
    }
}
