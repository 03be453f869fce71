//! The host's NVIDIA driver install, as mounted into a container.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

const LIBRARY_FOLDERS: [&str; 11] = [
    "",
    "usr/lib64",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib/x86_64-linux-gnu",
    "lib64",
    "lib/aarch64-linux-gnu",
    "lib/x86_64-linux-gnu",
    "usr/lib/nvidia/tesla",
    "usr/local/lib64",
    "usr/local/lib",
    // Last, because some distributions keep 32-bit libraries there.
    "usr/lib",
];
const PROGRAM_FOLDERS: [&str; 7] =
    ["usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin", "opt/bin"];
/// Debian reaches these through absolute links, which only [`DriverRoot::resolve`] can follow.
const NVIDIA_LIBRARIES: [&str; 3] = ["libnvidia-ml.so.1", "libcuda.so.1", "libnvidia-nscq.so.2"];
const LOADER: &str =
    if cfg!(target_arch = "aarch64") { "lib/ld-linux-aarch64.so.1" } else { "lib64/ld-linux-x86-64.so.2" };
const MAX_LINKS: u32 = 40;

/// The folder that the driver is installed under.
#[derive(Clone, Debug)]
pub struct DriverRoot(pub PathBuf);

impl DriverRoot {
    /// The host's own root, seen through a mount of its `/proc`.
    pub fn of_host(host_proc: &Path) -> Self {
        Self(host_proc.join("1/root"))
    }

    /// Finds a shared library.
    pub fn library(&self, name: &str) -> Result<PathBuf> {
        self.find(&LIBRARY_FOLDERS, name)
    }

    /// Finds a program.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        self.find(&PROGRAM_FOLDERS, name)
    }

    /// The dynamic loader, if the root has a C library of its own.
    pub fn loader(&self) -> Option<PathBuf> {
        self.find(&[""], LOADER).ok()
    }

    /// Where its programs find their libraries.
    pub fn library_folders(&self) -> impl Iterator<Item = PathBuf> {
        let usual = LIBRARY_FOLDERS.iter().filter_map(|folder| self.resolve(Path::new(folder)));
        let linked =
            NVIDIA_LIBRARIES.iter().filter_map(|name| Some(self.library(name).ok()?.parent()?.to_owned()));
        usual.filter(|folder| folder.is_dir()).chain(linked)
    }

    fn find(&self, folders: &[&str], name: &str) -> Result<PathBuf> {
        let mut candidates = folders.iter().filter_map(|folder| self.resolve(&Path::new(folder).join(name)));
        let found = candidates.find(|path| path.is_file());
        found.with_context(|| format!("there is no {name} in the driver root {}", self.0.display()))
    }

    /// Follows links as the host would: an absolute one starts at the driver root, not at ours.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { return Some(self.0.join(resolved)) };
            let mut after = components.as_path().to_owned();
            match next {
                Component::RootDir => resolved.clear(),
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => match self.0.join(&resolved).join(name).read_link() {
                    Ok(_) if links == MAX_LINKS => return None,
                    Ok(target) => (after, links) = (target.join(after), links + 1),
                    Err(_) => resolved.push(name),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
    }

    /// Reads a file of `/proc`. The driver root's view comes first, because a runtime may mask ours.
    pub fn read_proc(&self, name: &str) -> Result<String> {
        let read = |root: &Path| std::fs::read_to_string(root.join("proc").join(name));
        read(&self.0).or_else(|_| read(Path::new("/"))).with_context(|| format!("cannot read /proc/{name}"))
    }

    /// The number of a `Key: value` line in a file of `/proc`.
    pub fn proc_number(&self, name: &str, key: &str) -> Result<u32> {
        number_in(&self.read_proc(name)?, key).with_context(|| format!("/proc/{name} has no {key}"))
    }

    /// The major number of a character device. It differs between nodes and between boots.
    pub fn device_major(&self, device: &str) -> Result<u32> {
        major_in(&self.read_proc("devices")?, device)
            .with_context(|| format!("/proc/devices has no character device {device}; is the driver loaded?"))
    }
}

/// The number of a `Key: value` line.
pub fn number_in(text: &str, key: &str) -> Option<u32> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok())
}

/// The major number of a character device, from the text of `/proc/devices`.
pub fn major_in(devices: &str, device: &str) -> Option<u32> {
    let characters = devices.lines().take_while(|line| !line.starts_with("Block devices"));
    let mut named = characters.filter_map(|line| line.trim().split_once(' '));
    named.find(|(_, name)| *name == device).and_then(|(major, _)| major.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn absolute_links_stay_inside_the_driver_root_and_loops_end() {
        let folder = tempfile::tempdir().unwrap();
        let (root, at) = (DriverRoot(folder.path().into()), |path| folder.path().join(path));
        fs::create_dir_all(at("usr/lib64")).unwrap();
        fs::write(at("usr/real.so"), "").unwrap();
        symlink("/usr/lib64/../real.so", at("usr/lib64/libx.so.1")).unwrap();
        symlink("loop.so", at("usr/lib64/loop.so")).unwrap();
        assert_eq!(root.library("libx.so.1").unwrap(), at("usr/real.so"));
        assert!(root.library("loop.so").is_err());
    }

    #[test]
    fn a_library_is_found_wherever_distributions_put_it_and_so_is_its_folder() {
        for place in ["usr/lib/nvidia/tesla", "usr/local/lib", "lib64", "opt/nvidia/current"] {
            let folder = tempfile::tempdir().unwrap();
            let (root, place) = (DriverRoot(folder.path().into()), folder.path().join(place));
            fs::create_dir_all(&place).unwrap();
            fs::write(place.join("libcuda.so.1"), "").unwrap();
            if place.ends_with("current") {
                fs::create_dir_all(root.0.join("usr/lib")).unwrap();
                symlink("/opt/nvidia/current/libcuda.so.1", root.0.join("usr/lib/libcuda.so.1")).unwrap();
            }
            assert_eq!(root.library("libcuda.so.1").unwrap(), place.join("libcuda.so.1"));
            assert!(root.library_folders().any(|found| found == place));
        }
    }

    #[test]
    fn a_major_needs_the_exact_name_among_the_character_devices() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("proc")).unwrap();
        let devices = "Character devices:\n234 nvidia-caps-imex-channels\n 99 nvidia-caps\n\nBlock devices:\n  7 loop\n";
        fs::write(folder.path().join("proc/devices"), devices).unwrap();
        let root = DriverRoot(folder.path().into());
        assert_eq!(root.device_major("nvidia-caps").unwrap(), 99);
        assert!(root.device_major("loop").is_err());
    }
}
