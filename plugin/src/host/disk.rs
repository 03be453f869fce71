//! The node's files: a record and a CDI file for each prepared claim, so that damage to one spares the rest.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cliquet_api::claims::is_uid;
use cliquet_api::names::CHANNELS;
use cliquet_api::resources::AllocationMode;
use cliquet_service::driver::DriverRoot;
use cliquet_service::files::{create_folder, remove_durably, write_durably};
use tracing::error;

use crate::host::cdi;
use crate::state::Disk;
use crate::state::record::{Prepared, Record};

/// More than the CDI file of a claim for every channel.
const LARGEST_FILE: usize = 512 << 10;

pub(crate) struct Files {
    pub records: PathBuf,
    pub specs: PathBuf,
    pub driver: DriverRoot,
}

impl Files {
    pub fn load(&self) -> Result<Prepared> {
        // A CDI file with no record is still a channel that a container may have.
        let mut uids = claims_in(&self.specs, &cdi::file_prefix())?;
        uids.extend(claims_in(&self.records, "")?);
        let read = |uid: &str| anyhow::Ok(serde_json::from_slice(&fs::read(self.record_path(uid))?)?);
        let records = uids.into_iter().map(|uid| {
            let record = read(&uid)
                .inspect_err(|error| error!(uid, %error, "a claim's record is damaged; its node stays held until it is mended"));
            (uid, record.ok())
        });
        Ok(records.collect())
    }

    /// Tries all that a Prepare needs of the node, and leaves nothing.
    pub fn rehearse(&self) -> Result<()> {
        self.driver.device_major(CHANNELS)?;
        [&self.records, &self.specs].into_iter().try_for_each(|folder| {
            let path = folder.join("cliquet.probe");
            create_folder(folder)?;
            write_durably(&path, &vec![0; LARGEST_FILE]).and_then(|()| remove_durably(&path))
        })
    }

    fn record_path(&self, uid: &str) -> PathBuf {
        self.records.join(format!("{uid}.json"))
    }
}

fn claims_in(folder: &Path, prefix: &str) -> Result<BTreeSet<String>> {
    create_folder(folder)?;
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let names = entries.with_context(|| format!("cannot list {}", folder.display()))?.into_iter();
    let uid = |name: &str| Some(name.strip_prefix(prefix)?.strip_suffix(".json")?.to_owned());
    Ok(names.filter_map(|entry| uid(entry.file_name().to_str()?)).filter(|uid| is_uid(uid)).collect())
}

impl Disk for &Files {
    fn save_record(&mut self, uid: &str, record: &Record) -> Result<()> {
        write_durably(&self.record_path(uid), &serde_json::to_vec(record)?)
    }

    fn remove_record(&mut self, uid: &str) -> Result<()> {
        remove_durably(&self.record_path(uid))
    }

    fn save_spec(&mut self, uid: &str, mode: AllocationMode, channel: u32) -> Result<String> {
        cdi::write(&self.specs, &self.driver, uid, mode, channel)
    }

    fn remove_spec(&mut self, uid: &str) -> Result<()> {
        remove_durably(&cdi::path(&self.specs, uid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_channel_of_a_claim_is_read_back_from_its_cdi_file() {
        let folder = tempfile::tempdir().unwrap();
        let (at, devices) = (folder.path(), format!("Character devices:\n240 {}\n", CHANNELS));
        fs::create_dir(at.join("proc")).and_then(|()| fs::write(at.join("proc/devices"), devices)).unwrap();
        cdi::write(at, &DriverRoot(at.into()), "x", AllocationMode::Single, 7).unwrap();
        assert_eq!(["x", "y"].map(|uid| cdi::channel_of(at, uid)), [Some(7), None]);
    }

    #[test]
    fn format_1_opens_with_unknown_fields_and_beside_damaged_and_lost_records() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        let files = Files { records: at("records"), specs: at("cdi"), driver: DriverRoot(at("driver")) };
        assert!(files.load().unwrap().is_empty());
        let [whole, cut, lost, unfinished] =
            [1, 2, 3, 4].map(|it| format!("00000000-0000-4000-8000-{it:012}"));
        let text = r#"{"version":1,"namespace":"train","name":"c","domain":"d","mode":"All","request":"channel",
            "device":"direct","hasChannel":true,"bootId":"b","addedLater":[]}"#;
        fs::write(files.record_path(&whole), text).unwrap();
        fs::write(files.record_path(&cut), &text[..40]).unwrap();
        fs::write(cdi::path(&files.specs, &lost), "{}").unwrap();
        fs::write(files.record_path(&unfinished).with_extension("tmp"), "").unwrap();
        let prepared = files.load().unwrap();
        assert_eq!((prepared.len(), &prepared[&cut], &prepared[&lost]), (3, &None, &None));
        let whole = prepared[&whole].as_ref().unwrap();
        assert!(whole.has_channel && whole.domain == "d" && whole.mode == AllocationMode::All);
    }
}
