//! The isolated lab: a session whose user has a home and a network of its own. QEMU's NAT leads nowhere there.

use super::libvirtd::GuestStart;
use super::{Kind, Lab, NOBODY, is_root, require};

impl Lab {
    /// As `session`, for guests with a `user` NIC and for programs such as ssh, which look their user's home up.
    pub fn isolated_session() -> Self {
        assert!(
            is_root(),
            "an isolated lab needs root. scripts/test runs the end-to-end tests with sudo"
        );
        require(&["unshare", "nsenter", "ip"]);
        let lab = Self::empty(Kind::Session);
        let home = lab.dir().join("home");
        let users = format!(
            "root:x:0:0::/root:/bin/sh\nnobody:x:{NOBODY}:{NOBODY}::{}:/bin/sh\n",
            home.display()
        );
        lab.write(lab.dir().join("passwd"), users);
        lab.enter_namespaces(include_str!("isolated.sh"));
        lab.first_start(GuestStart::Quick);
        lab
    }
}
