//! Asks IMEX how it is, through `nvidia-imex-ctl`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cliquet_service::driver::DriverRoot;
use serde_json::Value;

use crate::sandbox;

/// The tool is known to hang.
const STATE_DEADLINE: Duration = Duration::from_secs(5);
/// For this it asks every peer, and waits for those that are down.
const PEERS_DEADLINE: Duration = Duration::from_secs(120);
/// The loader's exit code, as when a driver root is only half filled.
const CANNOT_LOAD: i32 = 127;

/// What the control tool found.
#[derive(Debug, PartialEq)]
pub enum Finding {
    /// The tool is missing or hangs, as this says. That tells nothing about IMEX.
    Unknown(String),
    /// It ran and got no answer, for this reason.
    Silent(String),
    /// IMEX is in this state.
    NotReady(String),
    /// IMEX is ready.
    Ready,
}

/// The slots that IMEX is connected with, or why they are not known.
pub type Connections = Result<BTreeSet<u32>, String>;

/// Reads the output of `-q`.
pub fn read_state(said: &str) -> Finding {
    match said.lines().any(|line| line.trim() == "READY") {
        true => Finding::Ready,
        false => Finding::NotReady(said.trim().chars().take(200).collect()),
    }
}

/// Reads from the output of `-N -j` which other slots this one is connected with, in both directions.
///
/// The peer's own row is what shows that it has found an IMEX that was restarted. IMEX's verdict on the whole domain
/// is of no use, because it counts unused slots as faults.
pub fn read_connections(said: &str, slot: u32) -> Result<BTreeSet<u32>> {
    let report: Value = serde_json::from_str(said).context("the list from nvidia-imex-ctl is not JSON")?;
    let (own, row) = (slot.to_string(), |node: &str| &report["nodes"][node]["connections"]);
    let reaches = |from: &str, to: &str| row(from)[to]["status"] == "CONNECTED";
    // An IMEX that the tool could not ask has a row of INVALID.
    ensure!(reaches(&own, &own), "the list from nvidia-imex-ctl has no connections of this node");
    let peers = row(&own).as_object().into_iter().flat_map(|row| row.keys());
    let connected = peers.filter(|peer| reaches(&own, peer) && reaches(peer, &own));
    Ok(connected.filter_map(|peer| peer.parse().ok()).filter(|peer| *peer != slot).collect())
}

/// The control tool, aimed at one IMEX. It is looked up at each use, since the driver root may be refilled.
#[derive(Clone)]
pub struct Control {
    driver: DriverRoot,
    target: Vec<OsString>,
}

impl Control {
    pub(crate) fn of_own(driver: DriverRoot, config: &Path) -> Self {
        Self { driver, target: vec!["-c".into(), config.into()] }
    }

    /// For the host's service, at this socket.
    pub fn of_host(driver: DriverRoot, socket: &Path) -> Self {
        let mut flag = OsString::from("--u=");
        flag.push(socket);
        Self { driver, target: vec![flag] }
    }

    /// Checks whether IMEX is ready.
    pub async fn examine(self) -> Finding {
        match self.ask(&["-q"], STATE_DEADLINE).await {
            Err(error) => Finding::Unknown(format!("{error:#}")),
            Ok(output) if output.status.code() == Some(CANNOT_LOAD) => Finding::Unknown(complaint(&output)),
            Ok(output) if !output.status.success() => Finding::Silent(complaint(&output)),
            // It is not documented which of the two streams gets the state.
            Ok(output) => read_state(&String::from_utf8_lossy(&[output.stdout, output.stderr].join(&b'\n'))),
        }
    }

    /// Checks whom the IMEX in this slot is connected with.
    pub(crate) async fn list_peers(self, slot: u32) -> Connections {
        let listed = self.ask(&["-N", "-j"], PEERS_DEADLINE).await.and_then(|output| {
            ensure!(output.status.success(), complaint(&output));
            read_connections(&String::from_utf8_lossy(&output.stdout), slot)
        });
        listed.map_err(|error| format!("{error:#}"))
    }

    async fn ask(&self, flags: &[&str], deadline: Duration) -> Result<Output> {
        let mut command = sandbox::command(&self.driver, "nvidia-imex-ctl", None)?;
        command.args(&self.target).args(flags).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(deadline, command.output()).await.ok();
        output
            .with_context(|| format!("nvidia-imex-ctl did not answer within {deadline:?}"))?
            .context("cannot run nvidia-imex-ctl")
    }
}

fn complaint(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    format!("nvidia-imex-ctl failed: {:?}", said.lines().next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(rows: &[[&str; 3]]) -> String {
        let row = |[a, b, c]: [&str; 3]| json!({"connections": {"0": {"status": a}, "1": {"status": b}, "2": {"status": c}}});
        json!({"nodes": {"0": row(rows[0]), "1": row(rows[1]), "2": row(["INVALID"; 3])}}).to_string()
    }

    #[test]
    fn a_peer_counts_only_once_it_has_connected_back() {
        let whole = ["CONNECTED", "CONNECTED", "NEVER_CONNECTED"];
        assert_eq!(read_connections(&report(&[whole, whole]), 0).unwrap(), [1].into());
        let late = ["INVALID", "CONNECTED", "NEVER_CONNECTED"];
        assert_eq!(read_connections(&report(&[whole, late]), 0).unwrap(), [].into());
    }

    #[test]
    fn a_list_that_could_not_ask_this_node_says_nothing_of_its_peers() {
        assert!(read_connections(&report(&[["INVALID"; 3], ["CONNECTED"; 3]]), 0).is_err());
    }
}
