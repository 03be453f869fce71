//! The durable record of prepared claims: one small file each, so that damage to one spares the rest.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cliquet_api::resources::AllocationMode;
use cliquet_service::files::{create_folder, remove_durably, write_durably};
use serde::{Deserialize, Serialize};
use tracing::error;

/// Fields may be added without raising it, as long as they have defaults. Unknown ones are ignored.
pub(crate) const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub version: u32,
    pub namespace: String,
    pub name: String,
    pub domain: String,
    pub mode: AllocationMode,
    pub request: String,
    pub device: String,
    /// Off the fabric a claim has no channel, and holds nothing.
    pub has_channel: bool,
    pub boot_id: String,
}

/// By claim uid. `None` is a claim that was prepared, but whose record cannot be read.
pub(crate) type Prepared = BTreeMap<String, Option<Record>>;

pub(crate) struct Records(pub PathBuf);

impl Records {
    pub fn load(&self) -> Result<Prepared> {
        create_folder(&self.0)?;
        let mut prepared = Prepared::new();
        for entry in fs::read_dir(&self.0).with_context(|| format!("cannot list {}", self.0.display()))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let Some(uid) = name.strip_suffix(".json") else { continue };
            let record = fs::read(&path)
                .map_err(anyhow::Error::new)
                .and_then(|text| Ok(serde_json::from_slice(&text)?));
            if let Err(error) = &record {
                error!(file = %path.display(), %error, "a claim's record is damaged; its node stays held");
            }
            prepared.insert(uid.to_owned(), record.ok());
        }
        Ok(prepared)
    }

    pub fn save(&self, uid: &str, record: &Record) -> Result<()> {
        write_durably(&self.path(uid), &serde_json::to_vec(record)?)
    }

    pub fn remove(&self, uid: &str) -> Result<()> {
        remove_durably(&self.path(uid))
    }

    fn path(&self, uid: &str) -> PathBuf {
        self.0.join(format!("{uid}.json"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_with_unknown_fields_and_beside_a_damaged_file() {
        let folder = tempfile::tempdir().unwrap();
        let text = r#"{"version":1,"namespace":"train","name":"c","domain":"d","mode":"All","request":"channel",
            "device":"direct","hasChannel":true,"bootId":"b","addedLater":[]}"#;
        for (name, contents) in [("whole.json", text), ("cut.json", &text[..40]), ("unfinished.tmp", "")] {
            fs::write(folder.path().join(name), contents).unwrap();
        }
        let prepared = Records(folder.path().into()).load().unwrap();
        assert_eq!(prepared.keys().collect::<Vec<_>>(), ["cut", "whole"]);
        assert_eq!(prepared["cut"], None);
        let whole = prepared["whole"].as_ref().unwrap();
        assert!(whole.has_channel && whole.domain == "d" && whole.mode == AllocationMode::All);
    }
}
