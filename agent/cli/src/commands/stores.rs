//! The commands for the ISO catalogue and the image store.

use hostler_api::v1;
use hostler_core::names::DriveName;

use crate::args::{Globals, Image, Iso};
use crate::change::submit;
use crate::connect::connect;
use crate::failure::Failure;
use crate::output::table::Table;
use crate::output::{self, workspace::artifacts};
use crate::upload::{self, Staged};

fn drive(target: Option<DriveName>) -> String {
    target.map(|target| target.to_string()).unwrap_or_default()
}

fn known_images(reply: &v1::ListImagesResponse) -> Table {
    let rows = reply.known.iter().map(|known| {
        let is_stored = reply.images.iter().any(|image| image.name == known.name);
        [
            (&known.name).into(),
            (&known.user).into(),
            if is_stored { "yes" } else { "no" }.to_owned().into(),
            (&known.url).into(),
        ]
    });
    Table::new(["NAME", "USER", "STORED", "URL"], rows)
}

pub async fn iso(command: Iso, globals: &Globals) -> Result<(), Failure> {
    match command {
        Iso::Put {
            iso,
            source,
            shutdown,
            change,
        } => {
            let (name, (force, never_force, timeout)) = (iso.to_string(), shutdown.fields());
            let Staged { sha256, url } = upload::stage(&source, change.dry_run, globals).await?;
            let request = v1::PutIsoRequest {
                name,
                sha256,
                url,
                force,
                never_force,
                timeout,
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Iso::Rm {
            iso,
            eject,
            shutdown,
            change,
        } => {
            let (name, (force, never_force, timeout)) = (iso.to_string(), shutdown.fields());
            let request = v1::RemoveIsoRequest {
                name,
                eject,
                force,
                never_force,
                timeout,
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Iso::Insert {
            name,
            iso,
            target,
            shutdown,
            change,
        } => {
            let (name, iso, target) = (name.to_string(), iso.to_string(), drive(target));
            let (force, never_force, timeout) = shutdown.fields();
            let request = v1::InsertIsoRequest {
                name,
                iso,
                target,
                force,
                never_force,
                timeout,
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Iso::Eject {
            name,
            target,
            shutdown,
            change,
        } => {
            let (name, target, (force, never_force, timeout)) = (name.to_string(), drive(target), shutdown.fields());
            let request = v1::EjectIsoRequest {
                name,
                target,
                force,
                never_force,
                timeout,
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Iso::Ls => {
            let reply = connect(globals)
                .await?
                .list_isos(v1::ListIsosRequest {})
                .await?
                .into_inner();
            if globals.json {
                output::json(&reply)
            } else {
                output::print(artifacts(&reply.isos).render(0))
            }
        }
    }
}

pub async fn image(command: Image, globals: &Globals) -> Result<(), Failure> {
    match command {
        Image::Put {
            image,
            source,
            proof,
            user,
            format,
            change,
        } => {
            let (sha512, list) = (proof.sha512.as_ref(), proof.checksums.as_deref());
            let request = v1::PutImageRequest {
                name: image.to_string(),
                format: format.map(|format| format.to_string()).unwrap_or_default(),
                user: user.as_deref().unwrap_or_default().to_owned(),
                ..upload::stage_image(&source, sha512, list, change.dry_run, globals).await?
            };
            submit(request.into(), &change, globals).await
        }
        Image::Pull { image, change } => {
            let request = v1::PutImageRequest {
                name: image.to_string(),
                pull: true,
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Image::Publish {
            image,
            from,
            snapshot,
            change,
        } => {
            let request = v1::PublishImageRequest {
                name: from.to_string(),
                image: image.to_string(),
                snapshot: snapshot.as_deref().unwrap_or_default().to_owned(),
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Image::Rm { image, change } => {
            let request = v1::RemoveImageRequest {
                name: image.to_string(),
                ..Default::default()
            };
            submit(request.into(), &change, globals).await
        }
        Image::Prune { all, change } => {
            submit(
                v1::PruneImagesRequest {
                    all,
                    ..Default::default()
                }
                .into(),
                &change,
                globals,
            )
            .await
        }
        Image::Ls { known } => {
            let reply = connect(globals)
                .await?
                .list_images(v1::ListImagesRequest { include_known: known })
                .await?
                .into_inner();
            if globals.json {
                output::json(&reply)
            } else if known {
                output::print(known_images(&reply).render(0))
            } else {
                output::print(artifacts(&reply.images).render(0))
            }
        }
    }
}
