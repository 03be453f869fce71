//! To the records of moves.

use cliquet_api::domain::{short_hash, with_suffix};
use cliquet_api::resources::{MovePhase, MoveSpec};
use serde_json::json;

use super::patches::{create, delete, merge};
use super::{Purpose, Write};
use crate::model::{Key, Kind, MoveRecord};

pub(crate) fn store(stored: Option<&MoveRecord>, spec: &MoveSpec) -> Write {
    let purpose = match spec.phase {
        MovePhase::Reserving => Purpose::ReserveMove,
        MovePhase::Evicting => Purpose::CommitMove,
        MovePhase::Arriving => Purpose::AdvanceMove,
    };
    let Some(record) = stored else {
        let name = with_suffix(
            &format!("{}-{}", spec.namespace, spec.domain),
            &short_hash([&*spec.namespace, &spec.domain]),
        );
        return create(purpose, Kind::Move, &Key::new("", &name), json!({}), ("spec", json!(spec)));
    };
    merge(purpose, Kind::Move, &record.meta, json!({"spec": spec}))
}

pub(crate) fn end(record: &MoveRecord) -> Write {
    delete(Purpose::DeleteMove, Kind::Move, &record.meta)
}
