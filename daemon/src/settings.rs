use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

/// How the daemon is set up.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The address at which other nodes reach this daemon
    #[arg(long, env = "POD_IP")]
    pub address: IpAddr,
    /// Where the host's driver root is mounted
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    pub driver_root: PathBuf,
    /// Where to write IMEX's config and node list
    #[arg(long, value_name = "FOLDER", default_value = "/run/imex")]
    pub work_folder: PathBuf,
    /// The hosts file from which IMEX resolves its peers
    #[arg(long, value_name = "FILE", default_value = "/etc/hosts")]
    pub hosts_file: PathBuf,
    /// Where to create the GPU device files that IMEX opens
    #[arg(long, value_name = "FOLDER", default_value = "/dev")]
    pub device_folder: PathBuf,
    /// Where the host's /proc is mounted, to look for an IMEX that is not ours
    #[arg(long, value_name = "FOLDER")]
    pub host_proc: Option<PathBuf>,
    /// Seconds until IMEX frees the memory that a lost peer had imported; -1 is never
    #[arg(long, value_name = "SECONDS", default_value_t = -1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    pub disconnect_grace: i32,
    /// Whether IMEX, after an unclean stop, waits for the peers that had imported its memory
    #[arg(long, value_name = "MODE", default_value = "RECOVERY", value_parser = ["RECOVERY", "NONE"])]
    pub quorum: String,
    /// Where to serve /healthz and /readyz over HTTP
    #[arg(long, value_name = "ADDR")]
    pub probes: Option<SocketAddr>,
}
