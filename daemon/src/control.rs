//! Asks IMEX how it is, through `nvidia-imex-ctl`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;
use tracing::warn;

use crate::monitor::Finding;

/// The tool is known to hang.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Control {
    pub program: PathBuf,
    pub config: PathBuf,
    pub libraries: PathBuf,
}

impl Control {
    /// Checks after a pause whether IMEX is ready, and given its slot, whom it reaches.
    pub async fn examine(self, pause: Duration, slot: Option<u32>) -> Finding {
        tokio::time::sleep(pause).await;
        // It is not documented which of the two streams gets the state.
        match self.ask(&["-q"]).await.map(|streams| streams.concat()) {
            Ok(said) if said.lines().any(|line| line.trim() == "READY") => {}
            Ok(said) => return Finding::NotReady(said.trim().chars().take(200).collect()),
            Err(error) => return Finding::Silent(format!("{error:#}")),
        }
        let Some(slot) = slot else { return Finding::Ready(None) };
        // This asks the peers too, so its failure says nothing against the local IMEX.
        let connected = self.connected(slot).await;
        Finding::Ready(connected.inspect_err(|error| warn!(%error, "cannot tell whom IMEX reaches")).ok())
    }

    /// The other slots that this one is connected to. IMEX's own verdict counts unused slots as faults.
    async fn connected(&self, slot: u32) -> Result<BTreeSet<u32>> {
        let report: Value = serde_json::from_str(&self.ask(&["-N", "-j"]).await?[0])?;
        let connections = report["nodes"][slot.to_string()]["connections"].as_object();
        let connections = connections.context("its report has no connections of this node")?.iter();
        let connected = connections.filter(|(_, connection)| connection["status"] == "CONNECTED");
        Ok(connected.filter_map(|(peer, _)| peer.parse().ok()).filter(|peer| *peer != slot).collect())
    }

    /// Standard output and standard error.
    async fn ask(&self, flags: &[&str]) -> Result<[String; 2]> {
        let mut command = Command::new(&self.program);
        command.arg("-c").arg(&self.config).args(flags).env("LD_LIBRARY_PATH", &self.libraries);
        let output = tokio::time::timeout(DEADLINE, command.stdin(Stdio::null()).kill_on_drop(true).output())
            .await
            .ok()
            .with_context(|| format!("nvidia-imex-ctl did not answer within {DEADLINE:?}"))?
            .context("cannot run nvidia-imex-ctl")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "nvidia-imex-ctl failed: {:?}",
            complaint.lines().next().unwrap_or_default()
        );
        Ok([String::from_utf8_lossy(&output.stdout).into_owned(), complaint.into_owned()])
    }
}
