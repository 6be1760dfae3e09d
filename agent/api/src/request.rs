//! Parses the mutating requests into the core's types.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use hostler_core::backup::Manifest;
use hostler_core::download::{ImageOrigin, Proof};
use hostler_core::names::{Name, PlainName, Sensitive, Serial};
use hostler_core::problem::Invalid;
use hostler_core::record::Secrets;
use hostler_core::request::{Command, Disposal, Disruption, FinalPower, Force, Overrides, Request, Task};
use hostler_core::spec::{DiskSpec, Labels, Spec, SpecKey};
use hostler_core::units::Span;
use hostler_core::{limits, text};

use crate::v1;

/// A request, and how the caller wants it run.
pub struct Submission {
    pub request: Request,
    pub request_id: Option<String>,
    pub dry_run: bool,
    pub no_wait: bool,
}

/// A request about the whole host, which becomes one [`Submission`] for each workspace that it concerns.
#[derive(Clone)]
pub struct HostSubmission {
    pub task: Task,
    pub ceiling: Option<Disruption>,
    pub force: Force,
    pub timeout: Option<Span>,
    pub request_id: Option<String>,
    pub dry_run: bool,
    pub no_wait: bool,
}

impl HostSubmission {
    /// With no options.
    pub fn new(task: Task) -> Self {
        Self {
            task,
            ceiling: None,
            force: Force::ByPolicy,
            timeout: None,
            request_id: None,
            dry_run: false,
            no_wait: false,
        }
    }

    pub fn for_workspace(&self, name: &Name) -> Submission {
        let request = Request {
            ceiling: self.ceiling,
            force: self.force,
            timeout: self.timeout,
            ..Request::plain(name.clone(), self.task.clone())
        };
        Submission {
            request,
            request_id: self.request_id.as_ref().map(|id| format!("{id}/{name}")),
            dry_run: self.dry_run,
            no_wait: self.no_wait,
        }
    }
}

impl TryFrom<&v1::DrainHostRequest> for HostSubmission {
    type Error = Invalid;

    fn try_from(request: &v1::DrainHostRequest) -> Result<Self, Invalid> {
        let (hibernate, for_shutdown) = (request.hibernate, request.for_shutdown);
        if hibernate && request.force {
            return Err(Invalid::new("give only one of `force` and `hibernate`"));
        }
        let (force, timeout) = shutdown(request.force, request.never_force, request.timeout)?;
        Ok(Self {
            task: Task::Drain {
                hibernate,
                for_shutdown,
            },
            ceiling: ceiling(request.max_disruption)?,
            force,
            timeout,
            request_id: key("request_id", &request.request_id)?,
            dry_run: request.dry_run,
            no_wait: request.no_wait,
        })
    }
}

impl TryFrom<&v1::ResumeHostRequest> for HostSubmission {
    type Error = Invalid;

    fn try_from(request: &v1::ResumeHostRequest) -> Result<Self, Invalid> {
        let keep_trying = request.keep_trying;
        Ok(Self {
            ceiling: ceiling(request.max_disruption)?,
            request_id: key("request_id", &request.request_id)?,
            dry_run: request.dry_run,
            no_wait: request.no_wait,
            ..Self::new(Task::Resume { keep_trying })
        })
    }
}

fn parse<T: FromStr<Err = Invalid>>(key: &str, text: &str) -> Result<T, Invalid> {
    text.parse().map_err(|error: Invalid| error.at(key))
}

fn optional<T: FromStr<Err = Invalid>>(key: &str, text: &str) -> Result<Option<T>, Invalid> {
    (!text.is_empty()).then(|| parse(key, text)).transpose()
}

/// A request id or a rebuild key.
fn key(name: &str, text: &str) -> Result<Option<String>, Invalid> {
    limits::count(&format!("the bytes of {name}"), text.len(), limits::KEY_BYTES)?;
    Ok(optional::<hostler_core::names::Line>(name, text)?.map(|line| line.to_string()))
}

fn task(name: &str, task: Task) -> Result<Command, Invalid> {
    Ok(Command::Workspace(parse("name", name)?, Box::new(task)))
}

fn spec(message: &Option<v1::Spec>) -> Result<Option<Spec>, Invalid> {
    message.as_ref().map(Spec::try_from).transpose()
}

fn spec_key(word: &str) -> Result<SpecKey, Invalid> {
    if let Ok(key) = word.parse() {
        return Ok(key);
    }
    let known: Vec<&str> = SpecKey::ALL.iter().map(|key| key.as_str()).collect();
    let hint = match text::nearest(word, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the keys are {}", known.join(", ")),
    };
    Err(Invalid::new(format!("{word:?} is not a top-level key of a spec; {hint}")).at("unset"))
}

fn keys_to_unset(words: &[String], spec: Option<&Spec>) -> Result<Vec<SpecKey>, Invalid> {
    // The order of the keys must not change the request's fingerprint.
    let unset: BTreeSet<SpecKey> = words.iter().map(|word| spec_key(word)).collect::<Result<_, _>>()?;
    let is_given = |key: &&SpecKey| spec.is_some_and(|spec| key.value_in(spec).is_some());
    if let Some(key) = unset.iter().find(is_given) {
        return Err(Invalid::new(format!(
            "the key `{key}` is both given in the spec and unset"
        )));
    }
    Ok(unset.into_iter().collect())
}

fn update(request: &v1::UpdateRequest) -> Result<Task, Invalid> {
    let spec = spec(&request.spec)?;
    let unset = keys_to_unset(&request.unset, spec.as_ref())?;
    Ok(Task::Update { spec, unset })
}

fn apply(request: &v1::ApplyRequest) -> Result<Task, Invalid> {
    let power = match request.power() {
        v1::FinalPower::Unspecified => return Err(Invalid::new("`power` is required")),
        v1::FinalPower::Saved if request.force => return Err(Invalid::new("`force` cannot go with FINAL_POWER_SAVED")),
        v1::FinalPower::Running => FinalPower::Running,
        v1::FinalPower::Off => FinalPower::Off,
        v1::FinalPower::Saved => FinalPower::Saved,
    };
    let spec = spec(&request.spec)?.unwrap_or_default();
    limits::count("detach", request.detach.len(), limits::DISKS)?;
    let serials = request.detach.iter().map(|serial| parse("detach", serial));
    let detach: BTreeSet<Serial> = serials.collect::<Result<_, _>>()?;
    if let Some(disk) = spec.disks.iter().flatten().find(|disk| detach.contains(&disk.serial)) {
        return Err(Invalid::new(format!(
            "the disk `{}` is both in the spec and to be detached",
            disk.serial
        )));
    }
    Ok(Task::Apply {
        unset: keys_to_unset(&request.unset, Some(&spec))?,
        detach: detach.into_iter().collect(),
        secrets: secrets(&request.secrets)?,
        rebuild_key: key("rebuild_key", &request.rebuild_key)?,
        spec,
        power,
    })
}

fn overrides(names: &[String], reason: &str) -> Result<Option<Overrides>, Invalid> {
    limits::count("overrides", names.len(), limits::OVERRIDES)?;
    match (names, reason.trim()) {
        ([], "") => Ok(None),
        ([], _) => Err(Invalid::new("`override_reason` needs `overrides`")),
        (_, "") => Err(Invalid::new("an override needs a reason")),
        (_, _) => {
            let names: Result<BTreeSet<_>, _> = names.iter().map(|name| parse("overrides", name)).collect();
            Ok(Some(Overrides {
                names: Vec::from_iter(names?),
                reason: parse("override_reason", reason)?,
            }))
        }
    }
}

fn labels<'a>(field: &str, given: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Labels, Invalid> {
    let label = |(key, value): (&String, &String)| Ok((parse(field, key)?, parse(key, value)?));
    given.into_iter().map(label).collect()
}

fn adopt(request: &v1::AdoptRequest) -> Result<Task, Invalid> {
    if request.labels.is_empty() {
        return Ok(Task::Adopt);
    }
    let labels = labels("labels", &request.labels)?;
    Ok(Task::AdoptWithLabels { labels })
}

fn clone(request: &v1::CloneWorkspaceRequest) -> Result<Task, Invalid> {
    if request.source == request.name {
        return Err(Invalid::new("a clone needs a name of its own"));
    }
    Ok(Task::Clone {
        source: parse("source", &request.source)?,
        snapshot: optional("snapshot", &request.snapshot)?,
    })
}

fn attach_disk(request: &v1::AttachDiskRequest) -> Result<Task, Invalid> {
    let given = request
        .disk
        .as_ref()
        .ok_or_else(|| Invalid::new("`disk` is required"))?;
    let next_boot = request.next_boot;
    let Some(source) = optional("source", &request.source)? else {
        let disk = given.try_into()?;
        return Ok(Task::AttachDisk { disk, next_boot });
    };
    if request.source == request.name {
        return Err(Invalid::new(
            "a disk is moved from another workspace; one of this workspace's own returns with its serial and size",
        ));
    }
    if given.size.is_some() || given.path.is_some() || given.format.is_some() {
        return Err(Invalid::new(
            "a disk that is moved keeps its size and format, and has no `path`",
        ));
    }
    // Its options follow the rules for any managed disk, which is known by having a size.
    let as_managed = v1::DiskSpec {
        size: Some("1MiB".to_owned()),
        ..given.clone()
    };
    let disk = DiskSpec {
        size: None,
        ..DiskSpec::try_from(&as_managed)?
    };
    Ok(Task::MoveDisk {
        source,
        disk,
        next_boot,
    })
}

fn put_image(request: &v1::PutImageRequest) -> Result<Command, Invalid> {
    let name = parse("name", &request.name)?;
    let url = optional("url", &request.url)?;
    let format = optional("format", &request.format)?;
    let user = optional("user", &request.user)?;
    let sha512 = optional("sha512", &request.sha512)?.map(Proof::Sha512);
    let list = optional("checksums", &request.checksums)?.map(Proof::List);
    let ways = [
        !request.sha256.is_empty(),
        sha512.is_some(),
        list.is_some(),
        request.pull,
    ];
    if ways.iter().filter(|given| **given).count() > 1 {
        return Err(Invalid::new(
            "give only one of `sha256`, `sha512`, `checksums` and `pull`",
        ));
    }
    let origin = match (url, sha512.or(list)) {
        (Some(url), Some(proof)) => Some(ImageOrigin { url, proof }),
        (None, Some(_)) => return Err(Invalid::new("`sha512` and `checksums` need `url`")),
        (Some(_), None) if request.pull => return Err(Invalid::new("give only one of `url` and `pull`")),
        (None, None) if request.pull => None,
        (url, None) => {
            let digest = parse("sha256", &request.sha256)?;
            return Ok(Command::PutImage {
                name,
                digest,
                url,
                format,
                user,
            });
        }
    };
    Ok(Command::PullImage {
        name,
        origin,
        format,
        user,
    })
}

fn backup_id(text: &str) -> Result<PlainName, Invalid> {
    limits::count("the bytes of id", text.len(), limits::BACKUP_ID_BYTES)?;
    parse("id", text)
}

fn restore_backup(request: &v1::RestoreBackupRequest) -> Result<Task, Invalid> {
    let manifest = Manifest::parse(&request.manifest_json).map_err(|error| error.at("the manifest"))?;
    let changes = spec(&request.spec)?.unwrap_or_default();
    if changes.image.is_some() || changes.disks.is_some() {
        return Err(Invalid::new(
            "the spec of a restore cannot give `image` or `disks`; they come from the backup",
        ));
    }
    let spec = changes.over(&manifest.spec);
    spec.check()?;
    let manifest = Box::new(manifest);
    Ok(Task::RestoreBackup { manifest, spec })
}

fn secrets(given: &std::collections::BTreeMap<String, String>) -> Result<Secrets, Invalid> {
    limits::count("secrets", given.len(), limits::SECRET_COUNT)?;
    limits::size(
        "secrets",
        given.values().map(|value| value.len() as u64).sum(),
        limits::SECRETS,
    )?;
    // The error leaves the name out, in case it is a value in the wrong place.
    let bad_name = |_| Invalid::new("secrets: a name has at most 60 letters, digits and `_`, and starts with a letter");
    let secrets: Secrets = given
        .iter()
        .map(|(name, value)| Ok((name.parse().map_err(bad_name)?, Sensitive::new(value))))
        .collect::<Result<_, Invalid>>()?;
    let names: BTreeSet<String> = secrets.keys().map(|name| name.to_ascii_lowercase()).collect();
    if names.len() < secrets.len() {
        return Err(Invalid::new(
            "secrets: two names differ only in letter case, which some guests ignore",
        ));
    }
    Ok(secrets)
}

fn ceiling(value: i32) -> Result<Option<Disruption>, Invalid> {
    let known = Disruption::ALL
        .iter()
        .copied()
        .find(|class| v1::Disruption::from(*class) as i32 == value);
    match known {
        None if value != 0 => Err(Invalid::new(format!("max_disruption: {value} is not a class"))),
        known => Ok(known),
    }
}

fn shutdown(
    force: bool,
    never: bool,
    timeout: Option<pbjson_types::Duration>,
) -> Result<(Force, Option<Span>), Invalid> {
    let force = match (force, never) {
        (true, true) => return Err(Invalid::new("give only one of `force` and `never_force`")),
        (true, false) => Force::Now,
        (false, true) => Force::Never,
        (false, false) => Force::ByPolicy,
    };
    let span = |given: pbjson_types::Duration| {
        let nanos = Duration::from_nanos(given.nanos.try_into().ok()?);
        Some(Span(
            Duration::from_secs(given.seconds.try_into().ok()?).checked_add(nanos)?,
        ))
        .filter(|span| *span <= Span::MAX)
    };
    let timeout = timeout
        .map(|given| span(given).ok_or_else(|| Invalid::new("timeout: use 0s to a year")))
        .transpose()?;
    Ok((force, timeout))
}

/// What a request says about force and about time, by the options that it has.
macro_rules! force_and_timeout {
    ($it:ident) => {
        (Force::ByPolicy, None)
    };
    ($it:ident shutdown) => {
        shutdown($it.force, $it.never_force, $it.timeout)?
    };
    ($it:ident unplug) => {
        (if $it.force { Force::Now } else { Force::ByPolicy }, None)
    };
}

/// The claim of a request that can have one.
macro_rules! claim {
    ($it:ident) => {
        None
    };
    ($it:ident $field:ident) => {
        optional("claim", &$it.$field)?
    };
}

/// Converts each request, given its options and its command.
macro_rules! submissions {
    ($($message:ident $($options:ident)? $(, $claim:ident)? => |$it:ident| $command:expr;)*) => {$(
        impl TryFrom<&v1::$message> for Submission {
            type Error = Invalid;

            fn try_from($it: &v1::$message) -> Result<Self, Invalid> {
                let (force, timeout) = force_and_timeout!($it $($options)?);
                let request = Request {
                    command: $command,
                    ceiling: ceiling($it.max_disruption)?,
                    force,
                    timeout,
                    expect_plan: optional("expect_plan", &$it.expect_plan)?,
                    claim: claim!($it $($claim)?),
                    overrides: overrides(&$it.overrides, &$it.override_reason)?,
                };
                Ok(Self {
                    request,
                    request_id: key("request_id", &$it.request_id)?,
                    dry_run: $it.dry_run,
                    no_wait: $it.no_wait,
                })
            }
        }
    )*};
}

submissions! {
    StartRequest shutdown, claim => |it| task(&it.name, Task::Start {
        spec: spec(&it.spec)?,
        secrets: secrets(&it.secrets)?,
        rebuild_key: key("rebuild_key", &it.rebuild_key)?,
    })?;
    UpdateRequest shutdown => |it| task(&it.name, update(it)?)?;
    ApplyRequest shutdown => |it| task(&it.name, apply(it)?)?;
    RestartRequest shutdown => |it| task(&it.name, Task::Restart)?;
    StopRequest shutdown, claim => |it| match it.hibernate && it.force {
        true => return Err(Invalid::new("give only one of `force` and `hibernate`")),
        false => task(&it.name, Task::Stop { hibernate: it.hibernate, if_exists: it.if_exists })?,
    };
    RebuildRequest shutdown => |it| task(&it.name, Task::Rebuild { spec: spec(&it.spec)? })?;
    RollbackRequest shutdown => |it| task(&it.name, Task::Rollback)?;
    AttachDiskRequest => |it| task(&it.name, attach_disk(it)?)?;
    DetachDiskRequest unplug => |it| task(&it.name, Task::DetachDisk {
        serial: parse("serial", &it.serial)?,
        next_boot: it.next_boot,
        delete: it.delete_disk,
    })?;
    ResizeDiskRequest => |it| {
        task(&it.name, Task::ResizeDisk { serial: parse("serial", &it.serial)?, size: parse("size", &it.size)? })?
    };
    DeleteRequest shutdown, claim => |it| task(&it.name, Task::Delete {
        disks: match (it.delete_disks, it.keep_disks) {
            (true, true) => return Err(Invalid::new("give only one of `delete_disks` and `keep_disks`")),
            (true, false) => Some(Disposal::Delete),
            (false, keep) => keep.then_some(Disposal::Keep),
        },
    })?;
    LabelRequest => |it| match it.remove.iter().find(|key| it.set.contains_key(*key)) {
        Some(key) => return Err(Invalid::new(format!("the label {key:?} is both set and removed"))),
        None => task(&it.name, Task::Label {
            set: labels("set", &it.set)?,
            remove: it.remove.iter().map(|key| parse("remove", key)).collect::<Result<_, _>>()?,
        })?,
    };
    AdoptRequest, claim => |it| task(&it.name, adopt(it)?)?;
    ReleaseRequest => |it| task(&it.name, Task::Release)?;
    InsertIsoRequest shutdown => |it| {
        task(&it.name, Task::InsertIso { iso: parse("iso", &it.iso)?, target: optional("target", &it.target)? })?
    };
    EjectIsoRequest shutdown => |it| task(&it.name, Task::EjectIso { target: optional("target", &it.target)? })?;
    PutIsoRequest shutdown => |it| Command::PutIso {
        name: parse("name", &it.name)?,
        digest: parse("sha256", &it.sha256)?,
        url: optional("url", &it.url)?,
    };
    RemoveIsoRequest shutdown => |it| Command::RemoveIso { name: parse("name", &it.name)?, eject: it.eject };
    PutImageRequest => |it| put_image(it)?;
    RemoveImageRequest => |it| Command::RemoveImage { name: parse("name", &it.name)? };
    PruneImagesRequest => |it| Command::PruneImages { all: it.all };
    CreateSnapshotRequest => |it| {
        task(&it.name, Task::CreateSnapshot { snapshot: Some(parse("snapshot", &it.snapshot)?) })?
    };
    RemoveSnapshotRequest => |it| task(&it.name, Task::RemoveSnapshot { snapshot: parse("snapshot", &it.snapshot)? })?;
    RestoreSnapshotRequest shutdown => |it| {
        task(&it.name, Task::RestoreSnapshot { snapshot: parse("snapshot", &it.snapshot)? })?
    };
    CloneWorkspaceRequest => |it| task(&it.name, clone(it)?)?;
    PublishImageRequest => |it| task(&it.name, Task::PublishImage {
        image: parse("image", &it.image)?,
        snapshot: optional("snapshot", &it.snapshot)?,
    })?;
    BeginBackupRequest => |it| task(&it.name, Task::BeginBackup { id: backup_id(&it.id)?, external: it.external })?;
    FinishBackupRequest => |it| task(&it.name, Task::FinishBackup { id: backup_id(&it.id)?, is_whole: it.whole })?;
    RestoreBackupRequest => |it| task(&it.name, restore_backup(it)?)?;
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parsed<T>(message: Value) -> Result<Request, String>
    where
        T: serde::de::DeserializeOwned,
        for<'a> Submission: TryFrom<&'a T, Error = Invalid>,
    {
        let message: T = serde_json::from_value(message).unwrap();
        let submission = Submission::try_from(&message).map_err(|invalid| invalid.to_string())?;
        Ok(submission.request)
    }

    fn unsetting(keys: &[&str]) -> Result<Request, String> {
        parsed::<v1::UpdateRequest>(json!({ "name": "dev", "spec": { "cpus": 2, "networks": {} }, "unset": keys }))
    }

    #[test]
    fn the_keys_to_unset_are_a_set() {
        let request = unsetting(&["ready", "memory", "ready"]).unwrap();
        let Some(Task::Update { unset, .. }) = request.task() else {
            panic!("{request:?} is no update");
        };
        assert_eq!(*unset, [SpecKey::Memory, SpecKey::Ready]);
    }

    #[test]
    fn a_key_to_unset_must_be_known_and_absent_from_the_spec() {
        for (key, expected) in [
            ("memroy", "did you mean `memory`?"),
            ("ready.timeout", "not a top-level key"),
            ("", "the keys are image, "),
            ("cpus", "`cpus` is both given in the spec and unset"),
            ("networks", "`networks` is both given in the spec and unset"),
        ] {
            let message = unsetting(&[key]).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn an_apply_that_contradicts_itself_or_has_no_power_is_refused() {
        let home = json!({ "disks": [{ "serial": "home", "size": "1MiB" }] });
        for (message, expected) in [
            (json!({ "name": "dev" }), "`power` is required"),
            (
                json!({ "name": "dev", "power": "FINAL_POWER_SAVED", "force": true }),
                "`force` cannot go with",
            ),
            (
                json!({ "name": "dev", "power": "FINAL_POWER_OFF", "spec": home, "detach": ["home"] }),
                "both in the spec and",
            ),
        ] {
            let error = parsed::<v1::ApplyRequest>(message).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_expected_plan_is_a_whole_digest_or_none() {
        let expecting = |digest: &str| parsed::<v1::RestartRequest>(json!({ "name": "dev", "expectPlan": digest }));
        let digest = "ab".repeat(32);
        assert_eq!(expecting(&digest).unwrap().expect_plan.as_deref(), Some(&*digest));
        assert_eq!(expecting("").unwrap().expect_plan, None);
        assert!(expecting("abab").unwrap_err().starts_with("expect_plan: "));
    }

    #[test]
    fn an_image_is_verified_in_exactly_one_way() {
        let (url, sha256, sha512) = ("https://example.org/a", "ab".repeat(32), "ab".repeat(64));
        for (mut message, expected) in [
            (json!({}), "sha256: "),
            (json!({ "url": url }), "sha256: "),
            (json!({ "url": url, "sha512": sha256 }), "128 hexadecimal digits"),
            (json!({ "url": url, "sha256": sha256, "sha512": sha512 }), "only one of"),
            (json!({ "url": url, "pull": true }), "only one of"),
            (json!({ "checksums": url }), "need `url`"),
            (json!({ "pull": true, "user": "-oProxyCommand=x" }), "not a login name"),
        ] {
            message["name"] = json!("base");
            let error = parsed::<v1::PutImageRequest>(message).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_detach_is_forced_only_if_it_says_so() {
        for (force, expected) in [(true, Force::Now), (false, Force::ByPolicy)] {
            let message = json!({ "name": "dev", "serial": "home", "force": force });
            assert_eq!(parsed::<v1::DetachDiskRequest>(message).unwrap().force, expected);
        }
    }
}
