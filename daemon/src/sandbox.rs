//! Gives the host's IMEX what it needs in our container: the driver's libraries and device files.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use cliquet_service::driver::DriverRoot;
use cliquet_service::files::create_folder;
use rustix::fs::{CWD, Dev, FileType, Mode, makedev, mknodat};

const LIBRARIES: [&str; 4] = ["libnvidia-ml.so.1", "libcuda.so.1", "libnvidia-nscq.so.2", "libz.so.1"];

/// Links single libraries, because the host's whole folder would bring its C library along.
pub(crate) fn link_libraries(driver: &DriverRoot, folder: &Path) -> Result<()> {
    create_folder(folder)?;
    for name in LIBRARIES {
        if let Ok(library) = driver.library(name) {
            // An earlier run's link may lead to a driver that has since been replaced.
            let _ = fs::remove_file(folder.join(name));
            symlink(std::path::absolute(library)?, folder.join(name))
                .with_context(|| format!("cannot link {name}"))?;
        }
    }
    Ok(())
}

/// A container's `/dev` is filled once, at its start, which may be before the driver was loaded.
pub(crate) fn create_devices(driver: &DriverRoot, folder: &Path) -> Result<()> {
    for entry in fs::read_dir(driver.0.join("dev")).into_iter().flatten() {
        let (name, metadata) = entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?)))?;
        if name.to_string_lossy().starts_with("nvidia") && metadata.file_type().is_char_device() {
            create_device(&folder.join(name), metadata.rdev())?;
        }
    }
    let minor = driver.proc_number("driver/nvidia/capabilities/fabric-imex-mgmt", "DeviceFileMinor")?;
    create_folder(&folder.join("nvidia-caps"))?;
    let number = makedev(driver.device_major("nvidia-caps")?, minor);
    create_device(&folder.join(format!("nvidia-caps/nvidia-cap{minor}")), number)
}

fn create_device(path: &Path, number: Dev) -> Result<()> {
    match fs::metadata(path) {
        Ok(existing) if existing.rdev() == number => return Ok(()),
        // A reloaded driver may have another major.
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    mknodat(CWD, path, FileType::CharacterDevice, Mode::RUSR | Mode::WUSR, number)
        .with_context(|| format!("cannot create the device {}", path.display()))
}
