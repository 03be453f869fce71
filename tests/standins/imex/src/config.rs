//! IMEX's config file and node list, and the stand-in's own settings.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::tls::Tls;

const KNOWN_KEYS: &str = "DAEMONIZE LOG_LEVEL LOG_FILE_NAME LOG_USE_SYSLOG LOG_APPEND_TO_LOG \
    LOG_FILE_MAX_SIZE LOG_MAX_ROTATE_COUNT STATS_FILE_NAME SERVER_PORT BIND_INTERFACE_IP \
    NETWORK_INTERFACE IMEX_NODE_CONFIG_FILE IMEX_WAIT_FOR_QUORUM IMEX_NODE_DISCONNECTED_GRACE_TIME \
    IMEX_CMD_ENABLED IMEX_CMD_PORT IMEX_CMD_BIND_INTERFACE_IP IMEX_CMD_UNIX_DOMAIN_PATH \
    IMEX_ENABLE_AUTH_ENCRYPTION IMEX_AUTH_ENCRYPTION_MODE IMEX_AUTH_SOURCE IMEX_SECURITY_TARGET_OVERRIDE \
    IMEX_SERVER_KEY IMEX_SERVER_CERT IMEX_SERVER_CERT_AUTH IMEX_CLIENT_KEY IMEX_CLIENT_CERT IMEX_CLIENT_CERT_AUTH \
    IMEX_GSS_SERVICE_NAME IMEX_GSS_TIMEOUT_SEC IMEX_GSS_RETRY_INTERVAL_SEC IMEX_GSS_SEC_CONTEXT_LIFETIME_SEC \
    IMEX_GSS_SHUTDOWN_ON_FAILURE";

/// What the stand-in uses of IMEX's config.
pub struct Config {
    /// Whether IMEX would leave the foreground.
    pub daemonize: bool,
    /// The port that peers connect to.
    pub peer_port: u16,
    /// Where the control tool connects, if it may.
    pub command: Option<SocketAddr>,
    /// A socket at which it may connect as well.
    pub command_socket: Option<PathBuf>,
    /// The node list. A line's position is that node's id.
    pub nodes: Vec<String>,
    /// Present if peers use mutual TLS.
    pub tls: Option<Tls>,
}

impl Config {
    /// Reads the file named after `-c`, refusing any key that IMEX does not have.
    pub fn from_arguments(arguments: &[String]) -> Result<Self> {
        let named = arguments.iter().skip_while(|argument| *argument != "-c").nth(1);
        let values = read_pairs(Path::new(named.map_or("/etc/nvidia-imex/config.cfg", String::as_str)))?;
        for key in values.keys() {
            ensure!(KNOWN_KEYS.split(' ').any(|known| known == key), "unknown config key {key}");
        }
        let get = |key: &str, default: &'static str| {
            values.get(key).map(String::as_str).filter(|value| !value.is_empty()).unwrap_or(default)
        };
        let list = get("IMEX_NODE_CONFIG_FILE", "/etc/nvidia-imex/nodes_config.cfg");
        let nodes = std::fs::read_to_string(list).with_context(|| format!("cannot read {list}"))?;
        let command = SocketAddr::new(
            get("IMEX_CMD_BIND_INTERFACE_IP", "0.0.0.0").parse()?,
            get("IMEX_CMD_PORT", "50005").parse()?,
        );
        Ok(Self {
            daemonize: get("DAEMONIZE", "1") == "1",
            peer_port: get("SERVER_PORT", "50000").parse()?,
            command: (get("IMEX_CMD_ENABLED", "0") == "1").then_some(command),
            command_socket: Some(get("IMEX_CMD_UNIX_DOMAIN_PATH", ""))
                .filter(|it| !it.is_empty())
                .map(PathBuf::from),
            tls: (get("IMEX_ENABLE_AUTH_ENCRYPTION", "0") == "1").then(|| Tls(values.clone())),
            nodes: nodes.lines().map(str::to_owned).collect(),
        })
    }
}

fn read_pairs(path: &Path) -> Result<HashMap<String, String>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|line| match line.split_once('=') {
            Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
            None => bail!("{}: not KEY=value: {line}", path.display()),
        })
        .collect()
}

/// A file in `etc/standin` of the driver root that holds this program.
pub fn standin_file(name: &str) -> Result<PathBuf> {
    // Started through a loader, the process's executable is that.
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let folder = program.ancestors().map(|root| root.join("etc/standin")).find(|folder| folder.is_dir());
    Ok(folder.context("not inside a driver root")?.join(name))
}

/// One of the stand-in's settings. It is read afresh, so that a test can change a running IMEX.
pub fn setting(key: &str) -> Option<String> {
    read_pairs(&standin_file("imex.conf").ok()?).ok()?.remove(key)
}

/// Waits for as many milliseconds as a setting says.
pub async fn delay(key: &str) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(setting(key).map_or(Ok(0), |text| text.parse())?)).await;
    Ok(())
}

/// Resolves a name through the C library. Nodes that share one `/etc/hosts` set `hosts` instead.
pub async fn resolve(name: &str) -> Option<IpAddr> {
    let Some(path) = setting("hosts") else {
        return Some(tokio::net::lookup_host((name, 0)).await.ok()?.next()?.ip());
    };
    std::fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|word| word == name).then_some(address)
    })
}
