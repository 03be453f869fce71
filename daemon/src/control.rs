//! Asks IMEX how it is, through `nvidia-imex-ctl`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cliquet_service::driver::DriverRoot;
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

/// The control tool, aimed at one IMEX.
#[derive(Clone)]
pub struct Control {
    program: PathBuf,
    target: Vec<OsString>,
    libraries: Option<PathBuf>,
}

impl Control {
    pub(crate) fn of_own(driver: &DriverRoot, config: &Path, libraries: &Path) -> Result<Self> {
        let (program, target) = (driver.program("nvidia-imex-ctl")?, vec!["-c".into(), config.into()]);
        Ok(Self { program, target, libraries: Some(libraries.to_owned()) })
    }

    /// For the host's service, whose socket is named as the host sees it.
    pub fn of_host(driver: &DriverRoot, socket: &Path) -> Result<Self> {
        let mut flag = OsString::from("--u=");
        flag.push(driver.resolve(socket).context("the path of the socket has a loop of links")?);
        Ok(Self { program: driver.program("nvidia-imex-ctl")?, target: vec![flag], libraries: None })
    }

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
        command
            .args(&self.target)
            .args(flags)
            .envs(self.libraries.iter().map(|folder| ("LD_LIBRARY_PATH", folder)));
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
