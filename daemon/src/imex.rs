//! One run of `nvidia-imex`, and the files that it reads.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_service::driver::DriverRoot;
use cliquet_service::files::{create_folder, write_durably};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::control::Control;
use crate::protocol::{Credentials, Seat};
use crate::{Settings, files, sandbox};

const DOMAIN_FOLDER: &str = "domain";

pub(crate) struct Imex {
    child: Child,
    last_line: watch::Receiver<String>,
    pub control: Control,
}

impl Imex {
    /// Starts IMEX in the foreground. The hosts file and any certificates must have been written.
    pub fn start(settings: &Settings, seat: &Seat, uses_tls: bool) -> Result<Self> {
        let (driver, folder) =
            (DriverRoot(settings.driver_root.clone()), settings.work_folder.join(DOMAIN_FOLDER));
        let config = folder.join("imexd.cfg");
        create_folder(&folder)?;
        let mut command = sandbox::command(&driver, "nvidia-imex", Some(&folder))?;
        write(&folder.join(files::NODE_LIST), &files::node_list(seat))?;
        write(&config, &files::config(settings, &folder, uses_tls.then_some(&seat.domain)))?;
        let host = settings.host_proc.as_deref().map(DriverRoot::of_host);
        if let Err(error) = sandbox::create_devices(&driver, host, &settings.device_folder) {
            warn!(error = format!("{error:#}"), "IMEX may lack a device file");
        }

        command.arg("-c").arg(&config);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot run nvidia-imex")?;
        let (lines, last_line) = watch::channel(String::new());
        child.stdout.take().map(|output| tokio::spawn(forward_log(output, lines.clone())));
        child.stderr.take().map(|output| tokio::spawn(forward_log(output, lines)));
        info!(domain_uid = seat.domain, slot = seat.slot, pid = child.id(), "started IMEX");
        Ok(Self { child, last_line, control: Control::of_own(driver, &config) })
    }

    /// Waits for IMEX to exit, and says how. It is safe to cancel.
    pub async fn exit(&mut self) -> String {
        let status =
            self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        // Its last words are still in the pipe, which a process that it started may hold open.
        let _ = timeout(Duration::from_millis(200), self.last_line.wait_for(|_| false)).await;
        format!("nvidia-imex ended ({status}); its last line was {:?}", *self.last_line.borrow())
    }

    pub fn signal(&self, signal: Signal) {
        // Without an id it has been reaped, and the number may be another process's.
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some(Err(error)) = pid.map(|pid| kill_process(pid, signal)) {
            warn!(?signal, %error, "cannot signal IMEX");
        }
    }
}

async fn forward_log(output: impl AsyncRead + Unpin, last_line: watch::Sender<String>) {
    let mut lines = BufReader::new(output).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        info!(source = "nvidia-imex", "{line}");
        if !line.trim().is_empty() {
            last_line.send_replace(line.trim().chars().take(300).collect());
        }
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn write_credentials(settings: &Settings, credentials: &Credentials, key: &str) -> Result<()> {
    let folder = settings.work_folder.join(DOMAIN_FOLDER);
    create_folder(&folder)?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
    let texts = [&*credentials.authority, &credentials.certificate, key];
    files::TLS_FILES
        .into_iter()
        .zip(texts)
        .try_for_each(|(name, text)| write_durably(&folder.join(name), text.as_bytes()))
}

/// Writes in place, because a container's hosts file is a mount and cannot be renamed over.
pub(crate) fn write_hosts(settings: &Settings, stem: &str, members: &BTreeMap<u32, IpAddr>) -> Result<()> {
    let path = &settings.hosts_file;
    let write = || {
        let text = files::hosts(&fs::read_to_string(path)?, stem, members);
        // Cutting it first would let IMEX read an empty file.
        let mut file = fs::File::options().write(true).open(path)?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    };
    write().with_context(|| format!("cannot update {}", path.display()))
}

pub(crate) fn remove_files(settings: &Settings) -> Result<()> {
    let folder = settings.work_folder.join(DOMAIN_FOLDER);
    if folder.exists() {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}
