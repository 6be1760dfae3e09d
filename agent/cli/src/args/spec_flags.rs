//! A spec on the command line: a file, its commonest keys as flags, or both.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use hostler_api::v1;
use hostler_core::names::{Digest, Sha512};
use hostler_core::problem::Invalid;
use hostler_core::spec::{ImageSource, Spec, SshKey, Url};
use hostler_core::units::Size;

use crate::input::{spec, ssh_keys};

#[derive(Args)]
#[command(group = ArgGroup::new("image_proof").requires("image"))]
pub struct SpecFlags {
    /// A spec in TOML, YAML or JSON, or - for standard input; a flag below takes the place of its key
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// The root's image: a name such as debian-13, a path on the host or an http(s) URL
    #[arg(long)]
    image: Option<ImageSource>,
    /// The image's digest; a URL needs this or one of the next two
    #[arg(long, value_name = "HEX", group = "image_proof")]
    image_sha256: Option<Digest>,
    /// The SHA-512 of the file at the URL
    #[arg(long, value_name = "HEX", group = "image_proof")]
    image_sha512: Option<Sha512>,
    /// The publisher's checksum list, which names the file at the URL
    #[arg(long, value_name = "URL", group = "image_proof")]
    image_checksums: Option<Url>,
    /// How many CPUs the guest has
    #[arg(long, value_name = "COUNT")]
    cpus: Option<u32>,
    /// The guest's memory, such as 4GiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The size of the root disk, such as 40GiB
    #[arg(long, value_name = "SIZE")]
    root_size: Option<Size>,
    /// A file with public keys that may log in as the image's default user; may be repeated
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_key_files: Vec<PathBuf>,
}

impl SpecFlags {
    /// A request's `spec`. `None` if neither a file nor a flag is given.
    pub fn field(&self) -> Result<Option<v1::Spec>, Invalid> {
        let of_flags = self.keys()?;
        let of_file = self.spec.as_deref().map(spec::load).transpose()?;
        if of_flags == Spec::default() {
            return Ok(of_file);
        }
        let mut below = of_file.as_ref().map(Spec::try_from).transpose()?.unwrap_or_default();
        if of_flags.image.is_some() {
            // The file's digest or checksum list is that of the file's image.
            below.image_sha256 = None;
            below.image_sha512 = None;
            below.image_checksums = None;
        }
        let whole = of_flags.over(&below);
        whole.check()?;
        Ok(Some((&whole).into()))
    }

    fn keys(&self) -> Result<Spec, Invalid> {
        let has_proof = self.image_sha256.is_some() || self.image_sha512.is_some() || self.image_checksums.is_some();
        if matches!(self.image, Some(ImageSource::Url(_))) && !has_proof {
            return Err(Invalid::new(
                "a URL needs --image-sha256, --image-sha512 or --image-checksums",
            ));
        }
        Ok(Spec {
            image: self.image.clone(),
            image_sha256: self.image_sha256.clone(),
            image_sha512: self.image_sha512.clone(),
            image_checksums: self.image_checksums.clone(),
            cpus: self.cpus,
            memory: self.memory,
            root_size: self.root_size,
            ssh_keys: self.ssh_keys()?,
            ..Spec::default()
        })
    }

    /// Without the flag there is no list, since an empty one would take the recorded keys away.
    fn ssh_keys(&self) -> Result<Option<Vec<SshKey>>, Invalid> {
        let mut keys = Vec::new();
        for file in &self.ssh_key_files {
            for line in ssh_keys::read(file)? {
                keys.push(line.parse()?);
            }
        }
        Ok(Some(keys).filter(|_| !self.ssh_key_files.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::parsed;

    fn spec_of(line: &str) -> Result<v1::Spec, Invalid> {
        parsed::<SpecFlags>(line).field().map(Option::unwrap)
    }

    #[test]
    fn a_flag_gives_its_key_and_no_other() {
        let expected = v1::Spec {
            cpus: Some(4),
            memory: Some("1536MiB".into()),
            root_size: Some("40GiB".into()),
            ..Default::default()
        };
        assert_eq!(spec_of("--cpus 4 --memory 1.5G --root-size 40gb").unwrap(), expected);
    }

    #[test]
    fn a_flag_wins_over_the_file_and_an_image_drops_the_files_digest() {
        let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
        let digest = "a".repeat(64);
        let text = format!("image = '/a.img'\nimage_sha256 = '{digest}'\ncpus = 1\nmemory = '1GiB'\nnetworks = []");
        std::fs::write(&file, text).unwrap();
        let over_file = |flags| spec_of(&format!("--spec {} {flags}", file.path().display())).unwrap();

        let as_written = spec::load(file.path()).unwrap();
        let more_cpus = v1::Spec {
            cpus: Some(8),
            ..Clone::clone(&as_written)
        };
        assert_eq!(over_file("--cpus 8"), more_cpus);
        let other_image = v1::Spec {
            image: Some("next".into()),
            image_sha256: None,
            ..as_written
        };
        assert_eq!(over_file("--image next"), other_image);
    }

    #[test]
    fn an_image_takes_the_place_of_a_url_whatever_vouches_for_that() {
        let list = "https://example.com/SHA512SUMS";
        let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
        let over_file = format!("--spec {} --image https://example.com/b.img", file.path().display());
        for proof in [
            format!("image_sha512 = '{}'", "a".repeat(128)),
            "image_checksums = 'https://example.com/older'".to_owned(),
        ] {
            std::fs::write(&file, format!("image = 'https://example.com/a.img'\n{proof}")).unwrap();
            let by_list = spec_of(&format!("{over_file} --image-checksums {list}")).unwrap();
            assert_eq!(
                (by_list.image_sha512, by_list.image_checksums.as_deref()),
                (None, Some(list))
            );
            let by_digest = spec_of(&format!("{over_file} --image-sha512 {}", "b".repeat(128))).unwrap();
            assert_eq!(
                (by_digest.image_sha512, by_digest.image_checksums),
                (Some("b".repeat(128)), None)
            );
        }
    }

    #[test]
    fn the_keys_of_all_files_are_given_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGMNhvKVoHg3MQv4F+WKyRh2v7RXmfz2QLD36fjjCI4j";
        let lines = ["laptop", "desk"].map(|comment| format!("{key} {comment}"));
        let mut flags = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let file = folder.path().join(format!("{index}.pub"));
            std::fs::write(&file, line).unwrap();
            flags.push(format!("--ssh-key {}", file.display()));
        }
        assert_eq!(spec_of(&flags.join(" ")).unwrap().ssh_keys.unwrap().items, lines);
    }

    #[test]
    fn a_flag_is_held_to_the_rules_of_its_key() {
        for (line, cause) in [
            ("--cpus 0", "cpus: use 1 to 1024"),
            ("--memory 4K", "memory: use at least 16MiB"),
            (
                "--image https://example.com/a.img",
                "a URL needs --image-sha256, --image-sha512 or --image-checksums",
            ),
        ] {
            assert_eq!(spec_of(line).unwrap_err().to_string(), cause);
        }
    }
}
