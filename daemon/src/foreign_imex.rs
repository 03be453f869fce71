//! Finds an IMEX that is not ours. The kernel driver takes only one.

use std::fs;
use std::path::Path;

use cliquet_service::files::processes;

/// What is in the way, if anything. Call it only while ours does not run.
pub(crate) fn find(host_proc: &Path) -> Option<String> {
    let read = |process: &Path, name| fs::read_to_string(process.join(name)).unwrap_or_default();
    let is_imex = |process: &Path| {
        read(process, "comm") == "nvidia-imex\n" && !read(process, "stat").contains("(nvidia-imex) Z")
    };
    let process = processes(host_proc).ok()?.find(|process| is_imex(process))?;
    let pid = process.file_name()?.display();
    Some(match read(&process, "cgroup").contains("kubepods") {
        true => {
            format!("another Pod runs nvidia-imex on this node, as process {pid}; a node can run only one")
        }
        false => {
            format!("the host runs its own nvidia-imex, as process {pid}; stop and mask nvidia-imex.service")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_live_imex_counts_and_a_pods_is_told_from_the_hosts() {
        let found = |name: &str, state: &str, cgroup: &str| {
            let proc = tempfile::tempdir().unwrap();
            let at = |file| proc.path().join("7").join(file);
            fs::create_dir(at("")).unwrap();
            fs::write(at("comm"), format!("{name}\n")).unwrap();
            fs::write(at("stat"), format!("7 ({name}) {state} 1")).unwrap();
            fs::write(at("cgroup"), cgroup).unwrap();
            find(proc.path())
        };
        assert_eq!(found("nvidia-imex-ctl", "S", ""), None);
        assert_eq!(found("nvidia-imex", "Z", ""), None);
        assert!(found("nvidia-imex", "S", "0::/system.slice").unwrap().contains("nvidia-imex.service"));
        assert!(found("nvidia-imex", "S", "0::/kubepods.slice").unwrap().contains("another Pod"));
    }
}
