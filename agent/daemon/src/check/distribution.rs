//! The family of the host's distribution, and what it calls the packages that a remedy names.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// With Ubuntu.
    Debian,
    /// RHEL, its rebuilds, and Fedora.
    RedHat,
    Other,
}

#[derive(Clone, Copy)]
pub enum Package {
    Libvirt,
    Qemu,
    QemuImg,
    Xorriso,
    UtilLinux,
    Swtpm,
    Virtiofsd,
    Uefi,
}

impl Package {
    /// On Debian, and on RHEL.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Libvirt => (
                "libvirt-daemon-system",
                "libvirt-daemon-kvm libvirt-daemon-config-network",
            ),
            Self::Qemu => ("qemu-system-x86", "qemu-kvm"),
            Self::QemuImg => ("qemu-utils", "qemu-img"),
            Self::Xorriso => ("xorriso", "xorriso"),
            Self::UtilLinux => ("util-linux", "util-linux"),
            Self::Swtpm => ("swtpm swtpm-tools", "swtpm swtpm-tools"),
            Self::Virtiofsd => ("virtiofsd", "virtiofsd"),
            Self::Uefi => ("ovmf", "edk2-ovmf"),
        }
    }
}

impl Family {
    pub fn of_this_host() -> Self {
        let text =
            std::fs::read_to_string("/etc/os-release").or_else(|_| std::fs::read_to_string("/usr/lib/os-release"));
        Self::of(&text.unwrap_or_default())
    }

    fn of(os_release: &str) -> Self {
        let settings = os_release.lines().filter_map(|line| line.split_once('='));
        let lists = settings.filter(|(key, _)| matches!(*key, "ID" | "ID_LIKE"));
        let mut names = lists.flat_map(|(_, list)| list.trim_matches(['"', '\'']).split_whitespace());
        let family = names.find_map(|name| match name {
            "debian" | "ubuntu" => Some(Self::Debian),
            "rhel" | "fedora" | "centos" => Some(Self::RedHat),
            _ => None,
        });
        family.unwrap_or(Self::Other)
    }

    pub fn install(self, package: Package) -> String {
        let (debian, red_hat) = package.names();
        match self {
            Self::Debian => format!("run `apt install {debian}`"),
            Self::RedHat => format!("run `dnf install {red_hat}`"),
            Self::Other if debian == red_hat => format!("install {debian}"),
            Self::Other => format!("install what Debian calls {debian}, and RHEL {red_hat}"),
        }
    }

    pub fn start_libvirt(self) -> &'static str {
        match self {
            Self::Debian => "`systemctl start libvirtd`",
            Self::RedHat | Self::Other => "`systemctl start virtqemud.socket virtnetworkd.socket virtstoraged.socket`",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_names_the_package_as_the_hosts_family_does() {
        let cases = [
            ("ID=debian", "run `apt install ovmf`"),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"", "run `apt install ovmf`"),
            (
                "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"",
                "run `dnf install edk2-ovmf`",
            ),
            ("ID=fedora", "run `dnf install edk2-ovmf`"),
            ("ID=arch", "install what Debian calls ovmf, and RHEL edk2-ovmf"),
        ];
        for (os_release, remedy) in cases {
            assert_eq!(Family::of(os_release).install(Package::Uefi), remedy);
        }
    }
}
