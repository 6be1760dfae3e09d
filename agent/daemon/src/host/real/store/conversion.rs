//! Makes a raw or qcow2 file of an image that was published as something else. Its digest has been checked by now.
//!
//! ```text
//! tar, OVA or box ──> its one disk ──> VMDK, VHDX, VHD or VDI ──> qcow2
//!                     archive          vmdk                       qemu-img
//! ```
//!
//! `qemu-img` is always told the format, is told to open no backing file, and gets only files that Hostler has named.

use std::fs::File;
use std::io;
use std::path::Path;

use hostler_core::record::Shelf;
use hostler_core::units::Size;
use serde_json::json;

use super::archive::{self, Unpacked};
use super::delivery::Incoming;
use super::shelves::Shelves;
use super::transfer::{self, Transfer};
use super::{content, vmdk};
use crate::host::contract::Progress;
use crate::host::real::bounded::FILE_LIMIT;
use crate::host::real::header::{self, Content};
use crate::host::real::scratch::Temporary;
use crate::host::real::tool::{COPY_LIMIT, Tool};
use crate::sync::blocking;

/// Where the footer of a VHD, of which all but fixed ones begin with a copy, has the disk's type.
const VHD_TYPE: std::ops::Range<usize> = 60..64;
const VHD_DIFFERENCING: [u8; 4] = 4_u32.to_be_bytes();

pub struct Converter {
    pub shelves: Shelves,
    /// Of all that an archive holds, and of the disk that a guest sees.
    pub largest_file: Size,
}

impl Converter {
    /// `None` if the file needs no conversion, or is of no kind that is converted.
    pub async fn convert(&self, incoming: &Incoming, progress: Progress) -> io::Result<Option<Incoming>> {
        let supplied = incoming.file.path();
        let start = first_bytes(supplied).await?;
        let converted = if Content::of(&start) == Content::Tar {
            Some(self.disk_in_archive(supplied, progress.clone()).await?)
        } else {
            vmdk::check_stands_alone(supplied).await?;
            self.to_qcow2(supplied).await?
        };
        let Some(file) = converted else {
            return Ok(None);
        };
        let path = file.path().to_owned();
        let hash = move |transfer: Transfer| content::digest_of_file(&path, &transfer);
        Ok(Some(Incoming {
            sha256: transfer::run(progress, hash).await?,
            supplied: incoming.supplied.clone(),
            file,
        }))
    }

    async fn disk_in_archive(&self, path: &Path, progress: Progress) -> io::Result<Temporary> {
        let (path, shelves, limit) = (path.to_owned(), self.shelves.clone(), self.largest_file);
        let unpack = move |transfer: Transfer| archive::unpack(&path, &shelves, limit, &transfer);
        let Unpacked { disk, extents } = transfer::run(progress, unpack).await?;
        if extents.is_empty() {
            vmdk::check_stands_alone(disk.path()).await?;
        }
        let converted = self.to_qcow2(disk.path()).await;
        for extent in extents {
            extent.remove().await;
        }
        let Some(converted) = converted? else {
            return Ok(disk);
        };
        disk.remove().await;
        Ok(converted)
    }

    /// `None` if the file is in no format that is converted.
    async fn to_qcow2(&self, path: &Path) -> io::Result<Option<Temporary>> {
        let start = first_bytes(path).await?;
        let content = Content::of(&start);
        let driver = match content {
            Content::Vmdk => "vmdk",
            Content::Vhdx => "vhdx",
            Content::Vdi => "vdi",
            // QEMU would read it as if its parent held only zeros. It refuses the same of a VHDX and a VDI itself.
            Content::Vhd if start.get(VHD_TYPE) == Some(&VHD_DIFFERENCING[..]) => {
                return Err(io::Error::other(
                    "it is a differencing VHD, which depends on another file; merge it with its parent first",
                ));
            }
            Content::Vhd => "vpc",
            _ => return Ok(None),
        };
        let mut options = json!({ "driver": driver, "file": { "driver": "file", "filename": path } });
        if content == Content::Vmdk {
            options["backing"] = serde_json::Value::Null;
        }
        let source = format!("json:{options}");
        let unreadable = |error| {
            io::Error::other(format!(
                "it is a {} file that cannot be converted ({error})",
                content.name()
            ))
        };

        let info = Tool::new("qemu-img").args(["info", "--output=json", &source]);
        let info = info.run(FILE_LIMIT).await.map_err(unreadable)?;
        let size = serde_json::from_str::<serde_json::Value>(&info)?["virtual-size"].as_u64();
        let size = size.ok_or_else(|| io::Error::other("qemu-img does not tell its size"))?;
        if size == 0 {
            return Err(io::Error::other("it is empty"));
        }
        content::check_length(size, self.largest_file)?;

        let shelves = self.shelves.clone();
        let target = blocking(move || shelves.new_file(Shelf::Images)).await?;
        let target = Temporary::file(target.into_temp_path());
        let convert = Tool::new("qemu-img").args(["convert", "-O", "qcow2", &source]);
        convert.arg(target.path()).run(COPY_LIMIT).await.map_err(unreadable)?;
        Ok(Some(target))
    }
}

async fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let path = path.to_owned();
    blocking(move || header::first_bytes(File::open(path)?)).await
}
