//! The CDI file that makes the container runtime create a claim's channel.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cliquet_api::names::{CHANNELS, DRIVER};
use cliquet_api::resources::{AllocationMode, DEFAULT_CHANNEL_COUNT};
use cliquet_service::driver::DriverRoot;
use cliquet_service::files::{remove_durably, write_durably};
use serde_json::{Value, json};

pub(crate) fn channel_count(driver: &DriverRoot) -> Option<u32> {
    driver.proc_number("driver/nvidia/params", "ImexChannelCount").ok()
}

pub(crate) fn file_prefix() -> String {
    format!("k8s.{DRIVER}-claim_")
}

pub(crate) fn path(folder: &Path, claim_uid: &str) -> PathBuf {
    folder.join(format!("{}{claim_uid}.json", file_prefix()))
}

/// Where NVIDIA's plugin would have put the same device.
pub(crate) fn nvidia_path(folder: &Path, claim_uid: &str) -> PathBuf {
    path(folder, claim_uid).with_extension("yaml")
}

/// A mount that every container with the claim has, and that none without privileges can remove.
pub(crate) fn marker(claim_uid: &str) -> String {
    format!("/dev/cliquet-claim-{claim_uid}")
}

/// The first channel in a claim's file, if that can be read.
pub(crate) fn channel_of(folder: &Path, claim_uid: &str) -> Option<u32> {
    let spec: Value = serde_json::from_slice(&std::fs::read(path(folder, claim_uid)).ok()?).ok()?;
    spec.pointer("/devices/0/containerEdits/deviceNodes/0/minor")?.as_u64()?.try_into().ok()
}

/// Writes the file and returns its CDI id. The major is read every time, since a reboot can change it.
pub(crate) fn write(
    folder: &Path,
    driver: &DriverRoot,
    claim_uid: &str,
    mode: AllocationMode,
    channel: u32,
) -> Result<String> {
    let major = driver.device_major(CHANNELS)?;
    let minors = match mode {
        AllocationMode::Single => channel..channel + 1,
        AllocationMode::All => 0..channel_count(driver).unwrap_or(DEFAULT_CHANNEL_COUNT),
    };
    // With a type and numbers, the device need not exist on the host.
    let node = |minor| {
        let path = format!("/dev/{CHANNELS}/channel{minor}");
        json!({"path": path, "hostPath": path, "type": "c", "major": major, "minor": minor, "fileMode": 0o666})
    };
    let (kind, name) = (format!("k8s.{DRIVER}/claim"), format!("{claim_uid}-channel-{channel}"));
    let marker = json!({"hostPath": "/dev/null", "containerPath": marker(claim_uid), "options": ["bind"]});
    let edits = json!({"deviceNodes": minors.map(node).collect::<Vec<_>>(), "mounts": [marker]});
    let device = json!({"name": name, "containerEdits": edits});
    let spec = json!({"cdiVersion": "0.5.0", "kind": kind, "devices": [device]});
    // A runtime drops a device that two files define.
    remove_durably(&nvidia_path(folder, claim_uid))?;
    write_durably(&path(folder, claim_uid), spec.to_string().as_bytes())?;
    Ok(format!("{kind}={name}"))
}
