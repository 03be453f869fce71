//! `cliquet-plugin`

use std::path::PathBuf;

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
    /// Read NVML once, for the two commands above
    #[command(hide = true)]
    Survey { driver_root: PathBuf },
}

fn main() -> Result<()> {
    let runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    match Command::parse() {
        Command::Run(settings) => runtime()?.block_on(cliquet_plugin::run(settings)),
        Command::Probe { driver_root } => runtime()?.block_on(cliquet_plugin::probe(driver_root)),
        Command::Survey { driver_root } => cliquet_plugin::print_survey(driver_root),
    }
}
