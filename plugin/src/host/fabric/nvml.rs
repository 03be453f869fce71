//! The calls into NVML. The wrapper crate has no safe form of the fabric calls.
#![allow(unsafe_code)]

use anyhow::{Context, Result};
use cliquet_service::driver::DriverRoot;
use nvml_wrapper::bitmasks::InitFlags;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::{nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfoV_t};

use super::survey::{Gpu, Registration, Survey};

const SUCCESS: u32 = 0;
const NOT_SUPPORTED: u32 = 3;
const FUNCTION_NOT_FOUND: u32 = 13;
const VERSION_MISMATCH: u32 = 25;

/// Loads NVML and reads every GPU.
pub(super) fn survey(driver: &DriverRoot) -> Result<Survey> {
    let library = driver.library("libnvidia-ml.so.1")?;
    let nvml = Nvml::builder().lib_path(library.as_os_str()).flags(InitFlags::NO_GPUS).init();
    let nvml = nvml.with_context(|| format!("cannot start {}", library.display()))?;
    let gpus = (0..nvml.device_count().context("NVML cannot count the GPUs")?).map(|index| {
        let read = nvml.device_by_index(index).and_then(|gpu| Ok((gpu.name()?, registration(&nvml, &gpu))));
        let (name, registration) = read.unwrap_or_else(|error| {
            ("unknown".to_owned(), Registration::Failed(format!("is unreadable: {error}")))
        });
        Gpu { name, registration }
    });
    // Workstations list their display adapter among the GPUs.
    let gpus = gpus.filter(|gpu| !gpu.name.ends_with("DGX Display")).collect();
    Ok(Survey { driver_version: nvml.sys_driver_version().context("NVML has no driver version")?, gpus })
}

fn registration(nvml: &Nvml, gpu: &Device) -> Registration {
    let info = match fabric_info(nvml, gpu) {
        Ok(info) => info,
        Err(NOT_SUPPORTED | FUNCTION_NOT_FOUND) => return Registration::Unsupported,
        Err(code) => {
            return Registration::Failed(format!("cannot be asked about the fabric (NVML error {code})"));
        }
    };
    match (info.state, info.status) {
        (0, _) => Registration::Unsupported,
        (1 | 2, _) => Registration::Pending,
        (3, SUCCESS) if info.clusterUuid == [0; 16] => Registration::SingleNode,
        (3, SUCCESS) => {
            let hex = format!("{:032x}", u128::from_be_bytes(info.clusterUuid));
            let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
            Registration::of_member(format!("{uuid}.{}", info.cliqueId), info.healthMask, info.healthSummary)
        }
        (3, code) => Registration::Failed(format!("failed to register with the fabric (NVML error {code})")),
        (state, _) => Registration::Failed(format!("is in the unknown fabric state {state}")),
    }
}

/// Asks in the newest layout that the driver knows.
fn fabric_info(nvml: &Nvml, gpu: &Device) -> Result<nvmlGpuFabricInfoV_t, u32> {
    // SAFETY: the handle is used only while `gpu` is borrowed.
    let handle = unsafe { gpu.handle() };
    // SAFETY: both structs hold only integers.
    let (mut info, mut oldest) = unsafe { std::mem::zeroed::<(nvmlGpuFabricInfoV_t, nvmlGpuFabricInfo_t)>() };
    if let Ok(ask) = &nvml.lib().nvmlDeviceGetGpuFabricInfoV {
        for (layout, size) in
            [(3, size_of::<nvmlGpuFabricInfoV_t>()), (2, size_of::<nvmlGpuFabricInfo_v2_t>())]
        {
            info.version = layout << 24 | size as u32;
            // SAFETY: layout 2 is a prefix of layout 3, so `info` has room for either.
            match unsafe { ask(handle, &raw mut info) } {
                SUCCESS => return Ok(info),
                VERSION_MISMATCH | FUNCTION_NOT_FOUND => {}
                code => return Err(code),
            }
        }
    }
    let ask = nvml.lib().nvmlDeviceGetGpuFabricInfo.as_ref().or(Err(FUNCTION_NOT_FOUND))?;
    // SAFETY: `oldest` is the struct that this function takes.
    match unsafe { ask(handle, &raw mut oldest) } {
        SUCCESS => {
            let nvmlGpuFabricInfo_t { clusterUuid, status, cliqueId, state } = oldest;
            Ok(nvmlGpuFabricInfoV_t { clusterUuid, status, cliqueId, state, ..info })
        }
        code => Err(code),
    }
}
