//! The table of what each namespace has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cliquet_api::words::counted;
use cliquet_planner::report::{Holdings, QuotaUse};

use crate::output::{Screen, harmless};

const SHOWN: usize = 10;

/// Those that hold the most GPUs come first.
pub fn table(all: &BTreeMap<String, Holdings>, screen: Screen) -> String {
    let mut rows = Vec::from_iter(all);
    rows.sort_by_key(|(_, it)| Reverse(it.used_gpus + it.closed_gpus + it.spare_gpus));
    rows.truncate(if screen.is_wide {
        usize::MAX
    } else if screen.rows.is_some() {
        3
    } else {
        SHOWN
    });
    let Some(width) = rows.iter().map(|(name, _)| name.len().max(9)).max() else { return String::new() };
    let mut text = format!("\n{:width$}  GPUS  CLOSED  SPARE  NODES  QUOTA\n", "NAMESPACE");
    for (name, Holdings { used_gpus, closed_gpus, spare_gpus, nodes, quotas, .. }) in &rows {
        let limits = if quotas.is_empty() { "none".to_owned() } else { limits(quotas) };
        let limits = screen.wrap(width + 30, &limits);
        text += &format!(
            "{:width$}  {used_gpus:<4}  {closed_gpus:<6}  {spare_gpus:<5}  {nodes:<5}  {limits}",
            harmless(name)
        );
    }
    match all.len() - rows.len() {
        0 => text,
        more => format!("{text}and {}; -o wide shows all\n", counted(more, "more namespace")),
    }
}

pub fn limits(quotas: &[QuotaUse]) -> String {
    Vec::from_iter(quotas.iter().map(|QuotaUse { of, used, hard, .. }| format!("{used}/{hard} {of}")))
        .join(", ")
}
