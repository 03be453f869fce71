//! Supervises the host driver's own `nvidia-imex`, as the plugin on the same node asks.

mod control;
mod files;
mod imex;
mod monitor;
pub mod protocol;
mod sandbox;
pub mod server;
pub mod supervisor;

use std::net::IpAddr;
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
}
