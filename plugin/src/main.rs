//! `cliquet-plugin`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use cliquet_plugin::Settings;

/// Prepares NVLink channels for kubelet.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the plugin
    Run(Settings),
    /// Print this machine's GPUs, clique and IMEX; needs no cluster
    Probe {
        /// The folder that the NVIDIA driver is installed under
        #[arg(long, value_name = "FOLDER", default_value = "/")]
        driver_root: PathBuf,
    },
}

fn main() -> Result<()> {
    let command = Command::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(settings) => cliquet_plugin::run(settings).await,
            Command::Probe { driver_root } => cliquet_plugin::probe(driver_root).await,
        }
    });
    // A call into NVML may never return.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}
