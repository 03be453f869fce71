//! What NVIDIA's plugin has left on the node's disk.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cliquet_api::names::DRIVER;
use cliquet_service::files::{remove_durably, write_durably};
use tracing::error;

use super::checkpoint::Checkpoint;
use crate::host::cdi;
use crate::state::record::Inherited;

pub(crate) struct NvidiaFiles {
    /// The folder that kubelet gives to the driver, whichever plugin that is.
    pub own: PathBuf,
    pub specs: PathBuf,
    pub boot_id: String,
}

impl NvidiaFiles {
    fn checkpoint_path(&self) -> PathBuf {
        self.own.join("checkpoint.json")
    }

    /// A damaged one is `None` too, and is left for a person to look at.
    fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let path = self.checkpoint_path();
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("cannot read {}", path.display()))?,
        };
        Ok(Checkpoint::parse(&bytes).inspect_err(|error| error!(%error, "NVIDIA's checkpoint is damaged; its claims are known only by their Pods")).ok())
    }

    /// Its claims that containers may be using. An old checkpoint has no boot id, but a reboot takes the CDI files.
    pub fn load(&self) -> Result<BTreeMap<String, Inherited>> {
        let mut claims = self.checkpoint()?.map(|it| it.completed(&self.boot_id)).unwrap_or_default();
        claims.retain(|uid, claim| claim.cdi_ids.is_empty() || cdi::nvidia_path(&self.specs, uid).exists());
        Ok(claims)
    }

    /// Unprepares a claim if it is one of NVIDIA's. The last takes all its other files with it.
    pub fn release(&self, uid: &str) -> Result<()> {
        remove_durably(&cdi::nvidia_path(&self.specs, uid))?;
        let Some(mut checkpoint) = self.checkpoint()? else { return Ok(()) };
        let was_listed = checkpoint.remove(uid);
        if checkpoint.completed(&self.boot_id).is_empty() {
            // Only the folders of its daemons, and harmless if they stay.
            let _ = std::fs::remove_dir_all(self.own.join("domains"));
            remove_durably(&self.specs.join(format!("k8s.{DRIVER}-device_base.yaml")))?;
            remove_durably(&self.checkpoint_path())?;
        } else if was_listed {
            write_durably(&self.checkpoint_path(), &checkpoint.into_bytes()?)?;
        }
        Ok(())
    }
}
