//! Finds the image that a new root is made from.

use crate::names::{Digest, HostPath};
use crate::observed::{File, ObservedWorkspace};
use crate::plan::context::Inputs;
use crate::plan::rules;
use crate::plan::step::Source;
use crate::problem::{Problem, Reason, SubjectKind};
use crate::record::{Image, Record, Shelf};
use crate::remedy::CommandLine;
use crate::request::Task;
use crate::roles;
use crate::spec::{ImageSource, Spec};
use crate::units::Size;

pub struct FoundImage {
    pub image: Image,
    /// It may be unknown until the image is in the store.
    pub size: Option<Size>,
    /// Where to fetch it, if it is not in the store or is damaged there.
    pub fetch: Option<Source>,
}

/// The file that a new root would be made from, if the image is one that has to be read again.
pub fn file(given: Option<&Spec>, workspace: &ObservedWorkspace) -> Option<HostPath> {
    let record = workspace.current_record();
    let given = given.and_then(|spec| spec.image.as_ref());
    let recorded = record.and_then(|record| record.spec.image.as_ref());
    let in_use = record.and_then(|record| Some(&record.root.as_ref()?.image.as_ref()?.source));
    match given.or(recorded) {
        // The stored copy serves unless the caller names the file again.
        declared @ Some(ImageSource::Path(path)) if given.is_some() || declared != in_use => Some(path.clone()),
        Some(_) => None,
        None => base_of_own_root(workspace),
    }
}

/// The backing file of an adopted domain's own root, which is its image when the spec names none.
fn base_of_own_root(workspace: &ObservedWorkspace) -> Option<HostPath> {
    let is_data = |serial: &str| {
        workspace
            .record
            .as_ref()
            .is_some_and(|record| record.disk(serial).is_some())
    };
    let drive = roles::boot_disk(&workspace.domain.as_ref()?.persistent.drives, is_data)?;
    let root = workspace.file(drive.path.as_ref()?);
    Some(root.chain.first()?.path.clone())
}

pub fn find(inputs: Inputs, record: &Record) -> Result<FoundImage, Problem> {
    let path = file(inputs.request().task().and_then(Task::spec), inputs.workspace);
    let Some(source) = record.spec.image.clone().or(path.clone().map(ImageSource::Path)) else {
        return Err(Problem::invalid(
            "the workspace has no image to rebuild from; give it an `image`",
        ));
    };
    // Kept roots count: another tool may have just displaced the root that was made from it.
    let mut used = record.roots().flat_map(|root| &root.image);
    let known = used
        .find(|image| image.source == source)
        .map(|image| image.digest.clone());
    let file = path.map(|path| inputs.file(&path));
    let file = file.filter(|file| !(file.is_missing() && known.is_some()));

    let (digest, origin) = match (&source, &file) {
        (ImageSource::Url(url), _) => (record.spec.image_sha256.clone(), Some(Source::Url(url.clone()))),
        (ImageSource::Stored(name), _) => {
            let listed = inputs.world().entry(Shelf::Images, name);
            (listed.map(|entry| entry.digest.clone()).or(known), None)
        }
        (ImageSource::Path(_), None) => (known, None),
        (ImageSource::Path(_), Some(file)) => {
            let origin = file.link.resolved.clone().map(Source::Path);
            (Some(digest_of(inputs, file)?), origin)
        }
    };
    let digest = digest.ok_or_else(|| not_in_store(&source))?;
    if let Some(pinned) = record.spec.image_sha256.as_ref().filter(|pinned| **pinned != digest) {
        let source = source.public();
        let message = format!("the image {source} has the SHA-256 {digest}, and image_sha256 says {pinned}");
        return Err(Problem::invalid(message).about(SubjectKind::Image, &source));
    }
    let stored_size = inputs.world().stored.get(&(Shelf::Images, digest.clone())).copied();
    let fetch = match stored_size {
        _ if inputs.world().is_damaged(Shelf::Images, &digest) => {
            Some(origin.ok_or_else(|| damaged(inputs, &source, &digest))?)
        }
        Some(_) => None,
        None => Some(origin.ok_or_else(|| not_in_store(&source))?),
    };
    Ok(FoundImage {
        image: Image { source, digest },
        size: stored_size.or(file.as_ref().and_then(File::size)),
        fetch,
    })
}

fn digest_of(inputs: Inputs, file: &File) -> Result<Digest, Problem> {
    rules::check_source_file(inputs.host(), &inputs.world().inventory, inputs.name(), file)?;
    inputs.workspace.image_digest.clone().ok_or_else(|| {
        let why = match &file.facts.problem {
            Some(problem) => problem,
            None if file.is_missing() => "it does not exist",
            None => "it is not a file",
        };
        let path = &file.link.path;
        Problem::invalid(format!("the image {path} cannot be used: {why}")).about(SubjectKind::Image, path)
    })
}

fn not_in_store(source: &ImageSource) -> Problem {
    let source = source.public();
    let message = format!("the image store has no `{source}`; see `hostler image ls`");
    Problem::new(Reason::NotFound, message).about(SubjectKind::Image, &source)
}

/// For an image whose source the request does not lead to.
fn damaged(inputs: Inputs, source: &ImageSource, digest: &Digest) -> Problem {
    let name = source.public();
    let mut problem = Problem::wrong_state(format!("the stored copy of the image `{name}` is damaged"));
    problem = problem.about(SubjectKind::Image, &name);
    if matches!(source, ImageSource::Path(_)) {
        let rebuild = CommandLine::hostler("rebuild", inputs.name(), &["--image", &name]);
        return problem.advise(rebuild, |rebuild| {
            format!("with that file in place, {rebuild} reads it again")
        });
    }
    // Only the caller knows where the file is, so this is no remedy for a program to run.
    let put = CommandLine::hostler("image put", &name, &["FILE", "--sha256", digest]);
    problem.message += &format!("; mend it with {put}, where FILE is the file or the URL that it came from");
    problem
}
