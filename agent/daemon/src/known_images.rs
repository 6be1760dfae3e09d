//! The well-known names of images, and the `[images]` table of the settings that adds to them.

use std::collections::BTreeSet;

use hostler_core::names::{LoginName, PlainName};
use hostler_core::spec::{ImageSource, Url};
use serde::Deserialize;
use wildmatch::WildMatch;

const BUILT_IN: &str = include_str!("known_images.toml");

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct KnownImage {
    pub name: PlainName,
    pub url: Url,
    /// A checksum list that names the file of `url`.
    pub checksums: Url,
    pub user: Option<LoginName>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ImageSettings {
    /// Has each built-in file below the name of its publisher's host.
    mirror: Option<Url>,
    /// Patterns of the built-in names to turn off.
    disabled: Vec<String>,
    /// Each takes the place of a built-in one of the same name.
    sources: Vec<KnownImage>,
}

impl ImageSettings {
    /// All that can be pulled, in the order of the names.
    pub fn known(&self) -> Vec<KnownImage> {
        let is_in_force = |image: &KnownImage| {
            let is_disabled = self
                .disabled
                .iter()
                .any(|pattern| WildMatch::new(pattern).matches(&image.name));
            let is_replaced = self.sources.iter().any(|source| source.name == image.name);
            !is_disabled && !is_replaced
        };
        let built_in = built_in().into_iter().filter(is_in_force);
        let mut known: Vec<KnownImage> = built_in.filter_map(|image| self.mirrored(image)).collect();
        known.extend(self.sources.iter().cloned());
        known.sort_by(|one, other| one.name.cmp(&other.name));
        known
    }

    /// `None` if the mirror's address leaves no room for the path. The publisher is never asked in its place.
    fn mirrored(&self, image: KnownImage) -> Option<KnownImage> {
        let Some(mirror) = self.mirror.as_ref().map(Url::to_string) else {
            return Some(image);
        };
        let on_mirror = |url: &Url| {
            let original = url.to_string();
            let host_and_path = original.trim_start_matches("https://");
            format!("{}/{host_and_path}", mirror.trim_end_matches('/')).parse().ok()
        };
        Some(KnownImage {
            url: on_mirror(&image.url)?,
            checksums: on_mirror(&image.checksums)?,
            ..image
        })
    }

    pub fn mistakes(&self) -> Vec<String> {
        let mut mistakes = Vec::new();
        if self
            .mirror
            .as_ref()
            .is_some_and(|mirror| mirror.to_string().contains(['?', '#']))
        {
            mistakes.push("images.mirror: paths are added to it, so it cannot have a `?` or a `#`".to_owned());
        }
        let mut seen = BTreeSet::new();
        for KnownImage { name, .. } in &self.sources {
            if &**name == ImageSource::BLANK {
                mistakes.push(format!(
                    "images.sources: `{name}` stands for an empty root; choose another name"
                ));
            } else if !seen.insert(name) {
                mistakes.push(format!("images.sources: the name `{name}` is used twice"));
            }
        }
        mistakes
    }
}

fn built_in() -> Vec<KnownImage> {
    let settings: ImageSettings = toml::from_str(BUILT_IN).expect("the built-in list is well formed");
    settings.sources
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> ImageSettings {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn each_built_in_image_has_a_user_a_list_beside_it_and_a_row_in_the_manual() {
        assert_eq!(settings(BUILT_IN).mistakes(), [""; 0]);
        let manual = include_str!("../../../docs/images.md");
        for image in built_in() {
            let (url, list) = (image.url.to_string(), image.checksums.to_string());
            assert!(url.starts_with("https://"), "{url}");
            assert_eq!(url.rsplit_once('/').unwrap().0, list.rsplit_once('/').unwrap().0);
            let row = manual
                .lines()
                .find(|line| line.starts_with('|') && line.contains(&format!("`{}`", image.name)));
            let user = format!("`{}`", image.user.unwrap());
            assert!(row.is_some_and(|row| row.contains(&user)), "{}", image.name);
        }
    }

    #[test]
    fn settings_mirror_turn_off_replace_and_add() {
        let known = settings(
            "mirror = 'http://mirror.example/pub/'
             disabled = ['*u*', 'f*', 'alma*', 'rocky*']
             sources = [
                 { name = 'debian-12', url = 'https://example.org/own.img', checksums = 'https://example.org/SUMS' },
                 { name = 'arch', url = 'https://example.org/arch.img', checksums = 'https://example.org/SUMS' },
             ]",
        )
        .known();
        let lines: Vec<String> = known
            .iter()
            .map(|image| format!("{} {}", image.name, image.checksums))
            .collect();
        assert_eq!(
            lines,
            [
                "arch https://example.org/SUMS",
                "debian-12 https://example.org/SUMS",
                "debian-13 http://mirror.example/pub/cloud.debian.org/images/cloud/trixie/latest/SHA512SUMS",
            ]
        );
    }

    #[test]
    fn a_mirror_with_a_query_and_a_name_that_is_taken_are_mistakes() {
        let source = |name| format!("{{ name = '{name}', url = 'http://a/b', checksums = 'http://a/c' }}");
        let sources = ["blank", "own", "own"].map(source).join(", ");
        let mistakes = settings(&format!("mirror = 'http://a/?b'\nsources = [{sources}]")).mistakes();
        assert_eq!(mistakes.len(), 3, "{mistakes:?}");
    }
}
