//! Reads NVML in a process of its own.
//!
//! A call into it can hang for good or crash, and it is not made to be loaded again and again.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use cliquet_service::driver::DriverRoot;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::nvml;
use super::survey::Survey;

const DEADLINE: Duration = Duration::from_secs(10);

type Answer = Result<Survey, String>;

/// What that process does.
pub fn print_survey(driver_root: PathBuf) -> Result<()> {
    let answer: Answer = nvml::survey(&DriverRoot(driver_root)).map_err(|error| format!("{error:#}"));
    // On a line of its own, whatever NVML has printed.
    println!("\n{}", serde_json::to_string(&answer)?);
    Ok(())
}

pub(crate) struct Reader {
    driver: DriverRoot,
    /// One that was killed for being late. Inside the kernel driver it may outlive that.
    overdue: Option<Child>,
}

impl Reader {
    pub fn new(driver: DriverRoot) -> Self {
        Self { driver, overdue: None }
    }

    pub async fn survey(&mut self) -> Result<Survey> {
        if let Some(child) = &mut self.overdue
            && timeout(DEADLINE, child.wait()).await.is_err()
        {
            bail!("NVML hangs inside the kernel driver, where it cannot be killed; reboot the node");
        }
        self.overdue = None;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("survey").arg(&self.driver.0).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().context("cannot start a process to read NVML")?;
        let (mut output, mut said) = (child.stdout.take().context("it has no output")?, Vec::new());
        let finish = async { output.read_to_end(&mut said).await.and(child.wait().await) };
        let Ok(status) = timeout(DEADLINE, finish).await else {
            self.overdue.insert(child).start_kill()?;
            bail!("NVML did not answer within {DEADLINE:?}");
        };
        let (status, said) = (status?, String::from_utf8_lossy(&said));
        let answer = said.lines().find_map(|line| serde_json::from_str::<Answer>(line).ok());
        answer.with_context(|| format!("NVML crashed ({status})"))?.map_err(|error| anyhow!(error))
    }
}
