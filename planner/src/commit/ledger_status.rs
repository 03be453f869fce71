use cliquet_api::resources::{CliqueSpec, CliqueStatus, PlainCondition};
use cliquet_api::words::listed;

use crate::model::CliqueId;
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// The summary that goes with a ledger, in the same write.
pub(crate) fn ledger_status(
    snapshot: &Snapshot,
    settings: &Settings,
    clique: &CliqueId,
    spec: &CliqueSpec,
) -> CliqueStatus {
    let nodes = || snapshot.nodes.in_clique(clique);
    let sick: Vec<_> =
        nodes().filter_map(|node| Some(format!("{} ({})", node.name, node.sickness()?))).collect();
    CliqueStatus {
        nodes: nodes().count() as u32,
        held: nodes().filter(|node| spec.holder(&node.name).is_some()).count() as u32,
        sick: sick.len() as u32,
        domains: spec.domains.len() as u32,
        isolation: spec.isolation(),
        pending_isolation: Some(settings.isolation).filter(|wanted| *wanted != spec.isolation()),
        conditions: vec![PlainCondition::unless("Ready", (!sick.is_empty()).then(|| listed(sick)))],
    }
}
