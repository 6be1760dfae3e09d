//! Builds the request of each command that changes one workspace. Bad input fails here, before any connection.

use std::collections::BTreeSet;

use hostler_api::{Submission, v1};
use hostler_core::names::{LabelKey, Line};
use hostler_core::problem::Invalid;
use hostler_core::spec::{DiskSpec, ImageSource};

use crate::args;
use crate::input::{secrets, spec};

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

pub fn start(args: &args::Start) -> Result<v1::StartRequest, Invalid> {
    let (force, never_force, timeout) = args.shutdown.fields();
    Ok(v1::StartRequest {
        name: args.name.to_string(),
        secrets: secrets::read(&args.secrets, |name| std::env::var_os(name))?,
        spec: args.spec.as_deref().map(spec::load).transpose()?,
        rebuild_key: args.rebuild_key.clone().unwrap_or_default(),
        force,
        never_force,
        timeout,
        ..Default::default()
    })
}

pub fn update(args: &args::Update) -> Result<v1::UpdateRequest, Invalid> {
    let (force, never_force, timeout) = args.shutdown.fields();
    let request = v1::UpdateRequest {
        name: args.name.to_string(),
        spec: args.spec.as_deref().map(spec::load).transpose()?,
        unset: args.unset.clone(),
        force,
        never_force,
        timeout,
        ..Default::default()
    };
    Submission::try_from(&request)?;
    Ok(request)
}

pub fn restart(args: &args::Restart) -> v1::RestartRequest {
    let (force, never_force, timeout) = args.shutdown.fields();
    v1::RestartRequest {
        name: args.name.to_string(),
        force,
        never_force,
        timeout,
        ..Default::default()
    }
}

pub fn stop(args: &args::Stop) -> v1::StopRequest {
    let (force, never_force, timeout) = args.shutdown.fields();
    let (name, hibernate, if_exists) = (args.name.to_string(), args.hibernate, args.if_exists);
    v1::StopRequest {
        name,
        hibernate,
        if_exists,
        force,
        never_force,
        timeout,
        ..Default::default()
    }
}

pub fn rebuild(args: &args::Rebuild) -> Result<v1::RebuildRequest, Invalid> {
    let (force, never_force, timeout) = args.shutdown.fields();
    let spec = match (&args.spec, &args.image) {
        (Some(path), _) => Some(spec::load(path)?),
        (_, Some(ImageSource::Url(_))) if args.image_sha256.is_none() => {
            return Err(Invalid::new("a URL needs --image-sha256"));
        }
        (_, Some(_)) => Some(v1::Spec {
            image: text(&args.image),
            image_sha256: text(&args.image_sha256),
            ..Default::default()
        }),
        (None, None) => None,
    };
    Ok(v1::RebuildRequest {
        name: args.name.to_string(),
        spec,
        force,
        never_force,
        timeout,
        ..Default::default()
    })
}

pub fn rollback(args: &args::Rollback) -> v1::RollbackRequest {
    let (force, never_force, timeout) = args.shutdown.fields();
    v1::RollbackRequest {
        name: args.name.to_string(),
        force,
        never_force,
        timeout,
        ..Default::default()
    }
}

pub fn delete(args: &args::Delete) -> v1::DeleteRequest {
    let (force, never_force, timeout) = args.shutdown.fields();
    let (name, delete_disks, keep_disks) = (args.name.to_string(), args.delete_disks, args.keep_disks);
    v1::DeleteRequest {
        name,
        delete_disks,
        keep_disks,
        force,
        never_force,
        timeout,
        ..Default::default()
    }
}

pub fn attach_disk(args: &args::AttachDisk) -> Result<v1::AttachDiskRequest, Invalid> {
    let expect = v1::DiskExpectation {
        fs_type: text(&args.expect_fs_type),
        fs_uuid: text(&args.expect_fs_uuid),
        size: text(&args.expect_size),
        mount: text(&args.expect_mount),
    };
    // A flag that is left out is omitted, not false, so that a repeat keeps what was recorded.
    let disk = v1::DiskSpec {
        serial: args.serial.to_string(),
        size: text(&args.size),
        path: text(&args.path),
        format: text(&args.format),
        target: text(&args.target),
        bus: text(&args.bus),
        read_only: args.read_only.then_some(true),
        cache: text(&args.cache),
        discard: args.discard,
        keep_owner: args.keep_owner.then_some(true),
        expect: Some(expect).filter(|expect| *expect != Default::default()),
    };
    DiskSpec::try_from(&disk)?;
    let name = args.name.to_string();
    Ok(v1::AttachDiskRequest {
        name,
        disk: Some(disk),
        next_boot: args.next_boot,
        ..Default::default()
    })
}

pub fn detach_disk(args: &args::DetachDisk) -> v1::DetachDiskRequest {
    let (name, serial) = (args.name.to_string(), args.serial.to_string());
    v1::DetachDiskRequest {
        name,
        serial,
        next_boot: args.next_boot,
        delete_disk: args.delete_disk,
        force: args.force,
        ..Default::default()
    }
}

pub fn resize_disk(args: &args::ResizeDisk) -> v1::ResizeDiskRequest {
    let (name, serial, size) = (args.name.to_string(), args.serial.to_string(), args.size.to_string());
    v1::ResizeDiskRequest {
        name,
        serial,
        size,
        ..Default::default()
    }
}

pub fn label(args: &args::Label) -> Result<v1::LabelRequest, Invalid> {
    let mut request = v1::LabelRequest {
        name: args.name.to_string(),
        ..Default::default()
    };
    let mut named = BTreeSet::new();
    for edit in &args.edits {
        let (key, value) = match (edit.split_once('='), edit.strip_suffix('-')) {
            (Some((key, value)), _) => (key, Some(value.parse::<Line>()?)),
            (None, Some(key)) => (key, None),
            (None, None) => {
                return Err(Invalid::new(format!(
                    "write {edit}=VALUE to set the label, or {edit}- to remove it"
                )));
            }
        };
        if !named.insert(key.parse::<LabelKey>()?) {
            return Err(Invalid::new(format!("the label `{key}` is given twice")));
        }
        match value {
            Some(value) => request.set.extend([(key.to_owned(), value.to_string())]),
            None => request.remove.push(key.to_owned()),
        }
    }
    Ok(request)
}

pub fn adopt(args: &args::Named) -> v1::AdoptRequest {
    v1::AdoptRequest {
        name: args.name.to_string(),
        ..Default::default()
    }
}

pub fn release(args: &args::Named) -> v1::ReleaseRequest {
    v1::ReleaseRequest {
        name: args.name.to_string(),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::{Cli, Command};

    fn parse(line: &str) -> Command {
        Cli::try_parse_from(["hostler"].into_iter().chain(line.split(' ')))
            .unwrap()
            .command
    }

    #[test]
    fn a_value_may_hold_an_equals_sign_or_end_in_a_dash() {
        let edit = |edits: &str| match parse(&format!("label dev {edits}")) {
            Command::Label(args) => label(&args),
            _ => unreachable!(),
        };
        let request = edit("a=x=y- b- c=").unwrap();
        assert_eq!(
            request.set,
            [("a".into(), "x=y-".into()), ("c".into(), String::new())].into()
        );
        assert_eq!(request.remove, ["b"]);
        assert!(edit("a").is_err() && edit("a=1 a-").is_err());
    }

    #[test]
    fn disk_flags_that_are_left_out_are_omitted() {
        let line = "attach-disk dev --serial db --path /d --format RAW --discard=false --expect-size 1.25T";
        let Command::AttachDisk(args) = parse(line) else {
            unreachable!()
        };
        let disk = attach_disk(&args).unwrap().disk.unwrap();
        assert_eq!(
            (disk.format.as_deref(), disk.discard, disk.read_only),
            (Some("raw"), Some(false), None)
        );
        assert_eq!(
            disk.expect,
            Some(v1::DiskExpectation {
                size: Some("1280GiB".into()),
                ..Default::default()
            })
        );
    }

    #[test]
    fn a_new_image_changes_no_other_key() {
        let Command::Rebuild(args) = parse("rebuild dev --image next --timeout 2m") else {
            unreachable!()
        };
        let request = rebuild(&args).unwrap();
        assert_eq!(
            request.spec,
            Some(v1::Spec {
                image: Some("next".into()),
                ..Default::default()
            })
        );
        assert_eq!(request.timeout.unwrap().seconds, 120);
    }
}
