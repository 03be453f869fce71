//! Gives the host's IMEX what it needs in our container: the driver's libraries and device files.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use cliquet_service::driver::DriverRoot;
use cliquet_service::files::create_folder;
use rustix::fs::{CWD, Dev, FileType, Mode, makedev, mknodat};
use tokio::process::Command;

/// A command for one of the driver's programs, on the libraries that it was installed with.
///
/// A C library works only with its own loader, so the driver root's runs the program. A process is named after the
/// file that started it, and a link in `alias_folder` keeps that the program's name.
pub(crate) fn command(driver: &DriverRoot, name: &str, alias_folder: Option<&Path>) -> Result<Command> {
    let (program, libraries) = (driver.program(name)?, std::env::join_paths(driver.library_folders())?);
    let Some(mut loader) = driver.loader() else {
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", libraries);
        return Ok(command);
    };
    if let Some(alias) = alias_folder.map(|folder| folder.join(name)) {
        // An earlier run's link may lead to a driver that has since been replaced.
        let _ = fs::remove_file(&alias);
        symlink(std::path::absolute(loader)?, &alias)
            .with_context(|| format!("cannot link {}", alias.display()))?;
        loader = alias;
    }
    let mut command = Command::new(loader);
    command.args(["--inhibit-cache", "--library-path"]).arg(libraries).arg(program);
    Ok(command)
}

/// A container's `/dev` is filled once, at its start, which may be before the driver was loaded.
pub(crate) fn create_devices(driver: &DriverRoot, host: Option<DriverRoot>, folder: &Path) -> Result<()> {
    // A driver container has them in its root, and any other install in the host's.
    for entry in host.iter().chain([driver]).flat_map(|root| fs::read_dir(root.0.join("dev"))).flatten() {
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
