//! Why cloud-init would not do what a spec's user-data seems to ask. It says so only in the guest's own log.
//!
//! These are warnings, since a guest may have handlers of its own. None quotes the user-data.

use serde::de::IgnoredAny;
use serde_yaml_ng::Value;

use super::lookalikes;

const CLOUD_CONFIG: &str = "#cloud-config";
/// cloud-init looks for these after any white space, in either case.
const HEADINGS: [&str; 6] = [
    CLOUD_CONFIG,
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "## template:",
];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How far cloud-init looks for the header of a MIME archive.
const MIME_WINDOW: usize = 4096;

/// `has_ssh_keys` says whether the seed has keys for the default user.
pub fn doubt_about(user_data: &[u8], has_ssh_keys: bool) -> Option<String> {
    let beginning = String::from_utf8_lossy(&user_data[..user_data.len().min(MIME_WINDOW)]);
    if user_data.starts_with(&GZIP_MAGIC) || beginning.to_ascii_lowercase().contains("mime-version:") {
        return None;
    }
    let Some(text) = str::from_utf8(user_data).ok().filter(|text| !text.contains('\0')) else {
        return Some(
            "cloud-init will ignore the user-data, which is neither UTF-8 text nor gzip; save it as UTF-8".into(),
        );
    };
    let first_line = text.trim_start().lines().next()?.to_ascii_lowercase();
    if !HEADINGS.iter().any(|heading| first_line.starts_with(heading)) {
        return Some(format!(
            "cloud-init will ignore the user-data, since its first line is not `{CLOUD_CONFIG}`, \
             a script's `#!`, or another heading that it knows"
        ));
    }
    if first_line.trim_end() != CLOUD_CONFIG {
        return None;
    }
    if let Some(cause) = flaw_in_yaml(text) {
        return Some(format!("cloud-init may misread or ignore the user-data: {cause}"));
    }
    (has_ssh_keys && drops_default_user(text)).then(|| {
        "`ssh_keys` are for the image's default user, and the user-data's `users` leaves that one out; \
         add `default` to that list"
            .to_owned()
    })
}

fn flaw_in_yaml(text: &str) -> Option<String> {
    let Err(error) = serde_yaml_ng::from_str::<IgnoredAny>(text) else {
        return has_odd_key(text).then(|| lookalikes::in_structure(text)).flatten();
    };
    let line = error.location().map_or(1, |place| place.line());
    let cause = lookalikes::tab_in_yaml(text, line).or_else(|| lookalikes::in_structure(text));
    Some(cause.unwrap_or_else(|| format!("line {line} is not valid YAML")))
}

/// A line that is indented with a no-break space is valid YAML: the space becomes a part of a key at the top level.
/// With one after a colon, the key and its value become one text.
fn has_odd_key(text: &str) -> bool {
    let is_plain = |key: &Value| key.as_str().is_none_or(str::is_ascii);
    match serde_yaml_ng::from_str(text) {
        Ok(Value::Mapping(table)) => !table.keys().all(is_plain),
        Ok(Value::String(_)) => true,
        _ => false,
    }
}

fn drops_default_user(text: &str) -> bool {
    let config: Value = serde_yaml_ng::from_str(text).unwrap_or_default();
    let is_default = |user: &Value| user == "default" || user["name"] == "default";
    let users = config["users"].as_sequence();
    // The older key `user` describes the default user, and so keeps it.
    config["user"].is_null() && users.is_some_and(|users| !users.iter().any(is_default))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cloud_init_knows_raises_no_doubt() {
        let known: [&[u8]; 10] = [
            b"",
            b" \n",
            b"\n #Cloud-Config\r\npackages: [git]\r\n",
            b"#cloud-config\nusers: [default, {name: me}]",
            "#cloud-config\nwrite_files:\n- content: |\n    Note\u{a0}: \u{201c}a\u{201d}\n    \tb\n".as_bytes(),
            b"#!/bin/sh\n\techo",
            b"#include-once\nfile:///a",
            b"## template: jinja\n#cloud-config\n{% if a %}",
            b"Content-Type: multipart/mixed\nMIME-Version: 1.0\n",
            b"\x1f\x8b\x08\0",
        ];
        for user_data in known {
            assert_eq!(doubt_about(user_data, true), None, "{}", user_data.escape_ascii());
        }
    }

    #[test]
    fn what_it_would_ignore_gets_its_cause_and_is_never_quoted() {
        let cases: [(&[u8], &str); 10] = [
            (b"password: hunter2", "first line is not"),
            (b"# cloud-config\npassword: hunter2", "first line is not"),
            (b"---\n#cloud-config\npassword: hunter2", "first line is not"),
            (b"#cloud-config\npassword: hunter2\xe9", "save it as UTF-8"),
            (b"#\0c\0l\0", "save it as UTF-8"),
            (b"#cloud-config\nruncmd:\n\t- hunter2", "line 3 is indented with a tab"),
            (b"#cloud-config\na: b\nc: hunter2: d", "line 3 is not valid YAML"),
            (
                "#cloud-config\nchpasswd:\n\u{a0}\u{a0}list: hunter2".as_bytes(),
                "line 3 has a no-break space",
            ),
            (
                "#cloud-config\npassword:\u{a0}hunter2".as_bytes(),
                "line 2 has a no-break space",
            ),
            (b"#cloud-config\nusers: [{name: hunter2}]", "add `default`"),
        ];
        for (user_data, cause) in cases {
            let doubt = doubt_about(user_data, true).expect(cause);
            assert!(doubt.contains(cause) && !doubt.contains("hunter2"), "{doubt}");
        }
        assert_eq!(doubt_about(b"#cloud-config\nusers: [{name: me}]", false), None);
    }
}
