//! To the records of gangs.

use cliquet_api::resources::{GangPhase, GangSpec};
use serde_json::json;

use super::patches::{create, merge};
use super::{Purpose, Write};
use crate::model::{GangRecord, Key, Kind};

pub(crate) fn store(name: &str, stored: Option<&GangRecord>, spec: &GangSpec) -> Write {
    let purpose = match spec.phase {
        GangPhase::Reserving => Purpose::ReserveGang,
        GangPhase::Committed => Purpose::CommitGang,
        GangPhase::Aborted => Purpose::AbortGang,
    };
    match stored {
        Some(record) => merge(purpose, Kind::Gang, &record.meta, json!({"spec": spec})),
        None => create(purpose, Kind::Gang, &Key::new("", name), json!({}), ("spec", json!(spec))),
    }
}

pub(crate) fn set_phase(record: &GangRecord, phase: GangPhase) -> Write {
    store(&record.meta.key.name, Some(record), &GangSpec { phase, ..record.spec.clone() })
}
