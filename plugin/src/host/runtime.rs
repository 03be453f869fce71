//! What the container runtime's configuration says of CDI.

use std::path::{Path, PathBuf};

use cliquet_service::driver::DriverRoot;

/// Where a host has containerd's config, also under k3s, RKE2, k0s and MicroK8s.
const CONTAINERD_FOLDERS: [&str; 5] = [
    "etc/containerd",
    "var/lib/rancher/k3s/agent/etc/containerd",
    "var/lib/rancher/rke2/agent/etc/containerd",
    "etc/k0s",
    "var/snap/microk8s/current/args",
];

/// What containerd's usual files set `enable_cdi` to. Later files win, as they do for containerd.
pub(crate) fn containerd_cdi(host_proc: &Path) -> Option<bool> {
    let files = containerd_files(&DriverRoot::of_host(host_proc).0);
    files.iter().rev().find_map(|file| cdi_setting(&std::fs::read_to_string(file).ok()?))
}

/// Those files on the host with this root, whether or not they exist.
pub(crate) fn containerd_files(root: &Path) -> Vec<PathBuf> {
    let files = CONTAINERD_FOLDERS.map(|folder| root.join(folder)).into_iter().flat_map(|folder| {
        let imports = ["conf.d", "containerd.d"].map(|name| config_files(&folder.join(name))).concat();
        ["config.toml", "containerd.toml"].map(|name| folder.join(name)).into_iter().chain(imports)
    });
    files.filter(|file| file.extension().is_some_and(|it| it == "toml")).collect()
}

/// A folder's files, in the order in which a runtime reads them.
pub(crate) fn config_files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    files.sort();
    files
}

fn cdi_setting(config: &str) -> Option<bool> {
    config.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let (key, value) = line.split('#').next()?.split_once('=')?;
        (key.trim() == "enable_cdi").then(|| value.trim().parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_sets_nothing_and_an_import_beats_the_main_file() {
        let proc = tempfile::tempdir().unwrap();
        let folder = proc.path().join("1/root/etc/containerd");
        std::fs::create_dir_all(folder.join("conf.d")).unwrap();
        let after =
            |file, text| (std::fs::write(folder.join(file), text).unwrap(), containerd_cdi(proc.path())).1;
        assert_eq!(after("config.toml", "# enable_cdi = true\n"), None);
        assert_eq!(after("config.toml", "  enable_cdi=false # off\r\n"), Some(false));
        assert_eq!(after("conf.d/99-nvidia.toml", "enable_cdi = true"), Some(true));
    }
}
