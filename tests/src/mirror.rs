//! A mirror of the images' publishers, on a lab's loopback.

use sha2::{Digest, Sha512};

use crate::{Guest, HttpServer, Lab, run};

const DEBIAN: &str = "cloud.debian.org/images/cloud/trixie/latest";
const DEBIAN_FILE: &str = "debian-13-genericcloud-amd64.qcow2";

/// It serves until it is dropped. An agent that is pointed at it asks nobody else for a well-known image.
pub struct Mirror {
    lab: Lab,
    pub server: HttpServer,
}

impl Lab {
    /// A mirror that has `guest` as `debian-13`.
    #[track_caller]
    pub fn mirror(&self, guest: impl Into<Guest>) -> Mirror {
        let mirror = Mirror {
            lab: self.clone(),
            server: self.http_server(),
        };
        mirror.publish(guest);
        mirror
    }
}

impl Mirror {
    /// Makes `guest` the latest `debian-13`: a qcow2 file, in a list of SHA-512s. Gives the file's bytes.
    #[track_caller]
    pub fn publish(&self, guest: impl Into<Guest>) -> Vec<u8> {
        let converted = self.lab.files().join("mirrored.qcow2");
        let mut convert = self.lab.command("qemu-img");
        run(convert
            .args(["convert", "-O", "qcow2"])
            .arg(self.lab.image(guest))
            .arg(&converted))
        .ok();
        let converted = self.lab.reach(converted);
        let bytes = std::fs::read(&converted).expect("read the converted image");
        std::fs::remove_file(converted).expect("remove the converted image");

        let line = |bytes: &[u8], name: &str| format!("{}  {name}\n", hex::encode(Sha512::digest(bytes)));
        let list = line(b"{}", "debian-13-genericcloud-amd64.json") + &line(&bytes, DEBIAN_FILE);
        self.server.serve(&format!("{DEBIAN}/SHA512SUMS"), list);
        self.server.serve(&Self::image_path(), &bytes);
        bytes
    }

    /// Where `debian-13` lies on the server.
    pub fn image_path() -> String {
        format!("{DEBIAN}/{DEBIAN_FILE}")
    }

    /// How often `debian-13` has been asked for.
    pub fn downloads(&self) -> usize {
        let requests = self.server.requests();
        requests.iter().filter(|path| **path == Self::image_path()).count()
    }

    /// The variable for an agent that has no settings file.
    pub fn environment(&self) -> (&'static str, String) {
        ("HOSTLERD_IMAGES__MIRROR", self.server.url(""))
    }

    /// The settings for an agent of the lab, which otherwise has every well-known name turned off.
    pub fn settings(&self) -> String {
        format!("[images]\ndisabled = []\nmirror = '{}'\n", self.server.url(""))
    }
}
