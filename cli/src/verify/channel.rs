//! What runs inside the test's Pods.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cliquet_api::names::CHANNELS;
use cliquet_service::driver::DriverRoot;
use cliquet_service::process::termination;

pub const COMMAND: &str = "check-channel";

#[derive(clap::Args)]
pub struct Options {
    /// Where to write what was found
    #[arg(long, required_unless_present = "hold")]
    report: Option<PathBuf>,
    /// Only keep the Pod running
    #[arg(long)]
    hold: bool,
}

pub async fn run(options: &Options) -> Result<ExitCode> {
    let Some(report) = &options.report else {
        termination()?.await;
        return Ok(ExitCode::SUCCESS);
    };
    let found = check(&Path::new("/dev").join(CHANNELS), DriverRoot("/".into()).device_major(CHANNELS).ok());
    let code = u8::from(found.is_err());
    fs::write(report, found.unwrap_or_else(|error| format!("{error:#}")))?;
    Ok(code.into())
}

/// `major` is the kernel's for the channels, if it has NVIDIA's driver.
fn check(folder: &Path, major: Option<u32>) -> Result<String> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("the container has no {}", folder.display()))?;
    let channels: Vec<_> = entries.collect::<Result<_, _>>()?;
    let [channel] = &channels[..] else {
        bail!("the container has {} channels, and should have one", channels.len())
    };
    let (name, device) = (channel.file_name().display().to_string(), fs::metadata(channel.path())?);
    ensure!(device.file_type().is_char_device(), "{name} is not a character device");
    let own = rustix::fs::major(device.rdev());
    ensure!(
        major.is_none_or(|it| it == own),
        "{name} has the major {own}, and the driver {}",
        major.unwrap_or_default()
    );
    match File::options().read(true).write(true).open(channel.path()) {
        Ok(_) => Ok(format!("{name} opens")),
        Err(error) if major.is_none() && error.kind() != ErrorKind::PermissionDenied => {
            Ok(format!("{name} may be opened, but the kernel has no driver for it"))
        }
        Err(error) => Err(error).with_context(|| format!("cannot open {name}")),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_one_device_with_the_drivers_major_passes() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = |major| check(folder.path(), Some(major)).unwrap_err().to_string();
        assert!(refusal(1).contains("0 channels"));
        symlink("/dev/null", folder.path().join("channel3")).unwrap();
        assert_eq!(check(folder.path(), Some(1)).unwrap(), "channel3 opens");
        assert_eq!(refusal(234), "channel3 has the major 1, and the driver 234");
        fs::write(folder.path().join("channel4"), "").unwrap();
        assert!(refusal(1).contains("2 channels"));
        fs::remove_file(folder.path().join("channel3")).unwrap();
        assert!(refusal(1).contains("not a character device"));
    }
}
