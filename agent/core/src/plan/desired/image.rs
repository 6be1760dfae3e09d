//! Finds the image that a new root is made from.

use crate::names::{Digest, HostPath, PlainName, Sha512};
use crate::observed::{File, ObservedWorkspace};
use crate::plan::context::Inputs;
use crate::plan::rules;
use crate::plan::step::Source;
use crate::problem::{Problem, Reason, SubjectKind};
use crate::record::{Entry, Image, Record, Shelf};
use crate::remedy::CommandLine;
use crate::request::Task;
use crate::roles;
use crate::spec::{ImageSource, Spec, Url};
use crate::units::Size;

pub struct FoundImage {
    pub image: Image,
    /// It may be unknown until the image is in the store.
    pub size: Option<Size>,
    /// Where to fetch it, if it is not in the store or is damaged there.
    pub fetch: Option<Source>,
    /// The entry that a well-known name gets in the store.
    pub pulled: Option<Entry>,
}

/// An image, before the store has been looked at.
struct Candidate {
    image: Image,
    /// Where it could be fetched.
    origin: Option<Source>,
    pulled: Option<Entry>,
}

impl Candidate {
    fn new(source: ImageSource, digest: Digest, origin: Option<Source>) -> Self {
        let image = Image {
            source,
            digest,
            sha512: None,
            user: None,
        };
        Self {
            origin,
            ..Self::stored(image)
        }
    }

    fn stored(image: Image) -> Self {
        Self {
            image,
            origin: None,
            pulled: None,
        }
    }
}

pub fn download_from(url: &Url, sha512: Option<&Sha512>) -> Source {
    match sha512 {
        Some(sha512) => Source::UrlWithSha512(url.clone(), sha512.clone()),
        None => Source::Url(url.clone()),
    }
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
    let known = used.find(|image| image.source == source);
    let file = path.map(|path| inputs.file(&path));
    let file = file.filter(|file| !(file.is_missing() && known.is_some()));

    let Candidate { image, origin, pulled } = match (&source, &file) {
        (ImageSource::Url(url), _) => at_url(inputs, &record.spec, url)?,
        (ImageSource::Stored(name), _) => by_name(inputs, name, known)?,
        (ImageSource::Path(_), None) => Candidate::stored(known.ok_or_else(|| not_in_store(&source))?.clone()),
        (ImageSource::Path(_), Some(file)) => {
            let origin = file.link.resolved.clone().map(Source::Path);
            Candidate::new(source.clone(), digest_of(inputs, file)?, origin)
        }
    };
    check_pin(&record.spec, &image)?;
    let digest = &image.digest;
    let stored_size = inputs.world().stored.get(&(Shelf::Images, digest.clone())).copied();
    let is_blank = matches!(source, ImageSource::Stored(_)) && *digest == Digest::of_blank();
    let fetch = match stored_size {
        _ if is_blank && record.spec.root_size.is_none() => {
            return Err(Problem::invalid("a blank root needs `root_size`, such as \"20GiB\""));
        }
        _ if is_blank => None,
        _ if inputs.world().is_damaged(Shelf::Images, digest) => {
            Some(origin.ok_or_else(|| damaged(inputs, &source, digest))?)
        }
        Some(_) => None,
        None => Some(origin.ok_or_else(|| not_in_store(&source))?),
    };
    Ok(FoundImage {
        image,
        size: stored_size.or(file.as_ref().and_then(File::size)),
        fetch,
        pulled,
    })
}

fn at_url(inputs: Inputs, spec: &Spec, url: &Url) -> Result<Candidate, Problem> {
    let source = ImageSource::Url(url.clone());
    if spec.image_sha512.is_none() && spec.image_checksums.is_none() {
        let digest = spec.image_sha256.clone().ok_or_else(|| not_in_store(&source))?;
        return Ok(Candidate::new(source, digest, Some(Source::Url(url.clone()))));
    }
    let download = inputs.world().download()?;
    let origin = download_from(url, download.sha512.as_ref());
    let mut candidate = Candidate::new(source, download.digest.clone(), Some(origin));
    candidate.image.sha512.clone_from(&download.sha512);
    Ok(candidate)
}

/// `known` is the image of one of the workspace's roots that was made from that name.
fn by_name(inputs: Inputs, name: &PlainName, known: Option<&Image>) -> Result<Candidate, Problem> {
    let source = ImageSource::Stored(name.clone());
    let image_of = |entry: &Entry| Image {
        source: source.clone(),
        digest: entry.digest.clone(),
        sha512: entry.sha512.clone(),
        user: entry.user.clone(),
    };
    // The agent offers a download only for a creation, and only if the name stands for no other file.
    if let Some(Ok(download)) = &inputs.world().download {
        let entry = Entry {
            shelf: Shelf::Images,
            name: name.clone(),
            digest: download.digest.clone(),
            source: download.url.public(),
            created: inputs.context.now,
            sha512: download.sha512.clone(),
            user: download.user.clone(),
        };
        return Ok(Candidate {
            image: image_of(&entry),
            origin: Some(download_from(&download.url, download.sha512.as_ref())),
            pulled: Some(entry),
        });
    }
    let listed = inputs.world().entry(Shelf::Images, name).map(image_of);
    match (listed.or(known.cloned()), &inputs.world().download) {
        (Some(image), _) => Ok(Candidate::stored(image)),
        (None, _) if &**name == ImageSource::BLANK => Ok(Candidate::new(source, Digest::of_blank(), None)),
        (None, Some(Err(why_not_pulled))) => Err(why_not_pulled.clone()),
        (None, _) => Err(not_in_store(&source)),
    }
}

/// An image whose SHA-256 is not known yet is planned again once it is.
fn check_pin(spec: &Spec, image: &Image) -> Result<(), Problem> {
    let digest = &image.digest;
    let is_stand_in = image.sha512.as_ref().is_some_and(|sha512| sha512.stand_in() == *digest);
    let Some(pinned) = spec
        .image_sha256
        .as_ref()
        .filter(|pinned| *pinned != digest && !is_stand_in)
    else {
        return Ok(());
    };
    let source = image.source.public();
    let message = format!("the image {source} has the SHA-256 {digest}, and image_sha256 says {pinned}");
    Err(Problem::invalid(message).about(SubjectKind::Image, &source))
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
