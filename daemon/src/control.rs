//! Asks IMEX how it is, through `nvidia-imex-ctl`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

/// The tool is known to hang.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Control {
    pub program: PathBuf,
    pub config: PathBuf,
    pub libraries: PathBuf,
}

impl Control {
    /// Succeeds when the local IMEX is ready.
    pub async fn check_ready(&self) -> Result<()> {
        let state = self.ask(&["-q"]).await?;
        ensure!(state.trim() == "READY", "IMEX says {:?}", state.trim());
        Ok(())
    }

    /// The other slots that this one is connected to. IMEX's own verdict counts unused slots as faults.
    pub async fn connected(&self, slot: u32) -> Result<BTreeSet<u32>> {
        let report: Value = serde_json::from_str(&self.ask(&["-N", "-j"]).await?)?;
        let connections = report["nodes"][slot.to_string()]["connections"].as_object().into_iter().flatten();
        let connected = connections.filter(|(_, connection)| connection["status"] == "CONNECTED");
        Ok(connected.filter_map(|(peer, _)| peer.parse().ok()).filter(|peer| *peer != slot).collect())
    }

    async fn ask(&self, flags: &[&str]) -> Result<String> {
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
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
