use std::path::PathBuf;

/// How the plugin is set up.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The name of this node
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    pub node: String,
    /// Where the host's driver root is mounted
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    pub driver_root: PathBuf,
    /// Kubelet's folder, mounted at the path that it has on the host
    #[arg(long, value_name = "FOLDER", default_value = "/var/lib/kubelet")]
    pub kubelet_folder: PathBuf,
    /// Where the container runtime looks for CDI files
    #[arg(long, value_name = "FOLDER", default_value = "/var/run/cdi")]
    pub cdi_folder: PathBuf,
    /// The socket between the plugin and the daemon
    #[arg(long, value_name = "FILE", default_value = cliquet_daemon::protocol::SOCKET)]
    pub daemon_socket: PathBuf,
    /// The control socket of the host's own IMEX, to use that in place of the daemon
    #[arg(long, value_name = "FILE", requires = "host_address")]
    pub host_imex_socket: Option<PathBuf>,
    /// The address to report for that IMEX
    #[arg(long, env = "HOST_IP", value_name = "ADDR")]
    pub host_address: Option<std::net::IpAddr>,
    /// Where the host's /proc is mounted, to tell when no container uses a claim that has vanished
    #[arg(long, value_name = "FOLDER")]
    pub host_proc: Option<PathBuf>,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR")]
    pub probes: Option<std::net::SocketAddr>,
}

impl Settings {
    pub(crate) fn registry_folder(&self) -> PathBuf {
        self.kubelet_folder.join("plugins_registry")
    }

    pub(crate) fn own_folder(&self) -> PathBuf {
        self.kubelet_folder.join("plugins").join(cliquet_api::names::DRIVER)
    }
}
