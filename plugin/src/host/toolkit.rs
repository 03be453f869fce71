//! Whether NVIDIA's container toolkit would give a channel to any container that names it in `NVIDIA_IMEX_CHANNELS`.
//!
//! Its mode does not matter. The Operator's `nvidia-legacy` class overrides that, and even in `cdi` mode a container
//! can ask for devices that are made on the spot, which come with the channels.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cliquet_api::names::TOOLKIT_SETTING;

use crate::host::runtime::{config_files, containerd_files};

const RUNTIME: &str = "nvidia-container-runtime";
const PACKAGE_FOLDER: &str = "usr/bin";
/// Where the GPU Operator installs it by default, and on GKE.
const OPERATOR_FOLDERS: [&str; 2] = ["usr/local/nvidia/toolkit", "home/kubernetes/bin/nvidia/toolkit"];

/// The cause and its cure, if a toolkit on the host with this root would.
pub(crate) fn channel_leak(root: &Path) -> Option<String> {
    let known = OPERATOR_FOLDERS.into_iter().chain([PACKAGE_FOLDER]).map(PathBuf::from);
    let folders: BTreeSet<_> = known.chain(configured_folders(root)).collect();
    folders.iter().find_map(|folder| {
        // The Operator's installer keeps the config beside the programs.
        let beside = folder.join(".config").join(RUNTIME).join("config.toml");
        let is_operators = root.join(&beside).exists();
        let file = if is_operators { beside } else { Path::new("etc").join(RUNTIME).join("config.toml") };
        let ignores = match fs::read_to_string(root.join(&file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => !root.join(folder).join(RUNTIME).exists(),
            text => text.is_ok_and(|text| ignores_requests(&text)),
        };
        let cure = match is_operators {
            true => format!("add NVIDIA_CONTAINER_TOOLKIT_OPT_IN_FEATURES={TOOLKIT_SETTING} to the GPU Operator's toolkit.env"),
            false => format!("set features.{TOOLKIT_SETTING} = true there"),
        };
        let file = file.display();
        (!ignores).then(|| format!("by /{file}, NVIDIA's container toolkit gives any container the IMEX channels that it names; {cure}"))
    })
}

fn ignores_requests(config: &str) -> bool {
    config
        .parse::<toml::Table>()
        .is_ok_and(|all| all.get("features").and_then(|it| it.get(TOOLKIT_SETTING)?.as_bool()) == Some(true))
}

/// The folders from which a container runtime is set up to run the toolkit.
fn configured_folders(root: &Path) -> Vec<PathBuf> {
    let of_crio =
        ["etc/crio", "etc/crio/crio.conf.d"].into_iter().flat_map(|it| config_files(&root.join(it)));
    let files = containerd_files(root).into_iter().chain(of_crio);
    let texts: Vec<_> = files.filter_map(|file| fs::read_to_string(file).ok()).collect();
    let paths = texts.iter().flat_map(|text| text.split(['"', '\''])).filter_map(|it| it.strip_prefix('/'));
    let programs = paths.map(Path::new).filter(|path| path.file_stem().is_some_and(|name| name == RUNTIME));
    programs.filter_map(|path| Some(path.parent()?.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKAGED: &str = "etc/nvidia-container-runtime/config.toml";
    const OPERATORS: &str = "usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml";
    const SAFE: &str = "[features]\nignore-imex-channel-requests = true\n";

    fn leak(files: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        channel_leak(root.path()).unwrap_or_default()
    }

    #[test]
    fn only_the_setting_makes_a_toolkit_safe() {
        let saved_on_windows = "\u{feff}# ours\r\nfeatures.ignore-imex-channel-requests=true # on\r\n";
        for text in [SAFE, saved_on_windows] {
            assert_eq!(leak(&[(PACKAGED, text)]), "");
        }
        for text in [
            "",
            "[nvidia-container-runtime]\nmode = \"cdi\"",
            "[features]\n# ignore-imex-channel-requests = true",
            "[features]\nignore-imex-channel-requests = false",
            "[nvidia-ctk]\nignore-imex-channel-requests = true",
            "[features\nignore-imex-channel-requests = true",
        ] {
            assert!(leak(&[(PACKAGED, text)]).contains(PACKAGED), "{text}");
        }
    }

    #[test]
    fn every_installation_counts_wherever_it_is() {
        assert_eq!(leak(&[]), "");
        assert!(leak(&[("usr/bin/nvidia-container-runtime", "")]).contains(PACKAGED));
        assert!(leak(&[(PACKAGED, SAFE), (OPERATORS, "")]).contains("toolkit.env"));
        let (program, config) = ("usr/local/nvidia/toolkit/nvidia-container-runtime", (OPERATORS, SAFE));
        assert_eq!(leak(&[(program, ""), config]), "");
        let handler = (
            "etc/crio/crio.conf.d/99-nvidia.conf",
            r#"runtime_path = "/opt/kit/nvidia-container-runtime.legacy""#,
        );
        assert!(
            leak(&[handler, ("opt/kit/.config/nvidia-container-runtime/config.toml", "")])
                .contains("/opt/kit")
        );
    }
}
