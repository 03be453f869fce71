//! A certificate and key that something else keeps in files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracing::{info, warn};

use crate::ServingCertificate;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Loads the pair, then reloads it every second in the background.
///
/// Polling, unlike file notifications, also follows kubelet's swapping of links.
pub fn follow(serving: Arc<ServingCertificate>, certificate: PathBuf, key: PathBuf) -> Result<()> {
    let load = move || {
        let loaded = serving.load(&read(&certificate)?, &read(&key)?);
        loaded.with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))
    };
    load()?;
    tokio::spawn(async move {
        let mut was_bad = false;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let result = load();
            match &result {
                Ok(true) => info!("serving a new certificate"),
                Err(error) if !was_bad => warn!(error = format!("{error:#}"), "keeping the old certificate"),
                _ => {}
            }
            was_bad = result.is_err();
        }
    });
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents));
    let length = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 1 MiB", path.display());
    Ok(contents)
}
