use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cliquet_api::names::CHANNELS;
use cliquet_api::resources::FabricState;
use cliquet_service::driver::DriverRoot;

use crate::host::fabric::Reader;
use crate::host::fabric::judge;
use crate::host::toolkit::channel_leak;

/// Prints what the plugin would find on this machine. It fails if NVML cannot be read.
pub async fn probe(driver_root: PathBuf) -> Result<()> {
    let driver = DriverRoot(driver_root);
    let survey = Reader::new(driver.clone()).survey().await;
    if let Ok(survey) = &survey {
        println!("driver: {}", survey.driver_version.escape_debug());
        for (number, gpu) in survey.gpus.iter().enumerate() {
            println!("GPU {number}: {}: {}", gpu.name.escape_debug(), gpu.registration);
        }
    }
    let reading = judge(survey);
    println!(
        "fabric: {}",
        format!("{:?}: {}", reading.health.state, reading.health.reason).trim_end_matches(": ")
    );
    println!("clique: {}", reading.clique.as_deref().unwrap_or("none"));
    show("channel major", driver.device_major(CHANNELS));
    for program in ["nvidia-imex", "nvidia-imex-ctl"] {
        show(program, driver.program(program).map(|path| path.display().to_string()));
    }
    println!("channel leak: {}", channel_leak("/".as_ref()).as_deref().unwrap_or("none"));
    ensure!(reading.health.state != FabricState::Unknown, "{}", reading.health.reason);
    Ok(())
}

fn show(what: &str, found: Result<impl Display>) {
    println!("{what}: {}", found.map_or_else(|error| format!("none ({error:#})"), |value| value.to_string()));
}
