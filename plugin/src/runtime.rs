//! What the container runtime's configuration says of CDI.

use std::path::Path;

use cliquet_service::driver::DriverRoot;

/// What containerd's usual files set `enable_cdi` to. Later files win, as they do for containerd.
pub(crate) fn containerd_cdi(host_proc: &Path) -> Option<bool> {
    let folder = DriverRoot::of_host(host_proc).0.join("etc/containerd");
    let imports = std::fs::read_dir(folder.join("conf.d")).into_iter().flatten().flatten();
    let mut files: Vec<_> = imports.map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "toml"));
    files.sort();
    files.insert(0, folder.join("config.toml"));
    files.iter().rev().find_map(|file| cdi_setting(&std::fs::read_to_string(file).ok()?))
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
