//! Digests that stand in for cloud-init text, Ignition configs and secrets wherever those would be shown.

use super::tables::Spec;
use crate::names::{Digest, Sensitive};
use crate::problem::Invalid;

const PREFIX: &str = "digest:";
/// Half of a SHA-256. Without the other half, nobody can extend a digest to that of a longer text.
const HEX_DIGITS: usize = 32;

/// A random value that only the agent knows, so that nobody can test guesses of a password against its digest.
#[derive(Clone, Debug, Default)]
pub struct DigestKey(pub Sensitive);

impl DigestKey {
    pub fn digest_of(&self, text: &str) -> String {
        let key = Digest::of(self.0.reveal());
        let digest = Digest::of(format!("{key}{text}"));
        format!("{PREFIX}{}", &digest[..HEX_DIGITS])
    }

    /// The spec as it may be shown: with digests for its secret text, and without a URL's credentials.
    pub fn conceal(&self, spec: &Spec) -> Spec {
        let mut shown = spec.clone();
        shown.image = spec.image.as_ref().map(|image| image.without_credentials());
        for text in secret_texts(&mut shown) {
            *text = Sensitive::new(self.digest_of(text.reveal()));
        }
        shown
    }

    /// `given`, with all that [`DigestKey::conceal`] hid of `recorded` put back.
    pub fn reveal(&self, given: &Spec, recorded: &Spec) -> Result<Spec, Invalid> {
        let mut spec = given.clone();
        let mut recorded = recorded.clone();
        if spec.image.is_some() && spec.image == recorded.image.as_ref().map(|image| image.without_credentials()) {
            spec.image.clone_from(&recorded.image);
        }
        let known = secret_texts(&mut recorded);
        for text in secret_texts(&mut spec).into_iter().filter(|text| is_digest(text)) {
            let original = known
                .iter()
                .find(|known| self.digest_of(known.reveal()) == text.reveal());
            let Some(original) = original else {
                return Err(Invalid::new(format!(
                    "`{}` stands for a text that this workspace does not have; give the text itself",
                    text.reveal()
                )));
            };
            text.clone_from(original);
        }
        Ok(spec)
    }
}

pub fn is_digest(text: &Sensitive) -> bool {
    let digits = text.reveal().strip_prefix(PREFIX);
    digits.is_some_and(|digits| digits.len() == HEX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn secret_texts(spec: &mut Spec) -> Vec<&mut Sensitive> {
    let mut texts = Vec::new();
    if let Some(cloud_init) = &mut spec.cloud_init {
        texts.extend(&mut cloud_init.user_data);
        texts.extend(&mut cloud_init.user_data_base64);
        texts.extend(&mut cloud_init.network_config);
        texts.extend(&mut cloud_init.meta_data);
    }
    if let Some(ignition) = &mut spec.ignition {
        texts.push(&mut ignition.config);
    }
    texts
}
