//! What a file or folder of the fake host holds.

use std::sync::Arc;

use hostler_core::facts::Filesystem;
use hostler_core::names::{Digest, HostPath};
use hostler_core::spec::Format;
use hostler_core::units::Size;

use crate::behaviour::Behaviour;

/// How a file came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Folder,
    /// A test put it there.
    Foreign,
    Root,
    DataDisk,
    /// A seed, a secrets CD or an Ignition config.
    Medium,
    /// An image or an ISO on its shelf.
    Stored,
    Upload,
    ConsoleLog,
    Nvram,
    /// Of the firmware's state, or of a disk that is in no chain.
    Copy,
    Description,
}

/// A file or a folder. A few bytes stand for the whole of a disk, and give it its digest.
#[derive(Clone, Debug, PartialEq)]
pub struct FakeFile {
    role: Role,
    bytes: Arc<[u8]>,
    format: Format,
    size: Size,
    /// Where on the disk `bytes` lie. The rest of the disk is read from the backing file.
    offset: usize,
    is_read_only: bool,
    backing: Option<HostPath>,
    filesystems: Vec<Filesystem>,
    guest: Behaviour,
}

impl FakeFile {
    /// The size that a guest sees of an [`image`](Self::image).
    pub const IMAGE_SIZE: Size = Size::mib(64);

    pub fn folder() -> Self {
        Self::with_bytes([]).in_role(Role::Folder)
    }

    /// A plain file, such as an ISO. It is as large as `bytes`.
    pub fn with_bytes(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self {
            role: Role::Foreign,
            bytes: bytes.into(),
            format: Format::Raw,
            size: Size(bytes.len() as u64),
            offset: 0,
            is_read_only: false,
            backing: None,
            filesystems: Vec::new(),
            guest: Behaviour::default(),
        }
    }

    /// A raw image with a healthy guest. Its digest is that of `marker`, so two images need two markers.
    pub fn image(marker: &str) -> Self {
        Self::with_bytes(marker).with_size(Self::IMAGE_SIZE)
    }

    /// A disk that nothing has written to.
    pub fn blank_disk(format: Format, size: Size) -> Self {
        Self::with_bytes([]).with_format(format).with_size(size)
    }

    /// A raw disk that one ext4 filesystem fills.
    pub fn ext4_disk(uuid: &str) -> Self {
        let filesystem = Filesystem {
            partition: Some(0),
            fs_type: Some("ext4".to_owned()),
            uuid: Some(uuid.to_owned()),
            label: None,
        };
        Self {
            filesystems: vec![filesystem],
            ..Self::image(uuid)
        }
    }

    /// A qcow2 file on top of the file at `backing`, whose guest it boots.
    #[track_caller]
    pub fn overlay(backing: &str) -> Self {
        Self {
            backing: Some(backing.parse().expect("an absolute path")),
            ..Self::blank_disk(Format::Qcow2, Self::IMAGE_SIZE)
        }
    }

    #[must_use]
    pub fn with_size(self, size: Size) -> Self {
        Self { size, ..self }
    }

    #[must_use]
    pub fn with_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Every root that is made from this image boots a guest that behaves so.
    #[must_use]
    pub fn with_guest(self, guest: Behaviour) -> Self {
        Self { guest, ..self }
    }

    pub(crate) fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn is_folder(&self) -> bool {
        self.role == Role::Folder
    }

    /// For a disk, its marker and then all that guests have written. For a medium, its label and its files.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Of this file alone, without its backing file.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.bytes)
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// The size that a guest sees.
    pub fn size(&self) -> Size {
        self.size
    }

    pub fn backing(&self) -> Option<&HostPath> {
        self.backing.as_ref()
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// The bytes by which a backup has this qcow2 file. They name no backing file.
    pub fn exported(&self) -> Vec<u8> {
        let header = format!("qcow2 {} {}\n", self.size.0, self.offset);
        [header.as_bytes(), &self.bytes].concat()
    }

    /// The qcow2 file that was [`exported`](Self::exported) as these bytes.
    pub(crate) fn imported(&self) -> Option<Self> {
        let text = self.text();
        let (header, data) = text.strip_prefix("qcow2 ")?.split_once('\n')?;
        let (size, offset) = header.split_once(' ')?;
        Some(Self {
            offset: offset.parse().ok()?,
            ..Self::with_bytes(data)
                .with_format(Format::Qcow2)
                .with_size(Size(size.parse().ok()?))
        })
    }

    /// One file that holds `contents`, which is all that a guest sees.
    pub(crate) fn flattened(&self, contents: &[u8], size: Size) -> Self {
        Self {
            bytes: contents.into(),
            format: Format::Qcow2,
            size,
            offset: 0,
            backing: None,
            is_read_only: false,
            ..self.clone()
        }
    }

    pub(crate) fn set_backing(&mut self, backing: Option<HostPath>) {
        self.backing = backing;
    }

    pub(crate) fn set_read_only(&mut self, is_read_only: bool) {
        self.is_read_only = is_read_only;
    }

    /// Turns what a guest sees of the backing file into what it sees of this one.
    pub(crate) fn lay_over(&self, disk: &mut Vec<u8>) {
        let end = self.offset + self.bytes.len();
        disk.resize(disk.len().max(end), 0);
        disk[self.offset..end].copy_from_slice(&self.bytes);
    }

    /// Writes as to a disk. The bytes must touch or overlap those that the file has.
    pub(crate) fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        if self.is_blank() {
            self.offset = offset;
        }
        let start = offset - self.offset;
        let rest = self.bytes.get(start + bytes.len()..).unwrap_or_default();
        self.bytes = [&self.bytes[..start], bytes, rest].concat().into();
    }

    /// Takes the data and the size of a layer that is built on this one.
    pub(crate) fn absorb(&mut self, layer: &Self) {
        if !layer.is_blank() {
            self.write_at(layer.offset, &layer.bytes);
        }
        self.grow_to(layer.size);
    }

    pub(crate) fn filesystems(&self) -> &[Filesystem] {
        &self.filesystems
    }

    pub(crate) fn guest(&self) -> Behaviour {
        self.guest
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.bytes = [&self.bytes, bytes].concat().into();
        self.size = self.size.max(Size(self.bytes.len() as u64));
    }

    pub(crate) fn grow_to(&mut self, size: Size) {
        self.size = self.size.max(size);
    }
}
