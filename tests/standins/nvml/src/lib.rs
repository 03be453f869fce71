//! A stand-in for `libnvidia-ml.so.1`: the calls that Cliquet makes, with NVML's own signatures.
//!
//! Each initialisation reads `etc/standin/nvml.conf` in the driver root that holds this library.
//! docs/lab.md lists its keys.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod settings;

use std::ffi::{c_char, c_uint, c_void};
use std::sync::{Mutex, PoisonError};

use settings::Settings;

type Code = c_uint;
const SUCCESS: Code = 0;
const UNINITIALIZED: Code = 1;
const INVALID_ARGUMENT: Code = 2;
const INSUFFICIENT_SIZE: Code = 7;
const DRIVER_NOT_LOADED: Code = 9;
const VERSION_MISMATCH: Code = 25;

const FABRIC_V2: c_uint = 0x0200_0024;
const FABRIC_V3: c_uint = 0x0300_0028;

/// One entry per initialisation that has not been shut down, since NVML lets them nest.
static SESSIONS: Mutex<Vec<Settings>> = Mutex::new(Vec::new());

/// `nvmlGpuFabricInfo_t`.
#[repr(C)]
pub struct FabricInfo {
    cluster: [u8; 16],
    status: Code,
    clique: c_uint,
    state: u8,
}

/// `nvmlGpuFabricInfo_v3_t`. Version 2 ends before `health`.
#[repr(C)]
pub struct VersionedFabricInfo {
    version: c_uint,
    info: FabricInfo,
    health_mask: c_uint,
    health: u8,
}

fn with_settings(call: impl FnOnce(&Settings) -> Code) -> Code {
    let sessions = SESSIONS.lock().unwrap_or_else(PoisonError::into_inner);
    sessions.last().map_or(UNINITIALIZED, call)
}

/// A handle is the GPU's index plus one, so that it is never null.
fn with_gpu(handle: *mut c_void, call: impl FnOnce(&Settings, u32) -> Code) -> Code {
    with_settings(|settings| match u32::try_from(handle.addr()) {
        Ok(number) if (1..=settings.gpu_count()).contains(&number) => call(settings, number - 1),
        _ => INVALID_ARGUMENT,
    })
}

fn fabric_info(settings: &Settings, gpu: u32) -> FabricInfo {
    let cluster = settings.text(gpu, "cluster").and_then(|hex| u128::from_str_radix(hex, 16).ok());
    FabricInfo {
        cluster: cluster.unwrap_or(0).to_be_bytes(),
        status: settings.number(gpu, "status", SUCCESS),
        clique: settings.number(gpu, "clique", 0),
        state: settings.number(gpu, "state", 3),
    }
}

unsafe fn write_text(text: &str, buffer: *mut c_char, length: c_uint) -> Code {
    if text.len() >= length as usize {
        return INSUFFICIENT_SIZE;
    }
    // SAFETY: the caller's buffer holds `length` bytes, which is room for the text and its NUL.
    unsafe {
        buffer.cast::<u8>().copy_from(text.as_ptr(), text.len());
        buffer.add(text.len()).write(0);
    }
    SUCCESS
}

/// Starts a session, after any delay that the settings ask for.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> Code {
    let Some(settings) = Settings::read_unless_hung() else {
        return DRIVER_NOT_LOADED;
    };
    let code = settings.number(0, "init_error", SUCCESS);
    if code == SUCCESS {
        SESSIONS.lock().unwrap_or_else(PoisonError::into_inner).push(settings);
    }
    code
}

/// Starts a session.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> Code {
    nvmlInitWithFlags(0)
}

/// Ends the newest session.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> Code {
    let ended = SESSIONS.lock().unwrap_or_else(PoisonError::into_inner).pop();
    ended.map_or(UNINITIALIZED, |_| SUCCESS)
}

/// Writes the driver's version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut c_char, length: c_uint) -> Code {
    // SAFETY: NVML's contract makes the caller pass a buffer of `length` bytes.
    with_settings(|settings| unsafe {
        write_text(settings.text(0, "driver").unwrap_or("580.105.08"), buffer, length)
    })
}

/// Writes the number of GPUs.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(count: &mut c_uint) -> Code {
    with_settings(|settings| {
        *count = settings.gpu_count();
        SUCCESS
    })
}

/// Writes a GPU's handle.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: &mut *mut c_void) -> Code {
    *handle = std::ptr::without_provenance_mut(index as usize + 1);
    with_gpu(*handle, |_, _| SUCCESS)
}

/// Writes a GPU's product name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(gpu: *mut c_void, buffer: *mut c_char, length: c_uint) -> Code {
    // SAFETY: NVML's contract makes the caller pass a buffer of `length` bytes.
    with_gpu(gpu, |settings, gpu| unsafe {
        write_text(settings.text(gpu, "name").unwrap_or("NVIDIA GB200"), buffer, length)
    })
}

/// Writes a GPU's uuid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(gpu: *mut c_void, buffer: *mut c_char, length: c_uint) -> Code {
    // SAFETY: NVML's contract makes the caller pass a buffer of `length` bytes.
    with_gpu(gpu, |_, gpu| unsafe {
        write_text(&format!("GPU-00000000-0000-0000-0000-{gpu:012x}"), buffer, length)
    })
}

/// Writes a GPU's fabric state in the oldest layout.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetGpuFabricInfo(gpu: *mut c_void, info: &mut FabricInfo) -> Code {
    with_gpu(gpu, |settings, gpu| {
        *info = fabric_info(settings, gpu);
        settings.number(gpu, "fabric_error", SUCCESS)
    })
}

/// Writes a GPU's fabric state in the layout that the caller's version word names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGpuFabricInfoV(
    gpu: *mut c_void,
    out: *mut VersionedFabricInfo,
) -> Code {
    // SAFETY: every layout starts with the version word, and only fields of that version are written.
    with_gpu(gpu, |settings, gpu| unsafe {
        let version = (*out).version;
        let newest = settings.number(gpu, "newest_layout", 3);
        if ![FABRIC_V2, FABRIC_V3].contains(&version) || version >> 24 > newest {
            return VERSION_MISMATCH;
        }
        (*out).info = fabric_info(settings, gpu);
        (*out).health_mask = settings.number(gpu, "mask", 0x11aa);
        if version == FABRIC_V3 {
            (*out).health = settings.number(gpu, "health", 1);
        }
        settings.number(gpu, "fabric_error", SUCCESS)
    })
}
