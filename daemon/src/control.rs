//! Asks IMEX how it is, through `nvidia-imex-ctl`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;
use tracing::warn;

/// The tool is known to hang.
const DEADLINE: Duration = Duration::from_secs(5);

/// What the control tool found.
#[derive(Debug, PartialEq)]
pub enum Finding {
    /// It got no answer, for this reason.
    Silent(String),
    /// IMEX is in this state.
    NotReady(String),
    /// With the slots that it reaches, if those were asked for.
    Ready(Option<BTreeSet<u32>>),
}

/// Reads the output of `-q`.
pub fn read_state(said: &str) -> Finding {
    match said.lines().any(|line| line.trim() == "READY") {
        true => Finding::Ready(None),
        false => Finding::NotReady(said.trim().chars().take(200).collect()),
    }
}

/// Reads from the output of `-N -j` which other slots this one reaches. IMEX's own verdict counts unused slots as faults.
pub fn read_connections(said: &str, slot: u32) -> Result<BTreeSet<u32>> {
    let report: Value = serde_json::from_str(said)?;
    let connections = report["nodes"][slot.to_string()]["connections"].as_object();
    let connections = connections.context("its report has no connections of this node")?.iter();
    let connected = connections.filter(|(_, connection)| connection["status"] == "CONNECTED");
    Ok(connected.filter_map(|(peer, _)| peer.parse().ok()).filter(|peer| *peer != slot).collect())
}

#[derive(Clone)]
pub(crate) struct Control {
    pub program: PathBuf,
    pub config: PathBuf,
    pub libraries: PathBuf,
}

impl Control {
    /// Checks whether IMEX is ready, and given its slot, whom it reaches.
    pub async fn examine(self, slot: Option<u32>) -> Finding {
        // It is not documented which of the two streams gets the state.
        let local = match self.ask(&["-q"]).await {
            Ok(streams) => read_state(&streams.join("\n")),
            Err(error) => Finding::Silent(format!("{error:#}")),
        };
        let (Finding::Ready(_), Some(slot)) = (&local, slot) else { return local };
        // This asks the peers too, so its failure says nothing against the local IMEX.
        let connected = self.ask(&["-N", "-j"]).await.and_then(|[said, _]| read_connections(&said, slot));
        Finding::Ready(connected.inspect_err(|error| warn!(%error, "cannot tell whom IMEX reaches")).ok())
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
